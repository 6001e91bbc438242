"""INRIA Person: `{Train,Test}/{pos,neg,annotations}`, with one PASCAL 1.00 text file per image."""

import re
from dataclasses import replace
from functools import partial

from input_pipeline.files import File, Source, parent, read_start
from input_pipeline.image_finder import ImageFinder
from input_pipeline.records import (
    EVERY_FRAME_PROTOCOLS,
    Box,
    Options,
    Part,
    Parts,
    Record,
    from_corners,
    parts_by_split,
    read_each,
    unlabelled_records,
)
from input_pipeline.text import numbered_lines, to_numbers
from pedcore.errors import UserError

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def find_parts(source: Source, options: Options) -> Parts:
    texts = source.with_suffix(".txt")
    files = [file for file in texts if parent(file).name.lower().startswith("annotation")]
    if not any(b"pascal annotation" in read_start(file).lower() for file in files[:5]):
        return {}
    # Result files in Caltech's format number the images in this order.
    files.sort(key=lambda file: file.name)
    return parts_by_split(files, source.split_of, partial(_read, source))


def _read(source: Source, files: list[File]) -> Part:
    images = ImageFinder(source)
    part = read_each(files, lambda file: [_read_record(images, file)], EVERY_FRAME_PROTOCOLS)
    if source.split_of(files[0]) != "train":  # The test leaves out the frames without people.
        return part
    return replace(part, records=[*part.records, *unlabelled_records(source, "train", "neg")])


def _read_record(images: ImageFinder, file: File) -> Record:
    boxes, size, count = [], None, None
    for place, line in numbered_lines(file, "latin-1"):
        key, _, value = " ".join(line.lower().split()).partition(":")
        if key.startswith("bounding box for object"):
            if value.count(")") != 2:
                raise UserError(f"{place}: the box is cut off; restore the file")
            boxes.append(Box("person", from_corners(to_numbers(_NUMBER.findall(value), 4, place))))
        elif key.startswith("image size"):
            size = to_numbers(_NUMBER.findall(value)[:2], 2, place)
        elif key.startswith("objects with ground truth"):
            (count,) = to_numbers(value.split()[:1], 1, place)
    if count != len(boxes):
        raise UserError(
            f"{file}: {len(boxes)} boxes, not as many as its line 'Objects with ground truth' "
            "says; the file is cut off or edited, so restore it"
        )
    read_image = images.reader(file, f"pos/{file.stem}")
    return Record(file.stem, read_image, boxes, size=size)
