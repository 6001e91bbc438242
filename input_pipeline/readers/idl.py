"""TUD-Brussels and ETH: .idl text, with one line per image."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from input_pipeline.files import File, Source, split_named
from input_pipeline.image_finder import ImageFinder
from input_pipeline.records import (
    EVERY_FRAME_PROTOCOLS,
    Box,
    Options,
    Part,
    Parts,
    Record,
    Xywh,
    parts_by_split,
    read_each,
    unlabelled_records,
)
from input_pipeline.text import numbered_lines, shorten, to_numbers
from pedcore.errors import UserError

_BOX = re.compile(r"\(([^()]*)\)(?:\s*:\s*([^\s,()]+))?")
_LINE = re.compile(r'"([^"]+)"\s*:?(.*)[;.]')
# The three protocols have the same rules, so only the name in the output hangs on this.
_IMAGE_NAMES = {"tud-brussels": r"img-\d+-2\.", "inria": r"(crop_?\d{6}|person_\w+)\."}


class Line(NamedTuple):
    place: str
    image: str
    boxes: list[Xywh]
    scores: list[str]  # empty for a box without one


def find_parts(source: Source, options: Options) -> Parts:
    def split_of(file: File) -> str:
        return split_named(file.name) or source.split_of(file) or "test"

    return parts_by_split(source.with_suffix(".idl"), split_of, partial(_read, source))


def read_lines(file: File) -> Iterator[Line]:
    for place, text in numbered_lines(file):
        match = _LINE.fullmatch(text)
        if not match or _BOX.sub("", match[2]).strip(", \t"):
            raise UserError(
                f'{place}: expected `"IMAGE": (x1, y1, x2, y2), ...;` but found {shorten(text)}; '
                "the file is cut off or of another kind"
            )
        found = _BOX.findall(match[2])
        boxes = [_from_any_corners(*to_numbers(box.split(","), 4, place)) for box, _ in found]
        yield Line(place, match[1], boxes, [score for _, score in found])


def _read(source: Source, files: list[File]) -> Part:
    images = ImageFinder(source)

    def read_video(file: File) -> Iterator[Record]:
        video = source.relative(file).removesuffix(file.suffix)
        folder = video.rpartition("/")[0] if len(files) > 1 else ""
        for frame, line in enumerate(read_lines(file)):
            name = f"{folder}/{line.image}".lstrip("/")
            boxes = [Box("person", box) for box in line.boxes]
            yield Record(name, images.reader(file, line.image), boxes, video, frame)

    part = read_each(files, read_video, ())
    records = list(part.records)
    first = records[0].name if records else ""
    protocol = next((key for key, name in _IMAGE_NAMES.items() if re.search(name, first)), "eth")
    if protocol == "inria":
        records = [record._replace(group="", frame=None) for record in records]
    if split_named(files[0].name) == "train":
        records += unlabelled_records(source, "negative")
    others = [other for other in EVERY_FRAME_PROTOCOLS if other != protocol]
    return replace(part, records=records, protocols=[protocol, *others])


def _from_any_corners(x1: float, y1: float, x2: float, y2: float) -> Xywh:
    return min(x1, x2), min(y1, y2), abs(x2 - x1), abs(y2 - y1)
