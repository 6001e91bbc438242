"""What stage 1 learns: depth-2 trees over features that are sparse sums of a window's cells."""

from typing import NamedTuple

import numpy as np

from pedcore.boxes import Array
from pedcore.errors import UserError
from pedcore.folding import Tree
from pedcore.model_file import check_arrays
from sdff_jax import window


class Features(NamedTuple):
    """Each feature is sum(weights * window[cells]) over the last axis, its taps."""

    cells: Array  # [..., taps], indices into a flattened `window.SHAPE`
    weights: Array  # [..., taps], zero where a feature needs fewer taps

    def evaluate(self, windows: Array) -> Array:
        """The features of flattened windows: [N, cells] gives [N, ...]."""
        return (windows[..., self.cells] * self.weights).sum(axis=-1)


class Forest(NamedTuple):
    """A tree's nodes are its root, left child and right child; below a threshold is left."""

    cells: Array  # [trees, 3, taps], as in `Features`
    weights: Array  # [trees, 3, taps]
    thresholds: Array  # [trees, 3]
    leaves: Array  # [trees, 4], from left to right


def checked_forest(arrays: Tree, source: str) -> Forest:
    """The forest that stored arrays hold, or a `UserError` if they are not one."""
    trees, _, taps = (*np.shape(arrays.get("cells", 0)), 1, 1, 1)[:3]
    shapes = Forest((trees, 3, taps), (trees, 3, taps), (trees, 3), (trees, 4))._asdict()
    check_arrays(arrays, {name: np.empty(shape) for name, shape in shapes.items()}, source)
    if not np.isin(arrays["cells"], np.arange(np.prod(window.SHAPE))).all():
        raise UserError(f"{source} are damaged: a tree reads a cell outside the window")
    return Forest(**arrays)._replace(cells=arrays["cells"].astype(np.int32))
