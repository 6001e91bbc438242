"""Writes detections in the forms that the benchmarks' own tools and servers take."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.example import Split
from input_pipeline.image_index import video_frames
from pedcore.boxes import to_xywh
from pedcore.detections import Detections
from pedcore.errors import UserError


def check_submission(path: Path, split: Split) -> None:
    """Raises now what `write_submission` would, so that a long evaluation is not in vain."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path}: it exists already; remove it or choose another name")
    if path.suffix.lower() == ".json":
        if split.examples[0].image_id is None:
            raise UserError(
                f"{path}: the JSON form needs image ids, which only CityPersons and COCO labels "
                "have; name a folder for Caltech's form"
            )
    elif video_frames(split) is None:
        raise UserError(
            f"{path}: a folder gets Caltech's form, but these images are not frames of videos; "
            "name a .json file for the CityPersons and COCO form"
        )


def write_submission(path: Path, split: Split, detections: Sequence[Detections]) -> None:
    """A `.json` file gets the CityPersons (COCO) form, and a folder Caltech's `setXX/VYYY.txt`."""
    check_submission(path, split)
    if path.suffix.lower() == ".json":
        _write_coco(path, split, detections)
    else:
        _write_caltech(path, video_frames(split) or [], detections)


def _write_coco(path: Path, split: Split, detections: Sequence[Detections]) -> None:
    category = split.category_ids[0]
    entries = [
        {"image_id": example.image_id, "category_id": category, "bbox": box, "score": score}
        for example, found in zip(split.examples, detections, strict=True)
        for box, score in _pairs(found)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entries), encoding="utf-8")


def _write_caltech(
    folder: Path, frames: Sequence[tuple[str, int]], detections: Sequence[Detections]
) -> None:
    lines: dict[str, list[str]] = defaultdict(list)
    for (video, frame), found in zip(frames, detections, strict=True):
        # A video without detections gets an empty file: the official tool needs one for each.
        lines[video] += [
            ",".join(map(str, [frame + 1, *box, score])) for box, score in _pairs(found)
        ]
    for video, rows in lines.items():
        file = folder / f"{video}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")


def _pairs(found: Detections) -> list[tuple[list[float], float]]:
    return list(zip(to_xywh(found.xyxy).tolist(), found.scores.tolist(), strict=True))
