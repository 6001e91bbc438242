"""`pedjax.score`: the official miss rates of anyone's detections, with their uncertainty."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from input_pipeline.classes import CLASSES, IGNORE_CLASSES
from input_pipeline.datasets import Dataset, PathLike, open_split
from input_pipeline.example import Split
from input_pipeline.results import read_detections
from input_pipeline.scoring import make_matcher
from pedcore.bootstrap import Bootstrap, interval
from pedcore.errors import UserError
from pedcore.labels import DetectionSet
from pedcore.matching import Matcher, shrunk
from pedcore.miss_rate import Curve, trace_curves

Interval = tuple[float, float]

# The detectors on Caltech's site that report a padded window instead of the person in it.
_PADDED = ("hog", "ftrmine", "poseinv", "hiksvm", "afs", "afs+geo", "mls")
# With fewer videos than this, there are too few to draw from.
_MIN_UNITS = 20


@dataclass(frozen=True)
class Difference:
    """One detector's miss rates less another's, in points, by setting; negative is better."""

    baseline: str
    miss_rate: dict[str, float | None]
    interval: dict[str, Interval | None]


@dataclass(frozen=True)
class Score:
    """One detector's results. Rates are in percent, by setting, and None without targets.

    Attributes:
        name: the detector's, from its file or folder.
        protocol: the one that was applied.
        miss_rate: the log-average miss rate.
        interval: its 95% bootstrap interval.
        resampled: what the bootstrap drew: images, videos or stretches of video.
        difference: from the first detector, with a paired interval; None for the first.
        average_precision: COCO's "ap", "ap50" and "ap75", for the protocol `plain`.
        curves: what each miss rate is the average of.
        matcher: the boxes behind the curves.
    """

    name: str
    protocol: str
    miss_rate: dict[str, float | None]
    interval: dict[str, Interval | None]
    resampled: str
    difference: Difference | None
    average_precision: dict[str, float | None] | None
    curves: dict[str, Curve] = field(repr=False, compare=False)
    matcher: Matcher = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """What `pedjax score --json` prints."""
        return {
            name: vars(value) if isinstance(value, Difference) else value
            for name, value in vars(self).items()
            if value is not None and name not in ("curves", "matcher")
        }


def score(
    ground_truth: PathLike,
    detections: PathLike | Sequence[PathLike],
    *,
    protocol: str | None = None,
    split: str | None = None,
    classes: Collection[str] = CLASSES,
    ignore_classes: Collection[str] = IGNORE_CLASSES,
    shrink: bool | Collection[str] = False,
) -> list[Score]:
    """Scores each detector in `detections`; the command `pedjax score` as a function.

    Args:
        ground_truth: a data set's folder, zip or label file.
        detections: one or more files, folders or zips.
        protocol: needed only where the ground truth allows several.
        split: by default the one that is normally scored.
        classes: the names of the classes that are pedestrians, in a user's own labels.
        ignore_classes: those whose boxes are ignore regions.
        shrink: whether to shrink padded windows to the person: for all, or for the named detectors.
    """
    paths = [detections] if isinstance(detections, str | os.PathLike) else list(detections)
    truth = open_ground_truth(ground_truth, paths, split, protocol, classes, ignore_classes)
    return score_files(truth, paths, shrink)


def open_ground_truth(
    path: PathLike,
    detections: Sequence[PathLike],
    split: str | None,
    protocol: str | None,
    classes: Collection[str],
    ignore_classes: Collection[str],
) -> Split:
    """`open_split`, but it settles nothing by default that would change a published figure."""
    try:
        truth = open_split(
            path, split, classes=classes, ignore_classes=ignore_classes, protocol=protocol
        )
    except UserError as error:
        if swapped := next(filter(_holds_labels, detections), None):
            raise UserError(
                f"{error}\n{swapped} holds labels: the order is GROUND_TRUTH DETECTIONS..."
            ) from None
        raise
    if protocol is None and truth.protocol == "caltech-new":
        raise UserError(
            f"{path}: these labels are read in two ways, with different results; give "
            "--protocol=caltech-new (the papers' MR-N) or --protocol=caltech-new-rounded "
            "(--protocol=caltech reads .vbb files instead)"
        )
    return truth


def score_files(
    truth: Split, paths: Sequence[PathLike], shrink: bool | Collection[str] = False
) -> list[Score]:
    """`score` for ground truth that is open already."""
    sets = _shrink(_named_apart(paths, [read_detections(path, truth) for path in paths]), shrink)
    return list(_score_sets(truth, sets))


def _score_sets(truth: Split, sets: Sequence[DetectionSet]) -> Iterator[Score]:
    units, resampled = _resampling_units(truth)
    bootstrap = Bootstrap(units)
    for found in sets:
        matcher = make_matcher(truth, found)
        curves = trace_curves(matcher)
        rates = {name: curve.miss_rate() for name, curve in curves.items()}
        draws = {name: bootstrap.miss_rates(curve) for name, curve in curves.items()}
        if found is sets[0]:
            first_rates, first_draws, difference = rates, draws, None
        else:
            difference = Difference(
                sets[0].name,
                {name: _less(rates[name], first_rates[name]) for name in rates},
                {name: interval(draws[name] - first_draws[name]) for name in rates},
            )
        intervals = {name: interval(values) for name, values in draws.items()}
        precision = _average_precision(matcher) if truth.protocol == "plain" else None
        yield Score(
            *(found.name, truth.protocol, rates, intervals, resampled),
            *(difference, precision, curves, matcher),
        )


def _less(rate: float | None, baseline: float | None) -> float | None:
    return None if rate is None or baseline is None else rate - baseline


def _average_precision(matcher: Matcher) -> dict[str, float | None]:
    from pedcore.average_precision import average_precision  # The benchmarks start without it.

    return average_precision(matcher)


def _resampling_units(truth: Split) -> tuple[np.ndarray, str]:
    """Frames of a video show the same people, so drawing them singly would overstate certainty."""
    positions = np.arange(len(truth.examples))
    if truth.examples[0].frame is None or len(positions) <= _MIN_UNITS:
        return positions, "images"
    videos, units = np.unique([example.group for example in truth.examples], return_inverse=True)
    if len(videos) >= _MIN_UNITS:
        return units, "videos"
    return positions * _MIN_UNITS // len(positions), "stretches of video"


def _named_apart(paths: Sequence[PathLike], sets: list[list[DetectionSet]]) -> list[DetectionSet]:
    """Detectors whose files have the same name go by their paths."""
    counts = Counter(found.name for group in sets for found in group)
    return [
        found
        if counts[found.name] == 1
        else replace(found, name=f"{path}/{found.name}" if len(group) > 1 else str(path))
        for path, group in zip(paths, sets, strict=True)
        for found in group
    ]


def _shrink(sets: list[DetectionSet], shrink: bool | Collection[str]) -> list[DetectionSet]:
    names = [found.name for found in sets]
    if isinstance(shrink, bool):
        shrink = names if shrink else []
    chosen = {name.lower() for name in ([shrink] if isinstance(shrink, str) else shrink)}
    if unknown := chosen - {name.lower() for name in names}:
        raise UserError(f"no detector to shrink is called {min(unknown)}; there are {names}")
    for name in names:
        if name.lower() in _PADDED and name.lower() not in chosen:
            logging.getLogger("pedjax").warning(
                "%s: the published figures for this detector need --shrink-only=%s", name, name
            )
    return [shrunk(found) if found.name.lower() in chosen else found for found in sets]


def _holds_labels(path: PathLike) -> bool:
    try:
        Dataset(path, protocol="caltech")  # With a protocol, no reader has to ask for one.
    except UserError:
        return False
    return True
