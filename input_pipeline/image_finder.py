"""Finds the image that a label file names, wherever the data set keeps it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile

from input_pipeline.files import File, Source, media_stem, path_parts, read_bytes, split_named
from pedcore.errors import UserError


@dataclass(frozen=True)
class NamedImage:
    """An image that a label file names, and that may turn out to be missing. Call it to read it."""

    find: Callable[[], File]

    def __call__(self) -> bytes:
        return read_bytes(self.find())


class ImageFinder:
    """Looks by name, in any suffix and letter case. Scoring needs no image, so it starts late."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def reader(self, labels: File, *names: str) -> NamedImage:
        return NamedImage(partial(self.find, labels, *names))

    def find(self, labels: File, *names: str) -> File:
        """The image of the first of `names` that has one."""
        for name in names:
            ranked = sorted(self._candidates(labels, name), key=lambda pair: pair[0], reverse=True)
            if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
                raise UserError(
                    f"{labels}: {name} could be {ranked[0][1]} or {ranked[1][1]}; rename one"
                )
            if ranked:
                return ranked[0][1]
        folder = self._source.with_media.path
        raise UserError(f"{labels}: its image {names[0]} is missing; put it under {folder}")

    def _candidates(self, labels: File, name: str) -> list[tuple[tuple[bool, int], File]]:
        """The files that may be meant, each after how well it fits.

        Videos and splits often number their images alike, and a missing image must not be replaced
        by its namesake: so the folders in `name`, the labels' folder and their split must agree.
        """
        *folders, base = path_parts(name)
        # A folder that does not exist here was the labeller's own, and says nothing.
        folders = list(takewhile(self._folder_names.__contains__, reversed(folders)))
        home, split_of = self._home(labels), self._source.with_media.split_of
        split = split_named("/".join(folders)) or split_of(labels) or split_named(labels.name)
        found = []
        for file in self._by_name.get((folders[0] if folders else "", media_stem(base)), []):
            *parents, own_name = path_parts(file)
            in_split = split not in self._splits or split_of(file) in (split, None)
            if in_split and tuple(parents[: len(home)]) == home and set(folders) <= set(parents):
                shared = len(set(parents).intersection(path_parts(labels)))
                found.append(((own_name == base, shared), file))
        return found

    def _home(self, labels: File) -> tuple[str, ...]:
        """The nearest folder above a label file that has images below it."""
        folder = tuple(path_parts(labels)[:-1])
        # Pictures among the annotations are masks.
        while folder and (folder not in self._folders or folder[-1].startswith("annotation")):
            folder = folder[:-1]
        return folder

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[File]]:
        """The images by (folder or "", stem)."""
        by_name = defaultdict(list)
        for file in self._source.media_files:
            *folders, name = path_parts(file)
            for folder in {"", *folders[-1:]}:
                by_name[folder, media_stem(name)].append(file)
        return by_name

    @cached_property
    def _folders(self) -> set[tuple[str, ...]]:
        """Every folder that has images below it."""
        deepest = {tuple(path_parts(file)[:-1]) for file in self._source.media_files}
        return {folder[: depth + 1] for folder in deepest for depth in range(len(folder))}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folder[-1] for folder in self._folders}

    @cached_property
    def _splits(self) -> set[str]:
        """The splits that have a folder of images."""
        one_each = {tuple(path_parts(file)[:-1]): file for file in self._source.media_files}
        return set(filter(None, map(self._source.with_media.split_of, one_each.values())))
