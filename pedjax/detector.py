"""A model, ready to be called on pictures."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import numpy as np
from ml_collections import ConfigDict

from pedcore.detections import Detections
from pedcore.devices import use_compilation_cache
from pedcore.errors import UserError
from pedcore.folding import Tree
from pedcore.images import as_rgb, read_image
from pedcore.prefetch import map_ahead
from pedjax.methods import method_named

Picture = str | os.PathLike[str] | np.ndarray


class Detector:
    """Finds pedestrians. Get one from `pedjax.load` or `pedjax.create`.

    Attributes:
        config: the model's own config.
        name: what it was loaded from.
        display_score: the least score that a call keeps by default.
    """

    def __init__(self, config: ConfigDict, weights: Tree, name: str) -> None:
        use_compilation_cache()
        self.config, self.name = config, name
        self._find = method_named(config.method).finder(config, weights, name)
        self.display_score = self._find.display_score

    @overload
    def __call__(self, images: Picture, min_score: float | None = None) -> Detections: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self, images: Sequence[Picture], min_score: float | None = None
    ) -> list[Detections]: ...

    def __call__(
        self, images: Picture | Sequence[Picture], min_score: float | None = None
    ) -> Detections | list[Detections]:
        """The people in a picture, or in each of a list of them.

        Args:
            images: a path or an RGB uint8 array [H, W, 3], or a list of them.
            min_score: the least score to keep; by default, the model's display threshold.
                With `-math.inf` every box is kept, as scoring needs.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(map_ahead(_as_array, images), min_score))
        return next(self.stream([_as_array(images)], min_score))

    def stream(
        self, images: Iterable[np.ndarray], min_score: float | None = None
    ) -> Iterator[Detections]:
        """The detections for any number of arrays, in order, holding only a few at a time."""
        least = self.display_score if min_score is None else min_score
        return (found.above(least) for found in self._find(map(as_rgb, images)))


def _as_array(image: object) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if not hasattr(image, "shape"):
        raise UserError(f"an image must be a path or an RGB array, not a {type(image).__name__}")
    return np.asarray(image)
