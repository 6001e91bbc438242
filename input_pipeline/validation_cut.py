"""Holds out a part of a training split, such that neighbouring frames stay on one side."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from input_pipeline.example import Example, Split
from pedcore.errors import UserError

_THROUGH = " .. "


def choose_cut(split: Split, fraction: float) -> tuple[str, ...]:
    """What to hold out: whole videos or folders, or else one run of images as "FIRST .. LAST".

    The choice is the same for every seed, so that runs can be compared.
    """
    examples = split.examples
    wanted = max(1, round(fraction * len(examples)))
    if split.protocol == "inria":  # Unrelated photographs, sorted by the kind of scene.
        held = np.random.default_rng(0).permutation(len(examples)) < wanted
        return tuple(examples[index].name for index in np.flatnonzero(held).tolist())
    return _choose_groups(examples, wanted) or _choose_run(examples, wanted)


def apply_cut(split: Split, cut: Sequence[str]) -> tuple[Split, Split]:
    """The training and the validation part. `cut` may also name single images."""
    names = set(cut)
    held = np.array([e.group in names or e.name in names for e in split.examples])
    positions = {example.name: index for index, example in enumerate(split.examples)}
    known = {*positions, *(example.group for example in split.examples)}
    for entry in names - known:
        first, _, last = entry.partition(_THROUGH)
        if first not in positions or last not in positions:
            raise UserError(
                f"{entry!r} was held out for validation, but is no longer in the data set; "
                "restore it, or score other data with --data"
            )
        held[positions[first] : positions[last] + 1] = True
    kept, validation = (
        [split.examples[index] for index in np.flatnonzero(side).tolist()] for side in (~held, held)
    )
    return replace(split, examples=kept), replace(split, name="validation", examples=validation)


def _choose_groups(examples: Sequence[Example], wanted: int) -> tuple[str, ...]:
    """Groups with about `wanted` images in all; none if that would cost half of the data."""
    sizes = Counter(example.group for example in examples)
    with_people = {example.group for example in examples if len(example.boxes)}
    shuffled = sorted(with_people, key=lambda group: (zlib.crc32(repr(group).encode()), group))
    chosen, count = [], 0
    for group in shuffled:
        if count < wanted and count + sizes[group] <= 2 * wanted:
            chosen.append(group)
            count += sizes[group]
    if 2 * count < wanted and shuffled:  # The groups are large: take the smallest.
        chosen = [min((g for g in shuffled if g not in chosen), key=sizes.__getitem__, default="")]
        count = sizes[chosen[0]]
    leaves_enough = 2 * count <= max(len(examples), 2 * wanted) and len(chosen) < len(with_people)
    return tuple(sorted(chosen)) if count and leaves_enough else ()


def _choose_run(examples: Sequence[Example], wanted: int) -> tuple[str, ...]:
    """The `wanted` images up to the last one with a pedestrian."""
    with_people = [index for index, example in enumerate(examples) if len(example.boxes)]
    last = with_people[-1] if with_people else len(examples) - 1
    return (examples[max(0, last + 1 - wanted)].name + _THROUGH + examples[last].name,)
