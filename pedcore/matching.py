"""Decides which detections are true, which are false and which do not count.

A whole split is matched at once. Overlaps are computed one time for all settings, and only the few
pairs that overlap enough to matter reach the greedy loop. The arithmetic follows the official tools
step by step, so that boxes on a limit fall on the same side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pedcore.boxes import PEDESTRIAN_ASPECT
from pedcore.labels import DetectionSet, Role
from pedcore.protocols import Protocol, Setting

# Boxes that overlap by less than this have nothing to do with each other, in any setting.
NEAR = 0.1
_PAIRS_AT_ONCE = 1 << 16


class Pairs(NamedTuple):
    """Detections and labels of the same image, by index, and how much they overlap."""

    detection: np.ndarray
    label: np.ndarray
    overlap: np.ndarray

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
class Matches:
    """The outcome of one setting, over the detections and the labels of its `Matcher`.

    Attributes:
        true: [detections], which found a target.
        false: [detections], which found none and lie on no ignore region.
        targets: [labels], which are targets.
        found_by: [labels], the detection that found each, or -1.
    """

    true: np.ndarray
    false: np.ndarray
    targets: np.ndarray
    found_by: np.ndarray


class Matcher:
    """One detector's boxes beside the ground truth, under one protocol.

    Attributes:
        detections: by falling score, ties by image and then by file order; shaped as compared.
        labels: the LABEL records of all images, joined.
        label_images: the image of each label.
        with_people: intersections over unions with the labels as targets, best first by detection.
    """

    def __init__(
        self, labels: Sequence[np.ndarray], detections: DetectionSet, protocol: Protocol
    ) -> None:
        self.protocol = protocol
        self.image_count = len(labels)
        self.label_images = np.repeat(np.arange(len(labels)), [len(each) for each in labels])
        self.labels = np.concatenate(labels, dtype=labels[0].dtype)
        if protocol.rounds_labels:
            self.labels = _rounded(self.labels)
        self.detections = _ranked(detections, protocol)
        self.with_people, self._with_regions = self._find_overlaps()

    def match(self, setting: Setting) -> Matches:
        targets = _select_targets(self.labels, setting, self.protocol)
        low, high = setting.heights
        heights = self.detections.xywh[:, 3]
        counted = (heights >= low * (1 / setting.expansion)) & (heights < high * setting.expansion)

        detection, label, overlap = self.with_people
        possible = counted[detection] & targets[label] & (overlap >= setting.overlap)
        found_by = _assign_greedily(self.with_people.take(possible), len(targets))
        true = np.zeros_like(counted)
        true[found_by[found_by >= 0]] = True

        detection, label, overlap = self._with_regions
        false = counted & ~true
        false[detection[~targets[label] & (overlap >= setting.overlap)]] = False
        return Matches(true, false, targets, found_by)

    def _find_overlaps(self) -> tuple[Pairs, Pairs]:
        """The overlaps that matter if a label is a target, and if it is an ignore region."""
        regions = self.labels["xywh"]
        people = standardised(regions) if self.protocol.standard_targets else regions
        with_people, with_regions = [], []
        for detection, label in _pairs_by_image(self.detections.images, self.label_images):
            found, person = self.detections.xywh[detection], people[label]
            with np.errstate(divide="ignore", invalid="ignore"):  # Empty boxes match nothing.
                shared = _intersection(found, person)
                iou = shared / (_area(found) + _area(person) - shared)
                covered = _intersection(found, regions[label]) / _area(found)
            with_people.append(Pairs(detection, label, iou).take(iou >= NEAR))
            with_regions.append(Pairs(detection, label, covered).take(covered >= NEAR))
        pairs = _joined(with_people)
        # Of two targets with equal overlap, the official tools take the later one.
        best_first = np.lexsort((-pairs.label, -pairs.overlap, pairs.detection))
        return pairs.take(best_first), _joined(with_regions)


def standardised(xywh: np.ndarray) -> np.ndarray:
    """Boxes with the width reset to 0.41 of the height, about the same centre."""
    x, y, w, h = xywh.T
    change = h * PEDESTRIAN_ASPECT - w
    return np.stack([x - change / 2, y, w + change, h], axis=1)


def shrunk(detections: DetectionSet) -> DetectionSet:
    """The people inside padded windows, such as HOG's: 100 of each 128 rows."""
    x, y, w, h = detections.xywh.T
    change = (100 / 128 - 1) * h
    return replace(detections, xywh=np.stack([x, y - change / 2, w, h + change], axis=1))


def _ranked(detections: DetectionSet, protocol: Protocol) -> DetectionSet:
    ranked = detections.take(np.lexsort((detections.images, -detections.scores)))
    if protocol.max_detections is not None:
        by_image = np.argsort(ranked.images, kind="stable")
        images = ranked.images[by_image]
        place_in_image = np.arange(len(images)) - np.searchsorted(images, images)
        ranked = ranked.take(np.sort(by_image[place_in_image < protocol.max_detections]))
    if protocol.standard_detections:
        ranked = replace(ranked, xywh=standardised(ranked.xywh))
    return ranked


def _rounded(labels: np.ndarray) -> np.ndarray:
    """The labels as the toolbox's text loader sees them."""
    labels = labels.copy()
    for field in ("xywh", "visible_xywh", "height"):
        labels[field] = np.trunc(labels[field] + np.copysign(0.5, labels[field]))
    whole, visible = labels["xywh"], labels["visible_xywh"]
    with np.errstate(divide="ignore", invalid="ignore"):
        labels["visibility"] = np.select(
            [~labels["occluded"] | ~visible.any(axis=1), (visible == whole).all(axis=1)],
            [1.0, 0.0],
            _area(visible) / _area(whole),
        )
    labels["role"][labels["role"] == Role.DOUBTFUL] = Role.PERSON
    return labels


def _select_targets(labels: np.ndarray, setting: Setting, protocol: Protocol) -> np.ndarray:
    x, y, w, h = labels["xywh"].T
    (low, high), (least, most) = setting.heights, setting.visibility
    height, visibility = labels["height"], labels["visibility"]
    targets = (labels["role"] == Role.PERSON) & (visibility >= least) & (visibility <= most)
    targets &= (height >= low) & (height <= high if protocol.includes_top_height else height < high)
    if protocol.border:
        left, top, right, bottom = protocol.border
        targets &= (x >= left) & (y >= top) & (x + w <= right) & (y + h <= bottom)
    if setting.aspect_error:
        error = np.abs(w / h.clip(min=1e-12) - PEDESTRIAN_ASPECT)
        targets &= (error > setting.aspect_error[0]) & (error < setting.aspect_error[1])
    return targets


def _pairs_by_image(
    detection_images: np.ndarray, label_images: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The indices of every detection and label that share an image, a bounded number at a time."""
    first = np.searchsorted(label_images, detection_images)
    counts = np.searchsorted(label_images, detection_images, side="right") - first
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    for rows in np.split(np.arange(len(counts)), cuts):
        starts = np.cumsum(counts[rows]) - counts[rows]
        offsets = np.repeat(first[rows] - starts, counts[rows])
        yield np.repeat(rows, counts[rows]), offsets + np.arange(len(offsets))


def _assign_greedily(pairs: Pairs, label_count: int) -> np.ndarray:
    """Gives each detection, in turn, the first of its labels that is still free."""
    found_by = [-1] * label_count
    last_served = -1
    for detection, label in zip(pairs.detection.tolist(), pairs.label.tolist(), strict=True):
        if detection != last_served and found_by[label] < 0:
            found_by[label] = last_served = detection
    return np.array(found_by, dtype=np.intp)


def _joined(parts: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _area(xywh: np.ndarray) -> np.ndarray:
    return xywh[:, 2] * xywh[:, 3]


def _intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each box of `first` shares with the same row of `second`."""

    def shared(axis: int) -> np.ndarray:
        end = np.minimum(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
        return (end - np.maximum(first[:, axis], second[:, axis])).clip(min=0)

    return shared(0) * shared(1)
