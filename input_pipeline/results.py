"""Reads anyone's detections, from a file, a folder or a zip, against a split's images."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from input_pipeline import result_files
from input_pipeline.example import Split
from input_pipeline.files import File, Source
from input_pipeline.image_index import NOT_SCORED, ImageIndex
from input_pipeline.readers.caltech_frames import parse_name
from input_pipeline.result_files import Rows
from pedcore.errors import UserError
from pedcore.labels import DetectionSet

logger = logging.getLogger("pedjax")

_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".idl")
_VIDEO_IN_PATH = re.compile(r"/?set\d\d[_/]V\d{3}.*", re.IGNORECASE)


def read_detections(path: str | os.PathLike[str], split: Split) -> list[DetectionSet]:
    """One set for each detector at `path`: a `res` folder may hold several."""
    source, index = Source(path), ImageIndex(split)
    if not source.with_suffix(*_SUFFIXES):  # Caltech's site offers one zip for each detector.
        source = Source(path, open_zips=True)
    files = source.files if source.is_one_file else source.with_suffix(*_SUFFIXES)
    by_detector = _sort_video_files(source, files, index)
    if by_detector:
        return [_read_videos(source, name, videos, index) for name, videos in by_detector.items()]
    if source.with_suffix(".vbb", ".mat", ".xml") and (len(files) != 1 or source.is_one_file):
        raise UserError(f"{path}: {result_files.HOLDS_LABELS}")
    if len(files) != 1:
        raise UserError(
            f"{path}: found {len(files)} files that could be detections, and none per video "
            "(setXX/VYYY.txt); name the files to score one by one"
        )
    (file,) = files
    return [_joined(file.stem, [result_files.read_whole_split(file, index)], str(file))]


def _sort_video_files(
    source: Source, files: Sequence[File], index: ImageIndex
) -> dict[str, dict[str, list[File]]]:
    """The text files that are named after a video, by detector and by video."""
    by_detector: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
    texts = [file for file in files if file.name.lower().endswith(".txt")]
    for file in texts:
        path = "/".join(source.parts(file))
        if parsed := parse_name(file):
            video, folder = parsed[0], _VIDEO_IN_PATH.sub("", path)
        elif file.name.lower() == "gt.txt":
            continue
        elif index.split.protocol == "plain" and (known := index.video_of(str(file))):
            video, folder = known, path.partition("/")[0]
        else:
            continue
        by_detector[folder.removesuffix(".zip") or path.partition("/")[0]][video].append(file)
    names = [PurePosixPath(folder).name for folder in by_detector]
    is_distinct = len(set(names)) == len(names)
    return dict(zip(names if is_distinct else by_detector, by_detector.values(), strict=True))


def _read_videos(
    source: Source, name: str, files: dict[str, list[File]], index: ImageIndex
) -> DetectionSet:
    place = str(source.path) if name in str(source.path) else f"{source.path}, {name}"
    if not index.videos:
        raise UserError(
            f"{place}: these detections are per video, but the ground truth has no videos; "
            "check that the two belong together"
        )
    if lacking := [video for video in index.videos if video not in files]:
        raise UserError(
            f"{place}: no file for the video {lacking[0]} ({len(lacking)} of {len(index.videos)} "
            f"lack one); add {lacking[0]}.txt, empty if nothing was found there"
        )
    if outside := sorted(files.keys() - index.videos.keys()):
        logger.info(
            "%s: skipped %d videos that the ground truth lacks, from %s on",
            *(place, len(outside), outside[0]),
        )
    rows = [result_files.read_video(files[video], video, index) for video in index.videos]
    return _joined(name, rows, place)


def _joined(name: str, parts: Sequence[Rows], place: str) -> DetectionSet:
    found = DetectionSet(name, *map(np.concatenate, zip(*parts, strict=True)))
    scored = found.take(found.images != NOT_SCORED)
    if len(found.scores) and not len(scored.scores):
        raise UserError(
            f"{place}: no detection is on a frame that is scored; check that the videos are the "
            "ground truth's, and that frames count from 1 (30, 60, ... for Caltech)"
        )
    if not len(found.scores):
        logger.warning("%s: there are no detections in it", place)
    if skipped := len(found.scores) - len(scored.scores):
        logger.info("%s: skipped %d detections on frames that are not scored", place, skipped)
    if inverted := int((scored.xywh[:, 2:] < 0).any(axis=1).sum()):
        logger.warning("%s: %d boxes have a negative width or height", place, inverted)
    return scored
