"""A whole run: from a config to checkpoints, scores and pictures."""

import functools
import logging
import os
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from input_pipeline.example import Split
from input_pipeline.scoring import miss_rates
from input_pipeline.splits import (
    absolute_root,
    check_images,
    held_out_split,
    training_split,
    validation_cut,
)
from pedcore.detections import Detections
from pedcore.devices import describe_devices, require_usable_accelerator, use_compilation_cache
from pedcore.folding import Tree
from pedcore.images import rescale, write_image
from pedcore.runs import claim_run
from pedjax.detector import Detector
from pedjax.drawing import draw_detections
from pedjax.evaluation import describe_miss_rates, detect_split
from pedjax.methods import method_named

logger = logging.getLogger("pedjax")

_PICTURES = 8
_PICTURE_SIDE = 800


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str]) -> None:
    """Trains as the config says, or resumes the run that is in `workdir`."""
    require_usable_accelerator()
    logger.info("Devices: %s", describe_devices())
    use_compilation_cache()

    workdir, config = Path(workdir).expanduser(), config.copy_and_resolve_references()
    config.data.root = absolute_root(config.data.root)
    config.data.validation_cut = validation_cut(config.data)
    training, held_out = training_split(config.data), held_out_split(config.data)
    check_images(training, held_out)
    logger.info(
        "Data: %d images to train on, and %d (%s) to score.",
        len(training.examples),
        len(held_out.examples),
        held_out.name,
    )
    with claim_run(workdir, config):
        evaluate = functools.partial(_score_and_draw, config, workdir, held_out)
        method_named(config.method).train(config, workdir, training, evaluate)
    logger.info("Pictures of its detections are in %s.", workdir / "detections")


def _score_and_draw(
    config: ConfigDict, workdir: Path, split: Split, weights: Tree, step: int
) -> dict[str, float | np.ndarray]:
    detector = Detector(config, weights, f"step {step}")
    found = detect_split(detector, split)
    rates = miss_rates(split, found)
    logger.info("Step %d, miss rate on %s: %s", step, split.name, describe_miss_rates(rates))
    report: dict[str, float | np.ndarray] = {
        f"miss_rate/{name}": rate for name, rate in rates.items() if rate is not None
    }
    for index in np.unique(np.linspace(0, len(found) - 1, _PICTURES, dtype=int)):
        example, shown = split.examples[index], found[index].above(detector.display_score)
        image = example.load_image()
        zoom = _PICTURE_SIDE / max(image.shape[:2])
        shown = Detections(shown.xyxy * zoom, shown.scores)
        picture = draw_detections(rescale(image, zoom), shown, example.boxes * zoom)
        write_image(workdir / "detections" / f"{index:04d}.jpg", picture)
        report[f"detections/{index:04d}"] = picture
    return report
