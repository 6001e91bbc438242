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
        labels: the ground truth as published (`pedcore.labels.LABEL` records), which is what gets
            scored. Without it, `boxes` and `ignore_boxes` are.
        group: the video or folder. Its images are alike, so a validation cut keeps them together.
        frame: the place in the video that `group` names, from 0; None for a photograph.
        image_id: how COCO-style result files refer to the image.
        find_image: where the labels only name the image, gives its file or says that it is missing.
    """

    name: str
    load_image: Callable[[], np.ndarray]
    boxes: np.ndarray
    visible_boxes: np.ndarray
    ignore_boxes: np.ndarray = field(default_factory=no_boxes)
    labels: np.ndarray | None = None
    group: str = ""
    frame: int | None = None
    image_id: int | str | None = None
    find_image: Callable[[], object] | None = None


@dataclass(frozen=True, eq=False)
class Split:
    """The examples of one part of a data set, and the protocol by which they are scored.

    `category_ids` are those that mean "pedestrian" in COCO-style result files.
    """

    name: str
    examples: Sequence[Example]
    protocol: str
    category_ids: tuple[int, ...] = (1,)
