"""Opens a data set, whatever its format."""

import os
from collections.abc import Collection, Sequence

from input_pipeline.classes import CLASSES, IGNORE_CLASSES, make_examples
from input_pipeline.example import Split
from input_pipeline.files import Source, split_named
from input_pipeline.readers import (
    caltech,
    citypersons,
    coco,
    idl,
    inria,
    mot,
    tfds_build,
    voc,
    yolo,
)
from input_pipeline.records import UNLABELLED, Options, Part, Parts
from pedcore.errors import UserError
from pedcore.protocols import get_protocol

PathLike = str | os.PathLike[str]

_SPLITS: Sequence[str] = ("train", "val", "test", "all")

# The first reader that finds its format at a path wins.
_READERS = {
    "TFDS": tfds_build.find_parts,
    "CityPersons": citypersons.find_parts,
    "Caltech": caltech.find_parts,
    "INRIA": inria.find_parts,
    "IDL": idl.find_parts,
    "MOT": mot.find_parts,
    "COCO": coco.find_parts,
    "Pascal VOC": voc.find_parts,
    "YOLO": yolo.find_parts,
}


class Dataset:
    """The labelled images at a path. `open_split` explains the arguments.

    Attributes:
        path: as given.
        format: the name of the format found there.
        split_names: of "train", "val" and "test" those that exist, or "all" for undivided data.
    """

    def __init__(
        self, path: PathLike, *, protocol: str | None = None, frame_step: int | None = None
    ) -> None:
        if protocol is not None:
            get_protocol(protocol)
        if frame_step is not None and frame_step < 1:
            raise UserError(f"a frame step of {frame_step} takes no frames; use 1 or more")
        self.path, self._protocol = os.fspath(path), protocol
        self.format, self._parts = _recognise(self.path, Options(protocol, frame_step))
        self.split_names = [name for name in _SPLITS if name in self._parts]

    def choose(self, split: str | None) -> str:
        """The split's name here; for None, that of the one that is normally scored."""
        if split is None:
            return next(name for name in ("test", "val", "all", "train") if name in self._parts)
        name = split_named(split) or split.lower()
        if name in self._parts:
            return name
        if name == "test" and UNLABELLED in self._parts:
            return UNLABELLED
        raise UserError(
            f"{self.path}: there is no split {split!r}; it has {', '.join(self.split_names)}"
        )

    def read(self, name: str) -> Part:
        """A split's labels as they are stored, with any problems listed instead of raised."""
        part = self._parts[name]()
        if not part.records and not part.problems:
            raise UserError(f"{self.path}: the split {name!r} has no images; choose another")
        if self._protocol not in (None, "plain", *part.protocols):
            raise UserError(
                f"{self.path}: the protocol {self._protocol} does not apply to these "
                f"{self.format} labels; use {' or '.join(part.protocols)}"
            )
        return part

    def read_whole(self, name: str) -> Part:
        """`read`, for uses that must not go on with some files left out."""
        part = self.read(name)
        if part.problems:
            others = len(part.problems) - 1
            more = f"\n{others} more like it: `pedjax data check` lists them" if others else ""
            raise UserError(part.problems[0] + more)
        return part

    def examples(
        self, name: str, part: Part, classes: Collection[str], ignore_classes: Collection[str]
    ) -> Split:
        examples, category_ids = make_examples(part, classes, ignore_classes, self.path)
        return Split(name, examples, self._protocol or part.protocols[0], category_ids)


def split_names(path: PathLike, *, protocol: str | None = None) -> list[str]:
    """Of "train", "val" and "test", those that the data set has; ["all"] if it is undivided."""
    return Dataset(path, protocol=protocol).split_names


def open_split(
    path: PathLike,
    split: str | None = None,
    *,
    classes: Collection[str] = CLASSES,
    ignore_classes: Collection[str] = IGNORE_CLASSES,
    protocol: str | None = None,
    frame_step: int | None = None,
) -> Split:
    """Reads the labels of one split. Images are decoded only when an example is asked for its own.

    Args:
        path: a folder, a zip, a label file or a TFDS build.
        split: "train", "val" or "test", in any letter case. None is the one that is normally
            scored: test, else val, else all there is.
        classes: the names of the classes that are pedestrians, in any letter case.
        ignore_classes: those whose boxes are ignore regions.
        protocol: how the split is to be scored, if not in the way usual for its labels.
        frame_step: every how many frames of Caltech's training videos to take, if not 30.
    """
    dataset = Dataset(path, protocol=protocol, frame_step=frame_step)
    name = dataset.choose(split)
    return dataset.examples(name, dataset.read_whole(name), classes, ignore_classes)


def _recognise(path: str, options: Options) -> tuple[str, Parts]:
    if "://" in path:
        return "TFDS", tfds_build.open_build(path, options)
    for open_zips in (False, True):
        source = Source(path, open_zips=open_zips)
        for name, find_parts in _READERS.items():
            if parts := find_parts(source, options):
                return name, parts
    raise UserError(
        f"{path}: found no labels in a known format ({', '.join(_READERS)}); "
        "name a data set's folder, zip or label file"
    )
