"""Opens a data set, whatever its format."""

import os
from collections.abc import Collection

from input_pipeline.classes import CLASSES, IGNORE_CLASSES, make_split
from input_pipeline.example import Split
from input_pipeline.files import Source, split_named
from input_pipeline.readers import inria
from input_pipeline.records import Options, Part, Parts
from pedcore.errors import UserError
from pedcore.protocols import get_protocol

PathLike = str | os.PathLike[str]

# The first reader that finds its format at a path wins.
_READERS = {
    "INRIA": inria.find_parts,
}


class UnknownFormatError(UserError):
    """No reader finds its labels at a path."""


class Dataset:
    """The labelled images at a path. Nothing is parsed until a split is asked for.

    Attributes:
        path: as given.
        format: the name of the format found there.
        split_names: of "train", "val" and "test" those that exist, or "all" for undivided data.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        self.format, self._parts = _recognise(self.path)
        self.split_names = [name for name in ("train", "val", "test", "all") if name in self._parts]

    def choose(self, split: str | None) -> str:
        """The split's name here; for None, that of the one that is normally scored."""
        if split is None:
            return next(name for name in ("test", "val", "all", "train") if name in self._parts)
        name = split_named(split) or split.lower()
        if name not in self._parts:
            raise UserError(
                f"{self.path}: there is no split {split!r}; it has {', '.join(self.split_names)}"
            )
        return name

    def read(self, split: str, options: Options) -> Part:
        """A split's labels as they are stored."""
        if options.protocol is not None:
            get_protocol(options.protocol)
        if options.frame_step is not None and options.frame_step < 1:
            raise UserError(f"a frame step of {options.frame_step} takes no frames; use 1 or more")
        part = self._parts[split](options)
        if not part.records:
            raise UserError(f"{self.path}: the split {split!r} has no images; check the labels")
        if options.protocol not in (None, "plain", *part.protocols):
            raise UserError(
                f"{self.path}: the protocol {options.protocol} does not apply to these "
                f"{self.format} labels; use {' or '.join(part.protocols)}"
            )
        return part


def split_names(path: PathLike) -> list[str]:
    """Of "train", "val" and "test", those that the data set has; ["all"] if it is undivided."""
    return Dataset(path).split_names


def open_split(
    path: PathLike | Dataset,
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
        frame_step: every how many frames of a Caltech video to take, if not the official 30.
    """
    dataset = path if isinstance(path, Dataset) else Dataset(path)
    name = dataset.choose(split)
    part = dataset.read(name, Options(protocol, frame_step))
    return make_split(
        part,
        name=name,
        protocol=protocol or part.protocols[0],
        classes=classes,
        ignore_classes=ignore_classes,
        place=dataset.path,
    )


def _recognise(path: str) -> tuple[str, Parts]:
    for open_zips in (False, True):
        source = Source(path, open_zips=open_zips)
        for name, find_parts in _READERS.items():
            if parts := find_parts(source):
                return name, parts
    raise UnknownFormatError(
        f"{path}: found no labels in a known format ({', '.join(_READERS)}); "
        "name a data set's folder, zip or label file"
    )
