"""Running a detector over a split."""

import math

from tqdm import tqdm

from input_pipeline.example import Split
from pedcore.detections import Detections
from pedcore.prefetch import map_ahead
from pedjax.detector import Detector


def detect_split(detector: Detector, split: Split) -> list[Detections]:
    """Every box that the detector finds in each image, whatever its score."""
    images = map_ahead(lambda example: example.load_image(), split.examples)
    found = detector.stream(images, min_score=-math.inf)
    total = len(split.examples)
    return list(tqdm(found, "detecting", total, leave=False, unit="image", disable=None))


def describe_miss_rates(miss_rates: dict[str, float | None]) -> str:
    """The settings that have targets, on one line."""
    rates = [f"{name} {rate:.2f}%" for name, rate in miss_rates.items() if rate is not None]
    return ", ".join(rates) or "undefined, as there are no pedestrians"
