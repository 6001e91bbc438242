"""Which padded sizes to compile the network for.

The canvas around an image is masked out of every layer, so the choice changes no detection, only
the time: a snug canvas runs fastest, and each new one costs seconds of compilation.
"""

from collections.abc import Sequence

from capnet_jax.network import SIZE_MULTIPLE

Size = tuple[int, int]

LOOKAHEAD = 16  # So many images of one size in a row are taken for a video.

_SNUG_ALLOWANCE = 4
_SHARED_MULTIPLE = 320


def round_up(size: Size, multiple: int = SIZE_MULTIPLE) -> Size:
    height, width = (side + -side % multiple for side in size)
    return height, width


class Canvases:
    """Gives snug canvases to videos and the first few lone sizes; all else shares coarse ones."""

    def __init__(self) -> None:
        self._snug: set[Size] = set()

    def choose(self, sizes: Sequence[Size]) -> list[Size]:
        """The canvas for each of the next images, at most `LOOKAHEAD` of them."""
        snug = [round_up(size) for size in sizes]
        if len(set(snug)) == 1 and (len(self._snug) < _SNUG_ALLOWANCE or len(snug) == LOOKAHEAD):
            self._snug.add(snug[0])
        return [size if size in self._snug else round_up(size, _SHARED_MULTIPLE) for size in snug]
