"""COCO JSON, one file per split, and CityPersons' `val_gt.json`, which is modelled on it."""

import re
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from input_pipeline.files import File, Source, file_size, read_start, split_named
from input_pipeline.image_finder import ImageFinder
from input_pipeline.readers import citypersons
from input_pipeline.records import (
    NO_BOX,
    OWN_LABEL_PROTOCOLS,
    Box,
    Options,
    Part,
    Parts,
    Record,
    parts_by_split,
)
from input_pipeline.text import expecting, read_json, shorten, to_numbers
from pedcore.errors import UserError

_TOP_LEVEL_KEY = re.compile(rb'"(images|annotations|categories|licenses)"\s*:')
# COCO's own download has these beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def find_parts(source: Source, options: Options) -> Parts:
    jsons = source.with_suffix(".json")
    files = [file for file in jsons if _TOP_LEVEL_KEY.search(read_start(file, 1 << 16))]
    # An empty file is a failed export, to be reported and not passed over.
    files += [file for file in jsons if files and not file_size(file)]
    files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    return parts_by_split(
        files, lambda file: source.split_of(file) or split_named(file.name), partial(_read, source)
    )


def _read(source: Source, files: list[File]) -> Part:
    file, *others = files
    if others:
        raise UserError(f"{file} and {others[0]} are both COCO labels of one split; name just one")
    content = read_json(file)
    with expecting("COCO labels", file):
        images, annotations = content["images"], content["annotations"]
        is_citypersons = any("vis_ratio" in entry for entry in annotations[:1]) or any(
            "im_name" in image for image in images[:1]
        )
        categories = (
            {1: "pedestrian"}
            if is_citypersons
            else {entry["id"]: str(entry["name"]) for entry in content["categories"]}
        )
        boxes: dict[Any, list[Box]] = {image["id"]: [] for image in images}
        if len(boxes) < len(images):
            raise UserError(f"{file}: several images have the same id; number them anew")
        for index, entry in enumerate(annotations, 1):
            place = f"{file}, annotation {index}"
            if is_citypersons and entry["category_id"] != 1:
                continue
            _require_known(entry, "image_id", boxes, place)
            _require_known(entry, "category_id", categories, place)
            box = _box(entry, categories[entry["category_id"]], place)
            boxes[entry["image_id"]].append(_occluded(box, entry, place) if is_citypersons else box)
        images = sorted(images, key=lambda image: image["id"])
        finder = ImageFinder(source)
        records = [_record(finder, file, image, boxes[image["id"]]) for image in images]
    protocols = citypersons.PROTOCOLS if is_citypersons else OWN_LABEL_PROTOCOLS
    return Part(records, protocols, categories)


def _require_known(entry: dict[str, Any], key: str, known: dict[Any, Any], place: str) -> None:
    if entry[key] not in known:
        raise UserError(
            f"{place}: the file lists no {key} {shorten(entry[key])}; add or correct it"
        )


def _box(entry: dict[str, Any], label: str, place: str) -> Box:
    is_ignored = any(entry.get(flag) not in (None, 0, "0") for flag in ("iscrowd", "ignore"))
    return Box(label, to_numbers(entry["bbox"], 4, place), ignored=is_ignored)


def _occluded(box: Box, entry: dict[str, Any], place: str) -> Box:
    """Adds what CityPersons says of a box. Its official script does not read `iscrowd`."""
    visibility, height = to_numbers(
        [entry["vis_ratio"], entry.get("height", box.xywh[3])], 2, place
    )
    return box._replace(
        visible_xywh=to_numbers(entry.get("vis_bbox", NO_BOX), 4, place),
        visibility=visibility,
        height=height,
        ignored=bool(entry.get("ignore")),
    )


def _record(finder: ImageFinder, file: File, image: dict[str, Any], boxes: list[Box]) -> Record:
    name = (image.get("im_name") or image["file_name"]).replace("\\", "/")
    size = image.get("width"), image.get("height")
    return Record(
        name,
        finder.reader(file, name),
        boxes,
        group=str(image.get("video_id", PurePosixPath(name).parent)),
        image_id=image["id"],
        size=to_numbers(size, 2, f"{file}, image {name}") if all(size) else None,
    )
