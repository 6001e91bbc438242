"""What the refiner learns from: stage 1's proposals on the training images, sorted by IoU."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from input_pipeline.batches import Batch, random_batches
from input_pipeline.example import Example
from pedcore.boxes import iou
from pedcore.errors import UserError
from sdff_jax import crops, samples, window
from sdff_jax.forest import Forest
from sdff_jax.proposals import WindowScanner, thin_out
from sdff_jax.refiner import moves_between, padded

logger = logging.getLogger("pedjax")

NEGATIVES_PER_POSITIVE = 3
_MAX_IGNORED = 0.5
_CACHE_BYTES = 2 << 30


class Sample(NamedTuple):
    image: int
    box: np.ndarray  # [4]
    person: np.ndarray | None  # [4], the labelled box; None for background


def sort_proposals(
    config: ConfigDict, index: int, example: Example, boxes: np.ndarray
) -> list[Sample]:
    """An image's labelled people, and those of [N, 4] boxes that are clearly on or off one."""
    people = samples.people(example, config.data.min_height, config.data.min_visible)
    close = iou(boxes, people) > config.samples.thr_pos
    clear = samples.is_background(boxes, example, config.samples.thr_neg, _MAX_IGNORED)
    return [
        *(Sample(index, person, person) for person in people),
        *(
            Sample(index, box, people[iou(box[None], people).argmax()])
            for box in boxes[close.any(axis=1)]
        ),
        *(Sample(index, box, None) for box in boxes[clear]),
    ]


def collect_samples(
    config: ConfigDict, examples: Sequence[Example], forest: Forest
) -> tuple[list[Sample], list[Sample]]:
    """Positives and negatives.

    Stage 1 seldom errs on its own training images, so its cascade is loosened step by step until
    there are three negatives for each positive.
    """
    for calibration in config.samples.calibrations:
        found = _scan(config, examples, WindowScanner(forest, config.pyramid, calibration))
        positives = [sample for sample in found if sample.person is not None]
        negatives = [sample for sample in found if sample.person is None]
        logger.info(
            "Refiner samples at calibration %g: %d positives, %d negatives.",
            *(calibration, len(positives), len(negatives)),
        )
        if len(negatives) >= NEGATIVES_PER_POSITIVE * len(positives):
            break
    if not negatives:
        raise UserError(
            "stage 1 proposes no background in the training images, so the refiner has nothing to "
            "learn from; start a run with --config.samples.random_negatives=10, which keeps these "
            "trees if --config.boosting.reuse names this run"
        )
    return positives, negatives


def _scan(config: ConfigDict, examples: Sequence[Example], scanner: WindowScanner) -> list[Sample]:
    rng, found = np.random.default_rng(config.seed), []
    for index, image in enumerate(samples.load_images(examples, "sampling")):
        proposals = thin_out(scanner(image), config.samples.nms).xyxy
        smallest = window.PERSON[0] / 2**config.pyramid.octaves_up
        sizes = smallest * (len(image) / smallest) ** rng.random(config.samples.random_negatives)
        boxes = np.concatenate([proposals, samples.random_boxes(image, sizes, rng)])
        found += sort_proposals(config, index, examples[index], boxes)
    return found


def sample_batches(
    config: ConfigDict, examples: Sequence[Example], forest: Forest, start: int
) -> Iterable[Batch]:
    """Batches of `crops.Patches`' fields, "is_person" and "moves", from step `start` on."""
    positives, negatives = collect_samples(config, examples, forest)
    cutters = _Cutters(examples)

    def make_sample(sample: Sample, rng: np.random.Generator) -> Batch:
        box = samples.jitter(sample.box[None], config.jitter.shift, config.jitter.zoom, rng)
        moves = np.zeros(3) if sample.person is None else moves_between(box, sample.person[None])[0]
        patch = cutters[sample.image].cut(padded(box, config.refiner), config.refiner.size)
        flip = rng.random() < 0.5
        pixels, regions = crops.mirrored(patch, np.array([flip]))
        return {
            "pixels": pixels[0],
            "regions": regions[0],
            "is_person": np.array(sample.person is not None),
            "moves": (moves * (-1 if flip else 1, 1, 1)).astype(np.float32),
        }

    size = config.train.batch_size
    num_positives = max(1, size // (1 + NEGATIVES_PER_POSITIVE))
    shares = [(positives, num_positives), (negatives, size - num_positives)]
    return random_batches(shares, make_sample, config.seed, start)


class _Cutters:
    """Keeps decoded images while there is room: a crop is far cheaper than decoding."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples, self._room = examples, _CACHE_BYTES
        self._kept: dict[int, crops.Cutter] = {}

    def __getitem__(self, index: int) -> crops.Cutter:
        if index in self._kept:
            return self._kept[index]
        image = self._examples[index].load_image()
        cutter = crops.Cutter(image)
        if image.nbytes <= self._room:
            self._kept[index] = cutter
            self._room -= image.nbytes
        return cutter
