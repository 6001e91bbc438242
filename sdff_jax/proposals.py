"""Stage 1 as a detector: pyramid, cascade, non-maximum suppression."""

import numpy as np
from ml_collections import ConfigDict

from pedcore.detections import Detections
from pedcore.nms import OVERLAPS, suppress
from sdff_jax import cascade
from sdff_jax.forest import Forest
from sdff_jax.pyramid import build_pyramid


class WindowScanner:
    """Finds every window of an image that passes the cascade."""

    def __init__(self, forest: Forest, pyramid: ConfigDict, calibration: float) -> None:
        self._phases = cascade.prepare(cascade.calibrated(forest, calibration))
        self._pyramid = pyramid

    def __call__(self, image: np.ndarray) -> Detections:
        """The windows of an [H, W, 3] RGB uint8 image, as people's boxes, before any NMS."""
        boxes, scores = [np.zeros((0, 4))], [np.zeros(0, np.float32)]
        for sheet in build_pyramid(image, self._pyramid.octaves_up, self._pyramid.exact):
            grid = np.asarray(cascade.run_cascade(self._phases, sheet.cells, sheet.is_window))
            rows, columns = np.divmod(np.flatnonzero(grid > cascade.REJECTION), grid.shape[1])
            boxes.append(sheet.boxes(rows, columns))
            scores.append(grid[rows, columns])
        return best_first(np.concatenate(boxes), np.concatenate(scores))


def best_first(boxes: np.ndarray, scores: np.ndarray) -> Detections:
    order = np.argsort(-scores, kind="stable")
    return Detections(boxes[order], scores[order])


def thin_out(found: Detections, nms: ConfigDict) -> Detections:
    """Greedy NMS by the `overlap`, `threshold` and `limit` of a config section."""
    kept = suppress(found.xyxy, nms.threshold, OVERLAPS[nms.overlap], nms.limit or None)
    return Detections(found.xyxy[kept], found.scores[kept])
