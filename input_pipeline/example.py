"""One labelled image, and a split of them: what every reader gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np


def no_boxes() -> np.ndarray:
    return np.zeros((0, 4))


@dataclass(frozen=True, eq=False)
class Example:
    """One image and its labels. Boxes are (x1, y1, x2, y2) in 0-based pixels, float64.

    Attributes:
        name: identifies the image within its split.
        load_image: decodes the image to [H, W, 3] RGB uint8. Safe to call from any thread.
        boxes: [N, 4], the pedestrians, whole bodies.
        visible_boxes: [N, 4], the part of each that can be seen.
        ignore_boxes: [M, 4], regions that count neither as people nor as background.
    """

    name: str
    load_image: Callable[[], np.ndarray]
    boxes: np.ndarray
    visible_boxes: np.ndarray
    ignore_boxes: np.ndarray = field(default_factory=no_boxes)


@dataclass(frozen=True, eq=False)
class Split:
    """The examples of one part of a data set, and the protocol by which they are scored."""

    name: str
    examples: Sequence[Example]
    protocol: str
