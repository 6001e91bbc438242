"""The files at a path, be it a folder, a zip or one file, and the images among and near them."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from pedcore.errors import UserError
from pedcore.images import IMAGE_SUFFIXES

File = Path | zipfile.Path

MAX_FILES = 3_000_000
MAX_FILE_BYTES = 2 << 30

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?![a-z])")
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

    @property
    def is_one_file(self) -> bool:
        return self.files == [self._root]

    def with_suffix(self, *suffixes: str) -> list[File]:
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, [])]

    def parts(self, file: File) -> tuple[str, ...]:
        """The names from the user's path, which is the first, down to the file."""
        return PurePosixPath(posix(file)).parts[len(self._root.parts) - 1 :]

    def split_of(self, file: File) -> str | None:
        """The split that a file's name or its folders speak of; the innermost decides."""
        return next(filter(None, map(split_named, reversed(self.parts(file)))), None)

    def find(self, name: str, near: File) -> File | None:
        """The image or video that the label file `near` calls `name`, whatever its suffix."""
        wanted = PurePosixPath(name.replace("\\", "/"))
        stem, folder = media_stem(wanted.name), wanted.parent.name.lower()
        by_folder, by_stem, folders = self._media
        # A folder that does not exist here was the labeller's own, and says nothing.
        found = by_folder.get((folder, stem), []) if folder in folders else by_stem.get(stem, [])
        split = self.split_of(near)
        around = set(PurePosixPath(posix(near)).parts) | set(wanted.parts)

        def fit(file: File) -> tuple[bool, int]:
            parts = PurePosixPath(posix(file)).parts
            return file.name == wanted.name, len(around.intersection(parts[:-1]))

        if len(found) > 1 and split:  # Splits often number their images alike.
            found = [file for file in found if self.split_of(file) in (split, None)] or found
        found = sorted(found, key=fit, reverse=True)
        if len(found) > 1 and fit(found[0]) == fit(found[1]):
            raise UserError(f"{near}: {name} could be {found[0]} or {found[1]}; remove one")
        return found[0] if found else None

    @cached_property
    def media_files(self) -> list[File]:
        """The images and videos in the path or, if it holds labels alone, around it."""
        suffixes = (*sorted(IMAGE_SUFFIXES), ".seq")
        if inside := self.with_suffix(*suffixes):
            return inside
        folder = self._root if self._root.is_dir() else self._root.parent
        while _LABEL_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        return [] if folder == self._root else Source(folder).with_suffix(*suffixes)

    @cached_property
    def _by_suffix(self) -> dict[str, list[File]]:
        files = defaultdict(list)
        for file in self.files:
            files["." + file.name.rpartition(".")[2].lower()].append(file)
        return files

    @cached_property
    def _media(self) -> tuple[dict[tuple[str, str], list[File]], dict[str, list[File]], set[str]]:
        by_folder, by_stem = defaultdict(list), defaultdict(list)
        for file in self.media_files:
            by_folder[file.parent.name.lower(), media_stem(file.name)].append(file)
            by_stem[media_stem(file.name)].append(file)
        return by_folder, by_stem, {folder for folder, _ in by_folder}


def list_files(path: Path) -> list[File]:
    """The files of a folder or a zip, without hidden ones; any other file stands for itself."""
    if path.is_dir():
        return list(_walk(path))
    if path.suffix.lower() != ".zip":
        return [path]
    try:
        archive = zipfile.Path(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path}: not a zip, or a cut-off one; download it again") from None
    names = sorted(name for name in archive.root.namelist() if not name.endswith("/"))
    return [archive / name for name in names if not any(map(_is_clutter, name.split("/")))]


def _walk(root: Path) -> Iterator[Path]:
    count, seen = 0, set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        parent = Path(folder)
        seen.add(parent.resolve())
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not _is_clutter(name) and (parent / name).resolve() not in seen
        ]
        count += len(names)
        if count > MAX_FILES:
            raise UserError(
                f"{root}: more than {MAX_FILES:,} files; name the data set's own folder"
            )
        yield from (parent / name for name in sorted(names) if not _is_clutter(name))


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name == "__MACOSX"


def posix(file: File) -> str:
    return str(file).replace(os.sep, "/")


def media_stem(name: str) -> str:
    """A file name in lower case, less the suffix of an image or a video."""
    stem, dot, suffix = name.lower().rpartition(".")
    return stem if dot + suffix in IMAGE_SUFFIXES or dot + suffix == ".seq" else name.lower()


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
        is_packed = isinstance(file, zipfile.Path)
        size = file.root.getinfo(file.at).file_size if is_packed else file.stat().st_size  # type: ignore[union-attr]
        if size > MAX_FILE_BYTES:
            raise UserError(f"{file}: larger than {MAX_FILE_BYTES >> 30} GiB; split it up")
        return stream.read()


def read_start(file: File, count: int = 4096) -> bytes:
    with open_binary(file) as stream:
        return stream.read(count)
