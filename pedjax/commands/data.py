"""`pedjax data check` reports on a data set; `pedjax data build` writes it as TFDS shards."""

import argparse
import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from input_pipeline.datasets import Dataset
from input_pipeline.example import Example, Split
from input_pipeline.inspection import Findings, inspect
from input_pipeline.records import Part
from pedcore.boxes import heights
from pedcore.errors import UserError
from pedcore.images import IMAGE_SUFFIXES, write_image
from pedjax import data_arguments
from pedjax.pictures import sample_sheet

_HEIGHT_EDGES = (0, 20, 30, 50, 75, 100, 150, 250, 500, np.inf)
_BAR_LENGTH = 40
_SAMPLES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary, out in (
        ("check", "count, find problems and draw samples", "the sheet (default: NAME-samples.jpg)"),
        ("build", "write TFDS shards", "a folder or a bucket's address (default: NAME-tfds)"),
    ):
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("path", metavar="PATH", help="a data set's folder, zip or label file")
        action.add_argument("--out", help=out)
        action.add_argument("--split", metavar="NAME", help="only this split")
        data_arguments.add_classes(action)
        data_arguments.add_protocol(action)
        action.add_argument(
            "--frame-step",
            type=int,
            default=3,
            metavar="N",
            help="take every Nth frame of Caltech's training videos (default: %(default)s)",
        )


def run(args: argparse.Namespace) -> None:
    if args.action == "check":
        _check(args)
    else:
        _build(args)


def _check(args: argparse.Namespace) -> None:
    sheet = Path(_output(args, "-samples.jpg"))
    if sheet.suffix.lower() not in IMAGE_SUFFIXES:
        raise UserError(f"{sheet}: the sheet is a picture; give --out a .jpg or .png name")
    readable, errors = {}, 0
    for dataset, name in _splits(args):
        part = dataset.read(name)
        split = dataset.examples(name, part, args.classes, args.ignore_classes)
        findings = inspect(part, split)
        print(f"{args.path}, {name}: {dataset.format} labels, protocol {split.protocol}")
        print(*_summary(split, findings), "", sep="\n")
        readable[name] = findings.readable
        errors += len(findings.errors)
    if samples := _choose_samples(readable):
        write_image(sheet, sample_sheet(samples))
        print(f"Labelled samples: {sheet}")
    if errors:
        raise UserError(
            f"{args.path}: {errors} missing, unreadable or resized; mend the errors listed above"
        )


def _build(args: argparse.Namespace) -> None:
    out = _output(args, "-tfds")
    splits: dict[str, tuple[Part, Split]] = {}
    for dataset, name in _splits(args):
        part = dataset.read_whole(name)
        splits[name] = part, dataset.examples(name, part, args.classes, args.ignore_classes)

    from input_pipeline.tfds_builder import build  # TFDS takes seconds to import.

    logging.getLogger("absl").setLevel(logging.ERROR)  # It warns that the new folder is empty.
    build(splits, args.frame_step, out)
    counts = ", ".join(f"{len(part.records):,} {name}" for name, (part, _) in splits.items())
    print(f"Wrote {counts} images. Train on them with --config.data.root={out}")


def _splits(args: argparse.Namespace) -> Iterator[tuple[Dataset, str]]:
    dataset = Dataset(args.path, protocol=args.protocol, frame_step=args.frame_step)
    for name in [dataset.choose(args.split)] if args.split else dataset.split_names:
        yield dataset, name


def _output(args: argparse.Namespace, ending: str) -> str:
    if args.out:
        data_arguments.refuse_overwrite(Path(args.out), [args.path])
        return args.out
    path = Path(args.path).resolve()
    folder = path.parent if Path.cwd().is_relative_to(path) else Path()
    return str(folder / (path.stem + ending))


def _summary(split: Split, findings: Findings) -> Iterator[str]:
    examples = split.examples
    tall = np.concatenate([[], *(heights(example.boxes) for example in examples)])
    empty = sum(not len(example.boxes) for example in examples)
    regions = sum(len(example.ignore_boxes) for example in examples)
    yield f"  {len(examples):,} images, {empty:,} of them without pedestrians"
    yield f"  {len(tall):,} pedestrians, {regions:,} ignore regions"
    yield f"  {findings.partly_outside:,} boxes cross the edge of their image"
    yield "  classes: " + ", ".join(f"{name} {n:,}" for name, n in findings.classes.most_common())
    if len(tall):
        yield f"  heights: {tall.min():.0f} to {tall.max():.0f} px, median {np.median(tall):.0f}"
        counts = np.histogram(tall, _HEIGHT_EDGES)[0]
        for (low, high), count in zip(pairwise(_HEIGHT_EDGES), counts, strict=True):
            span = f"{low}-{high}" if high < np.inf else f"{low}+"
            bar = "#" * int(np.ceil(_BAR_LENGTH * count / counts.max()))
            yield f"  {span:>9} {count:>8,} {bar}".rstrip()
    yield from (f"  error: {text}" for text in findings.errors)
    yield from (f"  warning: {text}" for text in findings.warnings)
    if not findings.errors and not findings.warnings:
        yield "  no problems found"


def _choose_samples(splits: dict[str, list[Example]]) -> list[tuple[str, Example]]:
    """Images with people, spread evenly over each split."""
    samples = []
    for name, examples in splits.items():
        examples = [example for example in examples if len(example.boxes)] or examples
        count = min(_SAMPLES // len(splits), len(examples))
        chosen = (examples[index * len(examples) // count] for index in range(count))
        samples += [(f"{name}: {example.name}", example) for example in chosen]
    return samples
