"""`pedjax detect`."""

import argparse
import collections
import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pedcore.boxes import to_xywh
from pedcore.detections import Detections
from pedcore.errors import UserError
from pedcore.images import read_image, write_image
from pedcore.prefetch import map_ahead
from pedjax import data_arguments
from pedjax.drawing import draw_detections
from pedjax.image_files import find_images, output_paths
from pedjax.models import DEFAULT_MODEL, MODEL_HELP, load

logger = logging.getLogger("pedjax")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="images or folders")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help=f"{MODEL_HELP} (default: %(default)s)"
    )
    parser.add_argument(
        "--out",
        type=data_arguments.local_path,
        help="a folder for the images, with the boxes drawn",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line for each image")
    scores = parser.add_mutually_exclusive_group()
    scores.add_argument("--min-score", type=float, help="the least score (default: the model's)")
    scores.add_argument(
        "--all-scores",
        action="store_const",
        dest="min_score",
        const=-math.inf,
        help="keep every box, for scoring",
    )


def run(args: argparse.Namespace) -> int:
    if args.min_score is not None and math.isnan(args.min_score):
        raise UserError("--min-score must be a number")
    paths = find_images(args.inputs, skip=args.out)
    outputs = output_paths(paths, args.out) if args.out else {}
    detector = load(args.model)
    waiting: collections.deque[tuple[Path, np.ndarray | None]] = collections.deque()
    done = 0

    def readable_images() -> Iterator[np.ndarray]:
        for path, image in zip(paths, map_ahead(_try_to_read, paths), strict=True):
            if image is not None:
                waiting.append((path, image if outputs else None))
                yield image

    found = detector.stream(readable_images(), args.min_score)
    for detections in tqdm(found, total=len(paths), unit="image", leave=False, disable=None):
        path, image = waiting.popleft()
        tqdm.write(_as_json(path, detections) if args.json else _as_text(path, detections))
        if image is not None:
            write_image(outputs[path], draw_detections(image, detections))
        done += 1

    if outputs and done:
        logger.info("The pictures are in %s.", args.out)
    return 0 if done == len(paths) else 2


def _try_to_read(path: Path) -> np.ndarray | None:
    """One bad file is named, and does not stop the rest."""
    try:
        return read_image(path)
    except UserError as error:
        logger.error("pedjax detect: %s", error)
        return None


def _as_json(path: Path, detections: Detections) -> str:
    boxes, scores = to_xywh(detections.xyxy).tolist(), detections.scores.tolist()
    return json.dumps({"image": str(path), "frame": 0, "boxes": boxes, "scores": scores})


def _as_text(path: Path, detections: Detections) -> str:
    return f"{path}: {len(detections)} {'person' if len(detections) == 1 else 'people'}"
