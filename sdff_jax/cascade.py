"""The soft cascade: a window is dropped as soon as the sum of its trees so far is -1 or less.

Neighbouring windows tend to live and die together, and their cells are adjacent in memory, so the
unit of work is a run of windows in a row: one tap of a whole run is one vector load. After each
block of trees only the runs that hold a live window go on.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as barrier

from pedcore.staged_jit import staged_jit
from sdff_jax import window
from sdff_jax.channels import NUM_CHANNELS
from sdff_jax.forest import Forest
from sdff_jax.pyramid import STRIP_WIDTH

REJECTION = -1.0
RUN = 8  # windows
# Sums of multiples of this are exact in float32, so the order of addition cannot change a result.
LEAF_STEP = 2.0**-12


class _Phase(NamedTuple):
    until_tree: int | None
    trees_per_block: int
    runs_per_chunk: int


# Early on there are many runs and most die soon; later a few go through most of the trees.
_PHASES = (_Phase(64, 8, 64), _Phase(None, 64, 8))


class _Runs(NamedTuple):
    """The live runs of a sheet: the first `size` of `indices`."""

    indices: jax.Array
    size: jax.Array


def calibrated(forest: Forest, calibration: float) -> Forest:
    """Adds `calibration` to every leaf: the higher, the more windows survive."""
    leaves = np.round((np.asarray(forest.leaves) + calibration) / LEAF_STEP) * LEAF_STEP
    return forest._replace(leaves=leaves.astype(np.float32))


def prepare(forest: Forest) -> tuple[Forest, ...]:
    """The trees of each phase as [blocks, trees, ...], with cells as offsets on a sheet."""
    channel, row, column = np.unravel_index(np.asarray(forest.cells), window.SHAPE)
    forest = forest._replace(cells=(row * NUM_CHANNELS + channel) * STRIP_WIDTH + column)
    phases, first = [], 0
    for last, size, _ in _PHASES:
        phases.append(Forest(*(_in_blocks(np.asarray(part[first:last]), size) for part in forest)))
        first = last or 0
    return jax.device_put(tuple(phases))


def _in_blocks(trees: np.ndarray, size: int) -> np.ndarray:
    """Fills the last block with trees whose leaves are zero."""
    padded = np.pad(trees, [(0, -len(trees) % size)] + [(0, 0)] * (trees.ndim - 1))
    return padded.reshape(-1, size, *trees.shape[1:])


@staged_jit
def run_cascade(phases: tuple[Forest, ...], cells: jax.Array, is_window: jax.Array) -> jax.Array:
    """The score of each window of a sheet, or -inf if it is rejected; shaped like `is_window`."""
    rows, columns = jnp.indices(is_window.shape)[:, :, ::RUN].reshape(2, -1)
    starts = rows * NUM_CHANNELS * STRIP_WIDTH + columns
    scores = jnp.where(is_window, 0.0, -jnp.inf).reshape(-1, RUN)
    live = _keep(jnp.arange(len(scores)), is_window.reshape(-1, RUN).any(axis=1))
    for blocks, phase in zip(phases, _PHASES, strict=True):
        if len(blocks.leaves):
            step = functools.partial(_apply_block, cells.ravel(), starts, phase.runs_per_chunk)
            (scores, live), _ = jax.lax.scan(step, (scores, live), blocks)
    return scores.reshape(is_window.shape)


def _keep(indices: jax.Array, wanted: jax.Array) -> _Runs:
    return _Runs(indices[jnp.nonzero(wanted, size=len(indices))[0]], wanted.sum())


def _apply_block(
    cells: jax.Array, starts: jax.Array, chunk: int, state: tuple[jax.Array, _Runs], trees: Forest
) -> tuple[tuple[jax.Array, _Runs], None]:
    """Takes the live runs through one block of trees, in as many chunks as there are."""
    scores, live = state
    count = live.size
    assert len(scores) % chunk == 0, "the last chunk would overlap the one before it"

    def apply_chunk(number: int, state: tuple[jax.Array, _Runs]) -> tuple[jax.Array, _Runs]:
        scores, live = state
        real = number * chunk + jnp.arange(chunk) < count
        runs = jax.lax.dynamic_slice_in_dim(live.indices, number * chunk, chunk)
        sums = _add_in_order(scores[runs], _tree_outputs(cells, starts[runs], trees))
        scores = scores.at[jnp.where(real, runs, len(scores))].set(sums, mode="drop")
        # The survivors move up the same list, never past the chunk that has just been read.
        kept = _keep(runs, real & (sums.max(axis=1) > REJECTION))
        indices = jax.lax.dynamic_update_slice_in_dim(live.indices, kept.indices, live.size, 0)
        return scores, _Runs(indices, live.size + kept.size)

    state = scores, live._replace(size=jnp.zeros_like(count))
    return jax.lax.fori_loop(0, -(-count // chunk), apply_chunk, state), None


def _tree_outputs(cells: jax.Array, starts: jax.Array, trees: Forest) -> jax.Array:
    """[trees, runs, RUN] leaf values."""

    def read(start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(cells, start, RUN, allow_negative_indices=False)

    offsets = barrier(trees.cells[..., None] + starts)
    taps = barrier(jax.vmap(read)(offsets.ravel())).reshape(*offsets.shape, RUN)

    def goes_left(node: int) -> jax.Array:
        feature = sum(
            trees.weights[:, node, tap, None, None] * taps[:, node, tap]
            for tap in range(taps.shape[2])
        )
        return feature < trees.thresholds[:, node, None, None]

    leaves = trees.leaves.T[:, :, None, None]
    left = jnp.where(goes_left(1), leaves[0], leaves[1])
    right = jnp.where(goes_left(2), leaves[2], leaves[3])
    return barrier(jnp.where(goes_left(0), left, right))


def _add_in_order(scores: jax.Array, outputs: jax.Array) -> jax.Array:
    lowest = scores
    for output in outputs:
        scores = scores + output
        lowest = jnp.minimum(lowest, scores)
    return barrier(jnp.where(lowest > REJECTION, scores, -jnp.inf))
