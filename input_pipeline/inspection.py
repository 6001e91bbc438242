"""Looks at every image and label of a split, for `pedjax data check`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from input_pipeline.example import Example, Split
from input_pipeline.records import Part, Record
from pedcore.errors import UserError


@dataclass
class Findings:
    """What is in a split, and what is wrong with it.

    Attributes:
        classes: the number of boxes of each class in the label files.
        readable: the examples whose image could be decoded.
        errors: missing and unreadable files, which stop training or evaluation.
        warnings: doubtful labels, which do not.
        partly_outside: how many boxes cross the edge of their image, as whole bodies may.
    """

    classes: Counter[str]
    readable: list[Example] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    partly_outside: int = 0


def inspect(part: Part, split: Split) -> Findings:
    findings = Findings(Counter(box.label for record in part.records for box in record.boxes))
    errors = dict.fromkeys(part.problems)  # A damaged video fails in the same way for each frame.
    with ThreadPoolExecutor() as pool:
        sizes = tqdm(
            pool.map(_size, split.examples),
            split.name,
            len(split.examples),
            leave=False,
            disable=None,
        )
        for record, example, size in zip(part.records, split.examples, sizes, strict=True):
            if isinstance(size, UserError):
                errors[str(size)] = None
            else:
                findings.readable.append(example)
            _check_labels(record, record.size if isinstance(size, UserError) else size, findings)
    findings.errors = list(errors)
    return findings


def _size(example: Example) -> tuple[int, int] | UserError:
    try:
        height, width, _ = example.load_image().shape
    except UserError as error:
        return error
    return width, height


def _check_labels(record: Record, size: tuple[float, ...] | None, findings: Findings) -> None:
    def warn(text: str) -> None:
        findings.warnings.append(f"{record.name}: {text}")

    width, height = size or (np.inf, np.inf)
    seen = set()
    for number, box in enumerate(record.boxes, 1):
        x, y, w, h = box.xywh
        name = f"box {number} ({box.label} at x={x:g} y={y:g} w={w:g} h={h:g})"
        if w <= 0 or h <= 0:
            warn(f"{name} is empty")
        elif x >= width or y >= height or x + w <= 0 or y + h <= 0:
            warn(f"{name} lies outside the image")
        elif (box.label, x, y, w, h) in seen:
            warn(f"{name} is labelled twice")
        else:
            findings.partly_outside += x < 0 or y < 0 or x + w > width or y + h > height
        seen.add((box.label, x, y, w, h))
