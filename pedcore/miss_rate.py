"""The curve of miss rate against false positives per image, and its log-average."""

from dataclasses import dataclass

import numpy as np

from pedcore.matching import Matcher, Matches


@dataclass(frozen=True, eq=False)
class Curve:
    """What one setting's miss rate is computed from. Each counted detection is a point.

    Attributes:
        true: [points], best first; whether the detection found a target.
        images: [points], the image it is in.
        targets: [images], how many there are to find in each.
        references: the false positives per image at which the curve is read.
    """

    true: np.ndarray
    images: np.ndarray
    targets: np.ndarray
    references: tuple[float, ...]

    @classmethod
    def trace(cls, matcher: Matcher, matches: Matches) -> "Curve":
        counted = matches.true | matches.false
        return cls(
            matches.true[counted],
            matcher.detections.images[counted],
            np.bincount(matcher.label_images[matches.targets], minlength=matcher.image_count),
            matcher.protocol.references,
        )

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """False positives per image and recall, before the first detection and after each."""
        false = np.concatenate([[0], np.cumsum(~self.true)])
        true = np.arange(len(false)) - false
        return false / len(self.targets), true / self.targets.sum()

    def miss_rate(self) -> float | None:
        """The log-average miss rate in percent, or None if there are no targets."""
        if not self.targets.any():
            return None
        fppi, recall = self.points()
        return float(log_average(recall[np.searchsorted(fppi, self.references, side="right") - 1]))


def log_average(recalls: np.ndarray) -> np.ndarray:
    """100 exp(mean(log(1 - recall))) over the last axis: 0 as soon as one recall is 1."""
    with np.errstate(divide="ignore"):
        return 100 * np.exp(np.log(1 - recalls).mean(axis=-1))


def trace_curves(matcher: Matcher) -> dict[str, Curve]:
    """The curve of each setting of the matcher's protocol."""
    return {
        name: Curve.trace(matcher, matcher.match(setting))
        for name, setting in matcher.protocol.settings.items()
    }
