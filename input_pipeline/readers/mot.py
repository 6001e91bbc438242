"""MOTChallenge: `SEQUENCE/gt/gt.txt` and the frames in `SEQUENCE/img1`."""

import re
from collections import defaultdict
from functools import partial

import numpy as np

from input_pipeline.files import File, Source, media_stem, parent, read_bytes
from input_pipeline.records import (
    OWN_LABEL_PROTOCOLS,
    Box,
    Options,
    Parts,
    Record,
    parts_by_split,
    read_each,
)
from input_pipeline.tables import Table, read_table
from input_pipeline.text import numbered_lines, read_text
from pedcore.errors import UserError

MAX_FRAMES = 1_000_000

_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
_COLUMNS_WITH_CLASS = (8, 9)  # MOT15 has ten, with a position in the world instead.


def find_parts(source: Source, options: Options) -> Parts:
    sequences: dict[str, File] = {}
    for file in source.with_suffix(".txt"):
        if file.name.lower() == "gt.txt":
            # MOT17 holds each sequence three times, once for each of its public detectors.
            sequences.setdefault(re.sub("-(DPM|FRCNN|SDP)$", "", str(_folder(file))), file)
    read = partial(read_each, read=_read_sequence, protocols=OWN_LABEL_PROTOCOLS)
    return parts_by_split(sequences.values(), source.split_of, read)


def read_rows(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The frames and the (x, y, w, h) of MOT rows, both counted from 0 instead of from 1."""
    frames = table.whole_numbers(0, "frame")
    for index in np.flatnonzero((frames < 1) | (frames > MAX_FRAMES))[:1]:
        raise UserError(
            f"{table.place(index)}: frame {frames[index]}, but MOT frames count from 1 "
            f"(to {MAX_FRAMES:,} at most); renumber them"
        )
    return frames - 1, table.numbers(range(2, 6)) - (1, 1, 0, 0)


def _folder(file: File) -> File:
    return parent(parent(file)) if parent(file).name.lower() == "gt" else parent(file)


def _read_sequence(file: File) -> list[Record]:
    table = read_table(file)
    count = table.require_columns(range(6, 11), "frame,id,left,top,width,height,flag,...")
    frames, xywh = read_rows(table)
    flags = table.numbers([6])[:, 0] if count > 6 else np.ones(len(frames))
    labels = _read_classes(table) if count in _COLUMNS_WITH_CLASS else ["pedestrian"] * len(frames)
    boxes = defaultdict(list)
    for frame, label, box, flag in zip(frames.tolist(), labels, xywh.tolist(), flags, strict=True):
        boxes[frame].append(Box(label, tuple(box), ignored=bool(flag == 0)))

    folder = _folder(file)
    images = _list_frames(folder / "img1")
    known = {*images, *boxes} if images else range(_count_frames(folder, max(boxes, default=-1)))
    return [
        Record(
            f"{folder.name}/{images[frame].stem if frame in images else f'{frame + 1:06d}'}",
            partial(read_bytes, images.get(frame, folder / "img1" / f"{frame + 1:06d}.jpg")),
            boxes[frame],
            folder.name,
            frame,
        )
        for frame in sorted(known)
    ]


def _read_classes(table: Table) -> list[str]:
    own = parent(table.file) / "labels.txt"  # CVAT's export lists its classes here.
    names = [line for _, line in numbered_lines(own)] if own.is_file() else _CLASSES
    by_number = {-1: "pedestrian", **dict(enumerate(names, 1))}
    return [by_number.get(key, str(key)) for key in table.whole_numbers(7, "class").tolist()]


def _list_frames(folder: File) -> dict[int, File]:
    files = folder.iterdir() if folder.exists() else ()
    return {int(stem) - 1: file for file in files if (stem := media_stem(file.name)).isdecimal()}


def _count_frames(folder: File, last_labelled: int) -> int:
    """For labels without their images: frames without people count too."""
    info = folder / "seqinfo.ini"
    stated = (
        re.search(r"(?i)seqLength\s*=\s*(\d{1,6})\b", read_text(info)) if info.exists() else None
    )
    return max(int(stated[1]) if stated else 0, last_labelled + 1)
