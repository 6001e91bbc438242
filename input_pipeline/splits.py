"""Which examples a run trains on, and which it is scored on, from `config.data`."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from input_pipeline.datasets import open_split
from input_pipeline.example import Split
from input_pipeline.street_scenes import STREET_SCENES, street_scenes
from pedcore.errors import UserError


def absolute_root(root: str) -> str:
    """The data set's path as a run records it, so that it is found from any folder."""
    if not root:
        raise UserError("config.data.root is not set; add --config.data.root=FOLDER")
    return root if root == STREET_SCENES else str(Path(root).expanduser().resolve())


def training_split(data: ConfigDict) -> Split:
    split = _open(data.root, data.train_split)
    split = _cut(split, data.validation_fraction)[0] if data.validation_fraction else split
    if not any(len(example.boxes) for example in split.examples):
        raise UserError(f"{data.root}: the split {split.name!r} has no pedestrians to learn from")
    return split


def held_out_split(data: ConfigDict) -> Split:
    """What a run is scored on, during training and by default afterwards."""
    if data.validation_fraction:
        return _cut(_open(data.root, data.train_split), data.validation_fraction)[1]
    split = _open(data.root, data.eval_split or None)
    if split.name == data.train_split.lower():
        raise UserError(
            f"{data.root} would be scored on the images that it trains on; "
            "hold some out with --config.data.validation_fraction=0.1"
        )
    return split


def evaluation_split(data: ConfigDict, root: str | None, split: str | None) -> Split:
    """What `pedjax evaluate` scores, given a model's `config.data` and the two flags."""
    if not (root or data.root):
        raise UserError("this model records no data set; name one with --data")
    return _open(root or data.root, split) if root or split else held_out_split(data)


def _open(root: str, split: str | None) -> Split:
    return street_scenes(split or "test") if root == STREET_SCENES else open_split(root, split)


def _cut(split: Split, fraction: float) -> tuple[Split, Split]:
    """Training and validation parts. The cut is the same for every seed, so runs compare."""
    count = len(split.examples)
    held = np.random.default_rng(0).permutation(count) < max(1, round(fraction * count))
    kept, cut = ([split.examples[i] for i in np.flatnonzero(part)] for part in (~held, held))
    return (
        dataclasses.replace(split, examples=kept),
        dataclasses.replace(split, name="validation", examples=cut),
    )
