"""Finds the image of a split that a result file means: by name, by id, or by video and frame."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from input_pipeline.example import Split
from input_pipeline.files import media_stem, path_parts, split_named
from input_pipeline.readers.caltech_frames import parse_name
from input_pipeline.text import shorten
from pedcore.errors import UserError
from pedcore.protocols import get_protocol

NOT_SCORED = -1

_IMAGE_FOLDER = re.compile(r"image|img|photo|picture|frames|data")


def video_frames(split: Split) -> list[tuple[str, int]] | None:
    """The video and the frame, from 0, under which per-video result files list each example.

    INRIA, TUD-Brussels and ETH get the names of their Caltech form. None for other photographs.
    """
    examples = split.examples
    named = [parse_name(example.name) for example in examples]
    frames = [(name[0], name[1]) for name in named if name and name[1] is not None]
    if len(frames) == len(examples):
        return frames
    frames = [(example.group, example.frame) for example in examples if example.frame is not None]
    if split.protocol == "plain":
        return frames or None
    if frames:
        sets = {video: index for index, video in enumerate(dict(frames))}
        return [(f"set{sets[video]:02d}/V000", frame) for video, frame in frames]
    if split.protocol == "inria":
        video = "set00/V000" if split.name == "train" else "set01/V000"
        return [(video, frame) for frame in range(len(examples))]
    return None


class ImageIndex:
    """Look-ups that give positions in `split.examples`, or NOT_SCORED for frames in between."""

    def __init__(self, split: Split) -> None:
        self.split = split

    @cached_property
    def videos(self) -> dict[str, dict[int, int]]:
        """The position of each scored frame of each video."""
        videos: dict[str, dict[int, int]] = defaultdict(dict)
        for position, (video, frame) in enumerate(video_frames(self.split) or ()):
            videos[video][frame] = position
        return dict(videos)

    def by_id(self, image_id: object, place: str) -> int:
        if not self._ids:
            raise UserError(
                f"{place}: it gives an image id, but this ground truth has none; "
                "check that the two belong together"
            )
        key = _id_key(image_id)
        if key not in self._ids:
            raise UserError(
                f"{place}: the ground truth has no image with the id {shorten(image_id)}; "
                f"check that the detections are for its {self.split.name} split"
            )
        return self._ids[key]

    def by_frames(self, video: str, frames: np.ndarray, place: str) -> np.ndarray:
        """The positions of many frames of one of `videos`."""
        scored = self.videos[video]
        if frames.size and not 0 <= frames.min() <= frames.max() <= self._last_frames[video]:
            wrong = frames.min() if frames.min() < 0 else frames.max()
            raise UserError(
                f"{place}: {video} has no frame {wrong + 1}, counting from 1; "
                "check that the detections are for this video and count from 1"
            )
        return np.array([scored.get(frame, NOT_SCORED) for frame in frames.tolist()], np.intp)

    def by_name(self, name: str, place: str, frame: int = 0) -> int:
        """The position of an image file, or of a frame of a video file."""
        if self.videos and (key := self._video_frame(name, frame)):
            video, frame = key
            if video not in self.videos:
                return NOT_SCORED
            return int(self.by_frames(video, np.array([frame]), place)[0])
        *folders, base = path_parts(name)
        parent, stem = "".join(folders[-1:]), media_stem(base)
        found = self._names.get((parent, stem)) or self._names.get(("", stem), [])
        fits = [self._fit(position, folders, base) for position in found]
        if not any(fits):
            raise UserError(
                f"{place}: the ground truth has no image {shorten(name, 200)}; "
                f"check that the detections are for its {self.split.name} split"
            )
        best = max(filter(None, fits))
        if fits.count(best) > 1:
            raise UserError(f"{place}: several images are called {name}; give its folder too")
        return found[fits.index(best)]

    def video_of(self, name: str) -> str | None:
        """The video that a path's name or folders speak of, be it in the ground truth or not."""
        if parsed := parse_name(name):
            return parsed[0]
        *folders, base = path_parts(name)
        for part in (PurePosixPath(base).stem, *reversed(folders)):
            if part in self._video_names:
                return self._video_names[part]
        return folders[-2] if len(folders) > 1 and folders[-1] in ("img1", "det") else None

    def _video_frame(self, name: str, frame: int) -> tuple[str, int] | None:
        if parsed := parse_name(name):
            return parsed[0], frame if parsed[1] is None else parsed[1]
        video = self.video_of(name) if self.split.protocol == "plain" else None
        if video is None:
            return None
        stem = media_stem(path_parts(name)[-1])  # MOT's images are numbered from 1.
        return video, int(stem) - 1 if stem.isdecimal() else frame

    def _fit(self, position: int, folders: list[str], base: str) -> tuple[int, bool] | None:
        """How well a path agrees with an example of the same stem; None if it is elsewhere."""
        *own_folders, own_base = path_parts(self.split.examples[position].name)
        own_splits, splits = (set(map(split_named, names)) for names in (own_folders, folders[-2:]))
        if own_splits - {None} and splits - {None} and not own_splits & splits - {None}:
            return None
        shared = set(own_folders).intersection(folders)
        if not shared and all(map(_is_telling, (own_folders, folders))):
            return None
        return len(shared), own_base == base

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids = (example.image_id for example in self.split.examples)
        return {_id_key(key): position for position, key in enumerate(ids) if key is not None}

    @cached_property
    def _names(self) -> dict[tuple[str, str], list[int]]:
        """The positions by (folder or "", stem)."""
        positions = defaultdict(list)
        for position, example in enumerate(self.split.examples):
            *folders, base = path_parts(example.name)
            for folder in {"", *folders[-1:]}:
                positions[folder, media_stem(base)].append(position)
        return positions

    @cached_property
    def _video_names(self) -> dict[str, str]:
        return {video.lower(): video for video in self.videos}

    @cached_property
    def _last_frames(self) -> dict[str, int]:
        """How far each video may run: where few frames are scored, a little past the last one."""
        last = {}
        for video, scored in self.videos.items():
            frames = sorted(scored)
            step = int(np.diff(frames).max(initial=get_protocol(self.split.protocol).frame_step))
            last[video] = frames[-1] + 2 * (step - 1)
        return last


def _is_telling(folders: list[str]) -> bool:
    """Whether the last folder names a camera or a scene, as opposed to just holding images."""
    return bool(folders) and not split_named(folders[-1]) and not _IMAGE_FOLDER.search(folders[-1])


def _id_key(image_id: object) -> str:
    return re.sub(r"\.0*$", "", str(image_id))  # MATLAB and CSP write ids such as 1.0.
