"""Box geometry, for NumPy and JAX arrays alike.

A box is (x1, y1, x2, y2) in continuous pixels, so its width is x2 - x1.
"""

from typing import Any

import numpy as np

# A NumPy or JAX array. Naming JAX's type here would make every reader import JAX.
Array = Any

PEDESTRIAN_ASPECT = 0.41


def from_xywh(boxes: Array) -> np.ndarray:
    """Rows of (x, y, w, h), as most files store them, to [N, 4] boxes."""
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def to_xywh(boxes: Array) -> np.ndarray:
    """[N, 4] boxes to rows of (x, y, w, h)."""
    boxes = np.asarray(boxes, np.float64)
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def widths(boxes: Array) -> Array:
    return boxes[..., 2] - boxes[..., 0]


def heights(boxes: Array) -> Array:
    return boxes[..., 3] - boxes[..., 1]


def areas(boxes: Array) -> Array:
    return widths(boxes) * heights(boxes)


def intersections(first: Array, second: Array) -> Array:
    """The area shared by each pair: [N, 4] and [M, 4] give [N, M]."""
    xp = first.__array_namespace__()

    def shared(low: int, high: int) -> Array:
        end = xp.minimum(first[:, None, high], second[None, :, high])
        start = xp.maximum(first[:, None, low], second[None, :, low])
        return xp.maximum(end - start, 0)

    return shared(0, 2) * shared(1, 3)


def iou(first: Array, second: Array) -> Array:
    """Intersection over union of each pair, [N, M]; 0 between empty boxes."""
    shared = intersections(first, second)
    union = areas(first)[:, None] + areas(second)[None, :] - shared
    return shared / union.clip(min=1e-12)


def with_aspect(boxes: Array, aspect: float = PEDESTRIAN_ASPECT) -> Array:
    """Sets each width to `aspect` times the height, keeping the centre."""
    xp = boxes.__array_namespace__()
    centre, half = (boxes[..., 0] + boxes[..., 2]) / 2, heights(boxes) * aspect / 2
    return xp.stack([centre - half, boxes[..., 1], centre + half, boxes[..., 3]], axis=-1)
