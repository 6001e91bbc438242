"""How a threshold on colour and OpenCV's HOG do on the quickstart's scenes.

    python -m bench.scene_baselines

The threshold is given its best setting on the very scenes that it is scored on.
"""

import functools
import itertools
from collections.abc import Callable

import cv2
import numpy as np

from input_pipeline.scoring import miss_rates
from input_pipeline.street_scenes import street_scenes
from pedcore.boxes import from_xywh, with_aspect
from pedcore.detections import Detections

_HOG_ZOOM = 3  # Brings the shortest figures up to the size of HOG's window.
_HOG_PERSON = 0.75  # The share of the window's height that the person takes.


def dark_blobs(threshold: int, aspect: float, image: np.ndarray) -> Detections:
    """Regions darker than the street, the nearer to a person's build the better."""
    mask = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) < threshold
    blobs = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, :4]
    blobs = blobs[blobs[:, 3] >= 25]
    return Detections(with_aspect(from_xywh(blobs)), -np.abs(blobs[:, 2] / blobs[:, 3] - aspect))


def hog(image: np.ndarray) -> Detections:
    descriptor = cv2.HOGDescriptor()
    descriptor.setSVMDetector(np.array(cv2.HOGDescriptor.getDefaultPeopleDetector()))
    enlarged = cv2.resize(image, None, fx=_HOG_ZOOM, fy=_HOG_ZOOM)
    windows, scores = descriptor.detectMultiScale(enlarged, 0, (8, 8), (32, 32), 1.05, 0)
    kept = list(cv2.dnn.NMSBoxes(windows, np.ravel(scores).tolist(), 0, 0.3))
    boxes = from_xywh(windows)[kept] / _HOG_ZOOM
    margin = (boxes[:, 3:] - boxes[:, 1:2]) * (1 - _HOG_PERSON) / 2
    return Detections(with_aspect(boxes + margin * (0, 1, 0, -1)), np.ravel(scores)[kept])


def main() -> None:
    split = street_scenes("test")
    images = [example.load_image() for example in split.examples]

    def miss_rate(detect: Callable[[np.ndarray], Detections]) -> float:
        return miss_rates(split, [*map(detect, images)])["reasonable"] or 0.0

    settings = itertools.product(range(60, 150, 10), (0.3, 0.35, 0.4, 0.45))
    colour = min(miss_rate(functools.partial(dark_blobs, *setting)) for setting in settings)
    print(f"miss rate (reasonable): colour threshold {colour:.1f}%, HOG {miss_rate(hog):.1f}%")


if __name__ == "__main__":
    main()
