"""Scores detections on a split, by the split's protocol."""

from collections.abc import Sequence

import numpy as np

from input_pipeline.example import Example, Split
from pedcore.detections import Detections
from pedcore.labels import DetectionSet, plain_labels
from pedcore.matching import Matcher
from pedcore.miss_rate import trace_curves
from pedcore.protocols import get_protocol


def miss_rates(split: Split, detections: Sequence[Detections]) -> dict[str, float | None]:
    """The log-average miss rate of each setting in percent, "reasonable" first.

    `detections` holds one entry for each example. A setting without targets gives None.
    """
    if len(detections) != len(split.examples):
        raise ValueError(f"{len(detections)} sets of detections for {len(split.examples)} images")
    curves = trace_curves(make_matcher(split, DetectionSet.join("", detections)))
    return {name: curve.miss_rate() for name, curve in curves.items()}


def make_matcher(split: Split, detections: DetectionSet) -> Matcher:
    labels = [labels_of(example) for example in split.examples]
    return Matcher(labels, detections, get_protocol(split.protocol))


def labels_of(example: Example) -> np.ndarray:
    """The LABEL records by which an example is scored."""
    if example.labels is None:
        return plain_labels(example.boxes, example.ignore_boxes)
    return example.labels
