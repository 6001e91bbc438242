"""The geometry of the sliding window, and of the boxes that it stands for."""

import numpy as np

from pedcore.boxes import heights
from sdff_jax.channels import CELL, NUM_CHANNELS

PERSON = (100, 41)  # height and width in pixels, centred in the window
WINDOW = (128, 64)
ROWS, COLUMNS = WINDOW[0] // CELL, WINDOW[1] // CELL
SHAPE = (NUM_CHANNELS, ROWS, COLUMNS)  # a window's cells are numbered in this order


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def around(boxes: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """The region of `size` pixels around each of [N, 4] people, were they 100 pixels tall."""
    halves = heights(boxes)[:, None] / PERSON[0] * np.array(size[::-1]) / 2
    return np.concatenate([centres(boxes) - halves, centres(boxes) + halves], axis=1)


def shifted(boxes: np.ndarray, shifts: np.ndarray, zooms: np.ndarray) -> np.ndarray:
    """Moves [N, 4] boxes by [N, 2] times their heights, and scales them by [N, 1]."""
    middles = centres(boxes) + shifts * heights(boxes)[:, None]
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 * zooms
    return np.concatenate([middles - halves, middles + halves], axis=1)
