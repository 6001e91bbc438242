"""The files at a path, be it a folder, a zip or one file, and how to read them."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, cast

from pedcore.errors import UserError
from pedcore.images import IMAGE_SUFFIXES

File = Path | zipfile.Path

MAX_FILES = 3_000_000
MAX_FILE_BYTES = 2 << 30

_MEDIA_SUFFIXES = (*sorted(IMAGE_SUFFIXES), ".seq")
_SPLIT = r"(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)"
_SPLIT_WORD = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])")
_KIND = r"(?:images?|imgs?|labels?|annotations?|set)"
_SPLIT_FOLDER = re.compile(rf"(?:{_KIND}[-_ ])?{_SPLIT}(?:[-_ ]{_KIND}|[-_]?\d+)?")
# Labels in a folder with such a name have their images one level up.
_LABEL_FOLDER = re.compile(r"anno.*|labels?|gt|gtbbox.*|set\d\d|train|val|test", re.IGNORECASE)


class Source:
    """What a user's path holds.

    Attributes:
        path: as the user gave it, for messages.
        files: every file in it, sorted by path.
    """

    def __init__(self, path: str | os.PathLike[str], *, open_zips: bool = False) -> None:
        """With `open_zips`, the zips that lie directly in a folder count as folders."""
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise UserError(f"{path}: no such file or folder; check the path")
        self._root = Path(os.path.normpath(self.path.absolute()))
        self.files = list_files(self._root)
        if open_zips:
            zips = [file for file in self.with_suffix(".zip") if file.parent == self._root]
            self.files += [member for file in zips for member in list_files(Path(str(file)))]
            del self._by_suffix

    def with_neighbours(self) -> "Source":
        """For one file, the folder that it is in."""
        return Source(self._root.parent) if self.is_one_file else self

    @property
    def is_one_file(self) -> bool:
        return self.files == [self._root]

    def with_suffix(self, *suffixes: str) -> list[File]:
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, [])]

    def parts(self, file: File) -> tuple[str, ...]:
        """The names from the user's path, which is the first, down to the file."""
        return PurePosixPath(posix(file)).parts[len(self._root.parts) - 1 :]

    def relative(self, file: File) -> str:
        return "/".join(self.parts(file)[1:]) or file.name

    def split_of(self, file: File) -> str | None:
        """The split after which one of a file's folders is named, as `train` or `val2017` are."""
        folders = [name for name in self.parts(file)[:-1] if _SPLIT_FOLDER.fullmatch(name.lower())]
        return split_named(folders[-1]) if folders else None

    @cached_property
    def with_media(self) -> "Source":
        """This or, if it holds labels alone, the folder around it where their images would be."""
        folder = self._root if self._root.is_dir() else self._root.parent
        while _LABEL_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        return (
            self if self.with_suffix(*_MEDIA_SUFFIXES) or folder == self._root else Source(folder)
        )

    @property
    def media_files(self) -> list[File]:
        """The images and videos that belong with the labels here."""
        return self.with_media.with_suffix(*_MEDIA_SUFFIXES)

    @cached_property
    def _by_suffix(self) -> dict[str, list[File]]:
        files = defaultdict(list)
        for file in self.files:
            files["." + file.name.rpartition(".")[2].lower()].append(file)
        return files


def list_files(path: Path) -> list[File]:
    """The files of a folder or a zip, without hidden ones; any other file stands for itself."""
    if path.is_dir():
        return list(walk(path))
    if path.suffix.lower() != ".zip":
        return [path]
    try:
        archive = zipfile.Path(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path}: not a zip, or a cut-off one; download it again") from None
    names = sorted(name for name in archive.root.namelist() if not name.endswith("/"))
    return [archive / name for name in names if not any(map(_is_clutter, name.split("/")))]


def walk(root: Path) -> Iterator[Path]:
    """The files below a folder, in order, through links and without hidden ones."""
    count = 0
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        subfolders[:] = [
            name for name in sorted(subfolders) if not _is_clutter(name) and not _loops(here / name)
        ]
        count += len(names)
        if count > MAX_FILES:
            raise UserError(
                f"{root}: more than {MAX_FILES:,} files; name the data set's own folder"
            )
        yield from (here / name for name in sorted(names) if not _is_clutter(name))


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.parents))


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name == "__MACOSX"


def parent(file: File) -> File:
    return cast(File, file.parent)  # The stubs of `zipfile` promise less.


def posix(file: File) -> str:
    return str(file).replace(os.sep, "/")


def path_parts(path: File | str) -> list[str]:
    """The names along a path of any platform, in lower case."""
    parts = str(path).lower().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def media_stem(name: str) -> str:
    """A file name in lower case, less the suffix of an image or a video."""
    stem, dot, suffix = name.lower().rpartition(".")
    return stem if dot + suffix in _MEDIA_SUFFIXES else name.lower()


def split_named(name: str) -> str | None:
    """Which of "train", "val" and "test" a name such as `instances_val2017` holds, if any."""
    words = _SPLIT_WORD.findall(name.lower())
    if len(words) != 1:
        return None
    return next(split for split in ("train", "val", "test") if words[0].startswith(split))


@contextmanager
def open_binary(file: File) -> Iterator[IO[bytes]]:
    try:
        with file.open("rb") as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{file}: cannot unpack it ({error}); download the zip again") from None
    except OSError as error:
        raise UserError(f"{file}: cannot read it: {error.strerror or error}") from None


def read_bytes(file: File) -> bytes:
    with open_binary(file) as stream:
        if file_size(file) > MAX_FILE_BYTES:
            raise UserError(f"{file}: larger than {MAX_FILE_BYTES >> 30} GiB; split it up")
        return stream.read()


def file_size(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size


def read_start(file: File, count: int = 4096) -> bytes:
    with open_binary(file) as stream:
        return stream.read(count)
