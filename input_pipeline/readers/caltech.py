"""Caltech Pedestrians, and INRIA, TUD-Brussels and ETH in its form: .vbb labels on .seq videos.

The new annotations of Zhang et al. are bbGt text, one file per frame, on the same videos.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import Any

from input_pipeline.files import File, Source, path_parts, read_start
from input_pipeline.readers.caltech_frames import (
    Frames,
    frame_name,
    parse_name,
    split_of_video,
    video_name,
)
from input_pipeline.readers.matlab import read_variables
from input_pipeline.records import (
    EVERY_FRAME_PROTOCOLS,
    Box,
    Options,
    Part,
    Parts,
    Record,
    Xywh,
    parts_by_split,
    read_each,
    visible_share,
)
from input_pipeline.tables import read_table
from input_pipeline.text import expecting, to_numbers
from pedcore.errors import UserError
from pedcore.protocols import PROTOCOLS

NEW_PROTOCOLS = ("caltech-new", "caltech-new-rounded")
_VBB_PROTOCOLS = ("caltech", *EVERY_FRAME_PROTOCOLS)

# Any other label, such as `person-fa`, is no object at all: a detection on it is false.
_LABELS = ("person", "person?", "people", "ignore")

# The other data sets in this form have no videos but these, and two are known by their length.
_SHARED_VIDEOS = ("set00/V000", "set00/V001", "set01/V000", "set01/V001", "set02/V000")
_BY_LENGTH = {
    ("set00/V000", 614): "inria",
    ("set01/V000", 288): "inria",
    ("set00/V000", 508): "tud-brussels",
}
_BY_FOLDER = {
    "caltech": "caltech",
    "usa": "caltech",
    "inria": "inria",
    "tud": "tud-brussels",
    "tudbrussels": "tud-brussels",
    "eth": "eth",
}


def find_parts(source: Source, options: Options) -> Parts:
    """Where a split has both kinds of label, the new ones are read unless the protocol says no."""
    frames = Frames(source)
    texts = _find_bbgt(source)
    new = parts_by_split(texts, split_of_video, partial(_read_bbgt_part, frames, options))
    videos = sorted(source.with_suffix(".vbb"), key=video_name)
    if not videos or (new and options.protocol in NEW_PROTOCOLS):
        return new

    protocol = _identify(videos, options.protocol, source)
    split_of = {"caltech": split_of_video, "inria": _split_of_inria_video}.get(protocol)
    if protocol == "inria":  # Its test leaves out the video of frames without people.
        videos = [file for file in videos if video_name(file) != "set01/V001"]
    read = partial(_read_vbb_part, frames, protocol, options.frame_step)
    original = parts_by_split(videos, split_of or (lambda _: "test"), read)
    return original if options.protocol in _VBB_PROTOCOLS else original | new


def _identify(videos: list[File], asked: str | None, source: Source) -> str:
    """Whose .vbb files these are: that decides which frames count, and whether a border does."""
    if any(parse_name(file) and video_name(file) not in _SHARED_VIDEOS for file in videos):
        return "caltech"
    tables = {video_name(file): _read_vbb(file) for file in videos}
    for video, (objects, _) in tables.items():
        if (video, len(objects)) in _BY_LENGTH:
            return _BY_LENGTH[video, len(objects)]
    if asked in _VBB_PROTOCOLS:
        return str(asked)
    folder = "".join(path_parts(videos[0])[-4:-3])  # FOLDER/annotations/set00/V000.vbb
    for word in re.findall("[a-z]+", folder):
        if word in _BY_FOLDER:
            return _BY_FOLDER[word]
    raise UserError(
        f"{source.path}: these .vbb files could be of several data sets; say which with "
        f"--protocol (or --config.data.protocol): {', '.join(_VBB_PROTOCOLS)}"
    )


def _split_of_inria_video(file: File) -> str:
    return "train" if video_name(file).startswith("set00") else "test"


def _read_vbb_part(frames: Frames, protocol: str, step: int | None, files: list[File]) -> Part:
    _refuse_repeats(files)
    official = PROTOCOLS[protocol].frame_step
    if not step or protocol != "caltech" or split_of_video(files[0]) != "train":
        step = official

    def read_video(file: File) -> Iterator[Record]:
        objects, labels = _read_vbb(file)
        for frame in range(step - 1, len(objects), step):
            if (frame + 1) % official and frames.was_left_out(video_name(file), frame):
                continue
            place = f"{file}, frame {frame}"
            with expecting("a .vbb annotation", place):
                boxes = [_vbb_box(entry, labels, place) for entry in objects[frame].ravel()]
            record = _record(frames, video_name(file), frame, boxes)
            # INRIA's "videos" are piles of unrelated photographs.
            yield record._replace(group="", frame=None) if protocol == "inria" else record

    alike = [] if protocol == "caltech" else [p for p in EVERY_FRAME_PROTOCOLS if p != protocol]
    return read_each(files, read_video, [protocol, *alike])


def _read_vbb(file: File) -> tuple[Any, list[str]]:
    """The objects of each frame, and the label of each track."""
    with expecting("a .vbb annotation", file):
        table = read_variables(file)["A"][0, 0]
        labels = ["".join(label.ravel()) for label in table["objLbl"].ravel()]
        return table["objLists"].ravel()[: int(table["nFrame"].item())], labels


def _vbb_box(entry: Any, labels: list[str], place: str) -> Box:
    xywh, visible = (to_numbers(entry[key].ravel().tolist(), 4, place) for key in ("pos", "posv"))
    return _box(labels[int(entry["id"].item()) - 1], xywh, visible, bool(entry["occl"].any()))


def _find_bbgt(source: Source) -> list[File]:
    files = [file for file in source.with_suffix(".txt") if parse_name(file.name)]
    # Caltech converted to YOLO has the same file names, but its lines open with a number.
    start = next((text for file in files if (text := read_start(file).split())), [b"0"])
    return [] if start[0].isdigit() else sorted(files, key=lambda file: file.name.lower())


def _read_bbgt_part(frames: Frames, options: Options, files: list[File]) -> Part:
    _refuse_repeats(files)
    step = options.frame_step if split_of_video(files[0]) == "train" else None

    def read_frame(file: File) -> list[Record]:
        video, frame = parse_name(file) or ("", None)
        if frame is None or (frame + 1) % (step or 1):
            return []
        return [_record(frames, video, frame, _read_bbgt(file))]

    return read_each(files, read_frame, NEW_PROTOCOLS)


def _read_bbgt(file: File) -> list[Box]:
    table = read_table(file)
    count = table.require_columns((12, 11, 10), "label x y w h occ vx vy vw vh ign angle")
    numbers = table.numbers(range(1, count)).tolist()
    return [
        _box(row[0], tuple(values[:4]), tuple(values[5:9]), bool(values[4]), any(values[9:10]))
        for row, values in zip(table.rows, numbers, strict=True)
    ]


def _box(label: str, xywh: Xywh, visible: Xywh, occluded: bool, ignored: bool = False) -> Box:
    visibility = visible_share(xywh, visible) if any(visible) else inf
    return Box(label.strip().lower(), xywh, visible, visibility, ignored, occluded)


def _record(frames: Frames, video: str, frame: int, boxes: Sequence[Box]) -> Record:
    kept = [box for box in boxes if box.label in _LABELS]
    return Record(frame_name(video, frame), partial(frames.read, video, frame), kept, video, frame)


def _refuse_repeats(files: list[File]) -> None:
    seen: dict[object, File] = {}
    for file in files:
        first = seen.setdefault(parse_name(file) or file.stem, file)
        if first is not file:
            raise UserError(f"{first} and {file} label the same frames; keep one of the two sets")
