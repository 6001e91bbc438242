"""How Caltech names its videos and frames, and where their pixels are."""

import re
from functools import cached_property

from input_pipeline.files import File, Source, posix, read_bytes
from input_pipeline.seq import SeqVideo
from pedcore.errors import UserError

_NAME = re.compile(r"(set\d\d)[_/\\](V\d{3})(?:[_/\\]I(\d{5}))?(?:\.\w+){0,2}$", re.IGNORECASE)
_LAST_TRAINING_SET = 5


def parse_name(path: File | str) -> tuple[str, int | None] | None:
    """("set06/V000", 29) for `set06_V000_I00029.jpg` and the like; no frame for a whole video."""
    match = _NAME.search(str(path))
    if not match:
        return None
    return f"{match[1].lower()}/{match[2].upper()}", int(match[3]) if match[3] else None


def video_name(file: File) -> str:
    parsed = parse_name(file)
    return parsed[0] if parsed else file.stem


def frame_name(video: str, frame: int) -> str:
    return f"{video.replace('/', '_')}_I{frame:05d}"


def split_of_video(file: File) -> str | None:
    parsed = parse_name(file)
    if not parsed:
        return None
    return "train" if int(parsed[0][3:5]) <= _LAST_TRAINING_SET else "test"


class Frames:
    """The frames near a set of labels, in .seq videos or extracted as image files."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def read(self, video: str, frame: int) -> bytes:
        if video in self._videos:
            return self._videos[video].read_encoded(frame)
        if (video, frame) in self._images:
            return read_bytes(self._images[video, frame])
        raise UserError(
            f"{self._source.path}: the image is missing: found neither {video}.seq nor "
            f"{frame_name(video, frame)}.jpg; unpack the videos beside the annotations"
        )

    def was_left_out(self, video: str, frame: int) -> bool:
        """Whether a frame is in no file. Extraction often keeps one frame in 30."""
        return (
            video not in self._videos and (video, frame) not in self._images and bool(self._images)
        )

    @cached_property
    def _videos(self) -> dict[str, SeqVideo]:
        files = [file for file in self._source.media_files if posix(file).lower().endswith(".seq")]
        return {video_name(file): SeqVideo(file) for file in files}

    @cached_property
    def _images(self) -> dict[tuple[str, int | None], File]:
        return {key: file for file in self._source.media_files if (key := parse_name(file))}
