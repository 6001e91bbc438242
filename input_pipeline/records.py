"""Labels as a file states them, before classes are chosen: what every reader returns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

from input_pipeline.files import File, Source, path_parts, read_bytes
from pedcore.errors import UserError

Xywh = tuple[float, ...]
NO_BOX = (0.0, 0.0, 0.0, 0.0)

# The key in `Parts` for test images whose labels are kept private.
UNLABELLED = "unlabelled test"

# These three differ in name alone, and ask nothing of the labels but boxes.
EVERY_FRAME_PROTOCOLS = ("inria", "tud-brussels", "eth")
OWN_LABEL_PROTOCOLS = ("plain", *EVERY_FRAME_PROTOCOLS)


class Box(NamedTuple):
    """One labelled object."""

    label: str
    xywh: Xywh
    visible_xywh: Xywh = NO_BOX
    visibility: float = inf
    ignored: bool = False  # marked as crowd, difficult or not to be scored
    occluded: bool = False
    height: float | None = None  # where the file gives it apart from the box


class Record(NamedTuple):
    """One image. The fields that `Example` has too mean the same there."""

    name: str
    read_image: Callable[[], bytes]  # the bytes of an image file
    boxes: Sequence[Box]
    group: str = ""
    frame: int | None = None
    image_id: int | str | None = None
    size: tuple[float, ...] | None = None  # (width, height), where the labels state it


@dataclass(frozen=True)
class Part:
    """One split of a data set.

    Attributes:
        records: its images, in the order in which they are scored.
        protocols: those that can score it, the usual one first.
        categories: the class name of each COCO category id.
        problems: a message for each file that could not be read, and whose images are lacking.
    """

    records: Sequence[Record]
    protocols: Sequence[str]
    categories: Mapping[int, str] = field(default_factory=dict)
    problems: Sequence[str] = ()


@dataclass(frozen=True)
class Options:
    """What a reader may need to know: see `datasets.open_split`."""

    protocol: str | None = None
    frame_step: int | None = None


# A reader's answer: how to read each split it sees, or nothing if the format is not its own.
Parts = dict[str, Callable[[], Part]]


def parts_by_split(
    files: Iterable[File],
    split_of: Callable[[File], str | None],
    read: Callable[[list[File]], Part],
) -> Parts:
    """Sorts files into splits, each to be read by `read`. Files of no split make up "all"."""
    by_split = defaultdict(list)
    for file in files:
        by_split[split_of(file) or "all"].append(file)
    return {split: partial(read, members) for split, members in by_split.items()}


def read_each(
    files: Iterable[File], read: Callable[[File], Iterable[Record]], protocols: Sequence[str]
) -> Part:
    """A part from many label files. It reads on past a bad one, so that a check can list all."""
    records: list[Record] = []
    problems = []
    for file in files:
        try:
            records += read(file)
        except UserError as error:
            problems.append(str(error))
    return Part(records, protocols, problems=problems)


def unlabelled_records(source: Source, *folders: str) -> list[Record]:
    """The images in a folder of frames without people, which is given by its last names."""
    return [
        Record(f"{folders[-1]}/{file.name}", partial(read_bytes, file), [])
        for file in source.media_files
        if tuple(path_parts(file)[-1 - len(folders) : -1]) == folders
    ]


def from_corners(corners: Sequence[float]) -> Xywh:
    x1, y1, x2, y2 = corners
    return x1, y1, x2 - x1, y2 - y1


def visible_share(xywh: Xywh, visible_xywh: Xywh) -> float:
    area = xywh[2] * xywh[3]
    return visible_xywh[2] * visible_xywh[3] / area if area else 0.0
