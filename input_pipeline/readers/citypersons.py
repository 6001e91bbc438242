"""CityPersons on the Cityscapes images: the .mat files, or one JSON file per image.

Its third form, `val_gt.json`, is read with the other COCO-like files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from input_pipeline.files import File, Source, media_stem, path_parts, read_bytes, split_named
from input_pipeline.image_finder import ImageFinder
from input_pipeline.readers.matlab import read_variables
from input_pipeline.records import (
    UNLABELLED,
    Box,
    Options,
    Part,
    Parts,
    Record,
    parts_by_split,
    read_each,
    visible_share,
)
from input_pipeline.text import expecting, read_json, shorten, to_numbers
from pedcore.errors import UserError

PROTOCOLS = ("citypersons",)
_CLASSES = ("ignore", "pedestrian", "rider", "sitting person", "person (other)", "person group")
_JSON_ENDING = "_gtbboxcitypersons.json"
_IMAGE_ENDING = "_leftImg8bit.png"


def find_parts(source: Source, options: Options) -> Parts:
    tables = source.with_suffix(".mat")
    if not source.is_one_file:
        tables = [file for file in tables if file.name.lower().startswith("anno")]
    jsons = [
        file for file in source.with_suffix(".json") if file.name.lower().endswith(_JSON_ENDING)
    ]
    jsons.sort(key=lambda file: file.name)
    images = ImageFinder(source)
    parts = parts_by_split(jsons, source.split_of, partial(_read_jsons, images))
    parts |= parts_by_split(tables, lambda file: split_named(file.name), partial(_read_mat, images))
    return parts | {UNLABELLED: partial(_read_test_images, source)} if parts else {}


def _read_mat(images: ImageFinder, files: list[File]) -> Part:
    file = files[0]  # Any others are the same download in another folder.

    def read_images(file: File) -> Iterator[Record]:
        with expecting("CityPersons' anno_train.mat and anno_val.mat", file):
            (cells,) = read_variables(file).values()
            for cell in cells.ravel():
                name = str(cell[0, 0]["im_name"].item())
                rows = cell[0, 0]["bbs"].reshape(-1, 10).tolist()
                place = f"{file}, image {name}"
                boxes = [_box(_CLASSES[int(row[0])], row[1:5], row[6:], place) for row in rows]
                yield _record(images, name, file, boxes)

    return _numbered(read_each([file], read_images, PROTOCOLS))


def _read_jsons(images: ImageFinder, files: list[File]) -> Part:
    def read_image(file: File) -> list[Record]:
        with expecting("a CityPersons label file", file):
            content = read_json(file)
            boxes = [
                _box(
                    str(entry["label"]), entry["bbox"], entry["bboxVis"], f"{file}, object {index}"
                )
                for index, entry in enumerate(content["objects"], 1)
            ]
        return [_record(images, file.name[: -len(_JSON_ENDING)] + _IMAGE_ENDING, file, boxes)]

    return _numbered(read_each(files, read_image, PROTOCOLS))


def _read_test_images(source: Source) -> Part:
    """The test labels are private, but the images are needed for a submission."""
    files = [
        file
        for file in source.media_files
        if media_stem(file.name).endswith("_leftimg8bit") and "test" in path_parts(file)[-3:]
    ]
    files.sort(key=lambda file: file.name)
    records = [Record(file.name, partial(read_bytes, file), []) for file in files]
    return _numbered(Part(records, PROTOCOLS))


def _box(label: str, whole: Sequence[Any], visible: Sequence[Any], place: str) -> Box:
    if label.strip().lower() not in _CLASSES:
        raise UserError(f"{place}: no label is called {shorten(label)}; use {', '.join(_CLASSES)}")
    xywh, visible_xywh = to_numbers(whole, 4, place), to_numbers(visible, 4, place)
    return Box(label, xywh, visible_xywh, visible_share(xywh, visible_xywh))


def _record(images: ImageFinder, name: str, file: File, boxes: list[Box]) -> Record:
    return Record(name, images.reader(file, name), boxes, group=name.split("_")[0])


def _numbered(part: Part) -> Part:
    """Result files refer to an image by its position, from 1."""
    records = [record._replace(image_id=index) for index, record in enumerate(part.records, 1)]
    return replace(part, records=records)
