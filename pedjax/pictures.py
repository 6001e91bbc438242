"""Small pictures with boxes on them: a data set's sample sheet, and the report's crops."""

from collections.abc import Sequence

import cv2
import numpy as np

from input_pipeline.example import Example
from pedcore.boxes import heights, widths
from pedcore.images import rescale
from pedjax.drawing import PERSON, Colour, draw_boxes

VISIBLE, IGNORED, FALSE = (255, 220, 0), (80, 170, 255), (255, 50, 50)

_TILE_WIDTH, _TILE_HEIGHT, _CAPTION_HEIGHT, _COLUMNS = 400, 300, 22, 4
_CROP_WIDTH, _CROP_HEIGHT = 128, 192
_BACKGROUND = 32


def sample_sheet(examples: Sequence[tuple[str, Example]]) -> np.ndarray:
    """A grid of images with their labels, each under its caption, above a key to the colours."""
    row_height = _TILE_HEIGHT + _CAPTION_HEIGHT
    rows = -(-len(examples) // _COLUMNS)
    sheet = np.full(
        (rows * row_height + _CAPTION_HEIGHT, _COLUMNS * _TILE_WIDTH, 3), _BACKGROUND, np.uint8
    )
    for index, (caption, example) in enumerate(examples):
        top, left = index // _COLUMNS * row_height, index % _COLUMNS * _TILE_WIDTH
        tile = _labelled_tile(example)
        sheet[top + _CAPTION_HEIGHT :, left:][: tile.shape[0], : tile.shape[1]] = tile
        _write(sheet, caption[-48:], left, top, (255, 255, 255))
    key = {"pedestrian": PERSON, "visible part": VISIBLE, "ignore region": IGNORED}
    for index, (text, colour) in enumerate(key.items()):
        _write(sheet, text, 130 * index, rows * row_height, colour)
    return sheet


def crop(
    image: np.ndarray, box: np.ndarray, layers: Sequence[tuple[np.ndarray, Colour]]
) -> np.ndarray:
    """The surroundings of `box` at a fixed size, with each layer's boxes in its colour."""
    scale = min(_CROP_WIDTH / max(widths(box), 8), _CROP_HEIGHT / max(heights(box), 8)) / 1.5
    shift = np.array([_CROP_WIDTH, _CROP_HEIGHT]) / 2 - (box[:2] + box[2:]) / 2 * scale
    small = rescale(image, min(scale, 1))  # `warpAffine` alone would alias when it shrinks.
    zoom = scale * np.divide(image.shape[1::-1], small.shape[1::-1])
    matrix = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
    picture = cv2.warpAffine(
        small, matrix, (_CROP_WIDTH, _CROP_HEIGHT), borderValue=(_BACKGROUND,) * 3
    )
    for boxes, colour in layers:
        draw_boxes(picture, boxes * scale + np.tile(shift, 2), colour)
    return picture


def _labelled_tile(example: Example) -> np.ndarray:
    image = example.load_image()
    scale = min((_TILE_WIDTH - 4) / image.shape[1], _TILE_HEIGHT / image.shape[0])
    tile = rescale(image, scale).copy()
    draw_boxes(tile, example.ignore_boxes * scale, IGNORED)
    draw_boxes(tile, example.visible_boxes * scale, VISIBLE)
    draw_boxes(tile, example.boxes * scale, PERSON)
    return tile


def _write(picture: np.ndarray, text: str, left: int, top: int, colour: Colour) -> None:
    origin = left + 2, top + _CAPTION_HEIGHT - 6
    cv2.putText(picture, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
