"""Pascal VOC: one XML file per image, split by `ImageSets/Main` or by folder."""

import re
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from xml.etree import ElementTree

from input_pipeline.files import File, Source, media_stem, parent, read_bytes, read_start
from input_pipeline.image_finder import ImageFinder
from input_pipeline.records import (
    OWN_LABEL_PROTOCOLS,
    Box,
    Options,
    Part,
    Parts,
    Record,
    from_corners,
    parts_by_split,
    read_each,
)
from input_pipeline.text import numbered_lines, to_numbers
from pedcore.errors import UserError

_ROOT_TAG = re.compile(rb"<annotation[\s>]")


def find_parts(source: Source, options: Options) -> Parts:
    files = source.with_suffix(".xml")
    if not any(_ROOT_TAG.search(read_start(file).replace(b"\0", b"")) for file in files[:20]):
        return {}
    lists = {
        file.stem.lower(): file
        for file in source.with_suffix(".txt")
        if parent(file).name.lower() in ("main", "imagesets")
    }
    listed: Parts = {
        split: partial(_read_listed, source, files, lists[split])
        for split in ("train", "val", "test")
        if split in lists
    }
    if "trainval" in lists and "train" not in lists:
        listed["train"] = partial(_read_listed, source, files, lists["trainval"], lists.get("val"))
    return listed or parts_by_split(files, source.split_of, partial(_read, source))


def _read_listed(source: Source, files: list[File], names: File, less: File | None = None) -> Part:
    # Only this list's own data set, where several years lie side by side.
    home = source.relative(names).lower().rpartition("imagesets/")[0]
    by_stem = {
        file.stem.lower(): file for file in files if source.relative(file).lower().startswith(home)
    }
    stems = {media_stem(line): place for place, line in numbered_lines(names)}
    for _, line in numbered_lines(less) if less else ():
        stems.pop(media_stem(line), None)
    part = _read(source, [by_stem[stem] for stem in stems if stem in by_stem])
    lacking = [
        f"{place}: there is no {stem}.xml; add it or remove the line"
        for stem, place in stems.items()
        if stem not in by_stem
    ]
    return replace(part, problems=[*lacking, *part.problems])


def _read(source: Source, files: list[File]) -> Part:
    images = ImageFinder(source)
    return read_each(files, lambda file: [_read_record(source, images, file)], OWN_LABEL_PROTOCOLS)


def _read_record(source: Source, images: ImageFinder, file: File) -> Record:
    try:
        root = ElementTree.fromstring(read_bytes(file).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{file}: the XML is cut off or broken ({error}); restore it") from None
    if root.tag != "annotation":
        raise UserError(f"{file}: XML, but not a Pascal VOC <annotation>; move it elsewhere")
    objects = enumerate(root.findall("object"), 1)
    boxes = [_box(element, f"{file}, object {index}") for index, element in objects]
    size = [root.findtext(f"size/{side}", "").strip() or "0" for side in ("width", "height")]
    width, height = to_numbers(size, 2, f"{file}, <size>")
    *folders, _ = source.relative(file).split("/")
    group = "/".join(name for name in folders if not name.lower().startswith("annotation"))
    name = f"{group}/{file.stem}".lstrip("/")
    # <filename> often outlives a renaming, so the XML file's own name comes first.
    stated = root.findtext("filename", "").strip()
    read_image = images.reader(file, name + PurePosixPath(stated).suffix, stated or name)
    return Record(name, read_image, boxes, group, size=(width, height) if width * height else None)


def _box(element: ElementTree.Element, place: str) -> Box:
    label = element.findtext("name", "").strip()
    if not label:
        raise UserError(f"{place}: it has no <name>; add its class")
    corners = [element.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    x1, y1, x2, y2 = to_numbers(corners, 4, f"{place}, <bndbox>")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    # VOC counts pixels from 1, and includes the last one.
    return Box(label, from_corners((x1 - 1, y1 - 1, x2, y2)), ignored=is_difficult)
