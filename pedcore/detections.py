"""What a detector finds in one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """The people found in one image, best first.

    Attributes:
        xyxy: [N, 4], (x1, y1, x2, y2) in 0-based pixels of the image as a viewer shows it.
        scores: [N], higher is more confident.
    """

    xyxy: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def above(self, min_score: float) -> "Detections":
        """The detections that score at least `min_score`."""
        kept = self.scores >= min_score
        return Detections(self.xyxy[kept], self.scores[kept])
