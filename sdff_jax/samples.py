"""Going through training images, and choosing boxes by how they overlap the labels."""

import operator
from collections.abc import Iterable, Sequence

import numpy as np
from tqdm import tqdm

from input_pipeline.example import Example
from pedcore.boxes import PEDESTRIAN_ASPECT, areas, heights, intersections, iou, with_aspect
from pedcore.prefetch import map_ahead
from sdff_jax import window


def load_images(examples: Sequence[Example], doing: str) -> Iterable[np.ndarray]:
    """The examples' images, decoded ahead, under a progress bar."""
    images = map_ahead(operator.call, [example.load_image for example in examples])
    return tqdm(images, doing, len(examples), leave=False, unit="image", disable=None)


def people(example: Example, min_height: float = 0, min_visible: float = 0) -> np.ndarray:
    """The labelled people fit to learn from, [N, 4], each 0.41 times as wide as tall."""
    visible = areas(example.visible_boxes) >= min_visible * areas(example.boxes)
    return with_aspect(example.boxes[visible & (heights(example.boxes) >= max(min_height, 1))])


def best_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return iou(boxes, others).max(axis=1, initial=0)


def is_background(
    boxes: np.ndarray, example: Example, max_iou: float, max_ignored: float
) -> np.ndarray:
    """Which boxes have an IoU below `max_iou` with every person.

    A box with `max_ignored` or more of its area on an ignore region is not background.
    """
    ignored = intersections(boxes, example.ignore_boxes).max(axis=1, initial=0) / areas(boxes)
    return (best_iou(boxes, people(example)) < max_iou) & (ignored < max_ignored)


def jitter(boxes: np.ndarray, shift: float, zoom: float, rng: np.random.Generator) -> np.ndarray:
    """Moves each box by up to `shift` times its height, and scales it by up to 2 ** +-`zoom`."""
    shifts = rng.uniform(-shift, shift, (len(boxes), 2))
    return window.shifted(boxes, shifts, 2 ** rng.uniform(-zoom, zoom, (len(boxes), 1)))


def random_boxes(image: np.ndarray, tall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Boxes of a person's shape and these heights anywhere in the image, as far as they fit."""
    sizes = np.outer(tall, (PEDESTRIAN_ASPECT, 1))
    room = image.shape[1::-1] - sizes
    corners = rng.random(room.shape) * room
    return np.concatenate([corners, corners + sizes], axis=1)[room.min(axis=1) >= 0]
