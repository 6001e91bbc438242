"""COCO's average precision, from the COCO API."""

import contextlib
import io
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pedcore.labels import Role
from pedcore.matching import Matcher


def average_precision(matcher: Matcher) -> dict[str, float | None]:
    """AP over the overlaps 0.5 to 0.95, AP50 and AP75, in percent. Ignore regions are crowds."""
    labels, found = matcher.labels, matcher.detections
    is_crowd = (labels["role"] != Role.PERSON).tolist()
    truth = _entries(matcher.label_images, labels["xywh"], "iscrowd", is_crowd)
    results = _entries(found.images, found.xywh, "score", found.scores.tolist())
    with contextlib.redirect_stdout(io.StringIO()):  # The library prints its progress.
        evaluation = COCOeval(
            *(_coco(each, matcher.image_count) for each in (truth, results)), "bbox"
        )
        evaluation.params.areaRng = evaluation.params.areaRng[:1]  # All sizes together.
        evaluation.evaluate()
        evaluation.accumulate()
    # [overlaps, recalls], at up to 100 detections an image; -1 without targets.
    precision = evaluation.eval["precision"][:, :, 0, 0, -1]
    chosen = {"ap": precision, "ap50": precision[0], "ap75": precision[5]}
    return {
        name: float(100 * values.mean()) if values.min() >= 0 else None
        for name, values in chosen.items()
    }


def _entries(images: Any, xywh: Any, key: str, values: list[Any]) -> list[dict[str, Any]]:
    rows = enumerate(zip(images.tolist(), xywh.tolist(), values, strict=True), 1)
    return [
        {"id": number, "image_id": image, "category_id": 1, "bbox": box, key: value}
        | {"area": abs(box[2] * box[3])}
        for number, (image, box, value) in rows
    ]


def _coco(entries: list[dict[str, Any]], image_count: int) -> COCO:
    coco = COCO()
    images = [{"id": image} for image in range(image_count)]
    coco.dataset = {"images": images, "annotations": entries, "categories": [{"id": 1}]}
    coco.createIndex()
    return coco
