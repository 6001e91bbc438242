"""How far a miss rate could move with another draw of test images: the percentile bootstrap."""

import numpy as np

from pedcore.miss_rate import Curve, log_average

DRAWS = 1000
# Resampling runs of neighbouring images gives the same spread as single ones, at a bounded cost.
_MAX_UNITS = 2000
_CELLS_AT_ONCE = 1 << 18


class Bootstrap:
    """Seeded redraws of a split, with replacement. Detectors that share them can be compared."""

    def __init__(self, units: np.ndarray, *, draws: int = DRAWS, seed: int = 0) -> None:
        """`units` gives each image a number from 0; images of one number are drawn together."""
        count = int(units.max()) + 1
        self.units = units * min(count, _MAX_UNITS) // count
        count = min(count, _MAX_UNITS)
        chosen = np.random.default_rng(seed).integers(count, size=(draws, count))
        # [draws, units]: how often each unit is in each draw.
        self.weights = np.array([np.bincount(row, minlength=count) for row in chosen], np.int32)

    def miss_rates(self, curve: Curve) -> np.ndarray:
        """[draws], the miss rate of each draw in percent; NaN for a draw without targets."""
        allowed = np.outer(self._totals(self.units), curve.references)  # false positives
        units = self.units[curve.images]
        false_at = np.flatnonzero(~curve.true)
        false_units, true_units = units[false_at], units[curve.true]
        # The curve beyond the last reference has no say, and is often most of it.
        reach = len(self.units)
        while reach < len(false_at) and (self._totals(false_units[:reach]) <= allowed[:, -1]).any():
            reach += reach // 2 + 1
        true_before = np.append(false_at - np.arange(len(false_at)), len(true_units))

        found = []
        step = _CELLS_AT_ONCE // (min(reach, len(false_at)) + len(true_units) + 1) + 1
        for start in range(0, len(allowed), step):
            weights, limits = self.weights[start : start + step], allowed[start : start + step]
            false_counts = _running_counts(weights, false_units[:reach])[:, 1:]
            passed = [
                counts.searchsorted(limit, side="right")
                for counts, limit in zip(false_counts, limits.astype(np.int32), strict=True)
            ]
            true_counts = _running_counts(weights, true_units)
            found.append(np.take_along_axis(true_counts, true_before[np.array(passed)], axis=1))
        targets = self._totals(np.repeat(self.units, curve.targets))
        with np.errstate(invalid="ignore"):
            return log_average(np.concatenate(found) / targets[:, None])

    def _totals(self, units: np.ndarray) -> np.ndarray:
        """[draws], how many of the items that lie in `units` each draw holds."""
        return self.weights @ np.bincount(units, minlength=self.weights.shape[1]).astype(np.int32)


def interval(draws: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of the draws that have a value."""
    valid = draws[~np.isnan(draws)]
    if not valid.size:
        return None
    low, high = np.percentile(valid, [2.5, 97.5]).tolist()
    return low, high


def _running_counts(weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """[draws, 1 + items], the weight of the items so far, starting from none."""
    counts = np.zeros((len(weights), 1 + len(units)), np.int32)
    np.cumsum(weights.take(units, axis=1), axis=1, out=counts[:, 1:])
    return counts
