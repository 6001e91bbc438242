"""Ground truth and detections as the miss rate reads them.

Boxes here are (x, y, w, h), exactly as published, unlike everywhere else: (y + h) - y is not
always h in floating point, and a box on the limit of a setting would change sides.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pedcore.boxes import to_xywh
from pedcore.detections import Detections


class Role(IntEnum):
    """What a labelled box can be in an evaluation."""

    PERSON = 0  # a target, in the settings whose limits it meets
    DOUBTFUL = 1  # Caltech's `people` and `person?`: ignored by every protocol but one
    IGNORE = 2


LABEL = np.dtype(
    [
        ("xywh", np.float64, 4),
        ("visible_xywh", np.float64, 4),  # zeros where none is given
        ("height", np.float64),
        ("visibility", np.float64),  # infinite for a box that is not marked as occluded
        ("occluded", np.bool_),
        ("role", np.int8),
    ]
)


def plain_labels(people: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """LABEL records for fully visible people and for ignore regions, both (x1, y1, x2, y2)."""
    labels = np.zeros(len(people) + len(ignored), LABEL)
    labels["xywh"] = to_xywh(np.concatenate([people, ignored]))
    labels["height"] = labels["xywh"][:, 3]
    labels["visibility"] = np.inf
    labels["role"][len(people) :] = Role.IGNORE
    return labels


@dataclass(frozen=True, eq=False)
class DetectionSet:
    """One detector's boxes on a whole split, in the order of its files.

    Attributes:
        name: the detector's.
        images: [N], the position of each box's image in the split.
        xywh: [N, 4].
        scores: [N].
    """

    name: str
    images: np.ndarray
    xywh: np.ndarray
    scores: np.ndarray

    @classmethod
    def join(cls, name: str, per_image: Sequence[Detections]) -> "DetectionSet":
        """From one `Detections` for each image of the split."""
        return cls(
            name,
            np.repeat(np.arange(len(per_image)), [len(found) for found in per_image]),
            to_xywh(np.concatenate([np.reshape(found.xyxy, (-1, 4)) for found in per_image])),
            np.concatenate([found.scores for found in per_image], dtype=np.float64),
        )

    def take(self, rows: np.ndarray) -> "DetectionSet":
        return DetectionSet(self.name, self.images[rows], self.xywh[rows], self.scores[rows])
