"""Depth-2 decision trees, fitted to a table of features quantised to 256 bins."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pedcore.staged_jit import staged_jit
from sdff_jax.forest import Features

BINS = 256
_MIN_CLASS_SHARE = 0.001  # a purer node is not split
_MIN_NODE_WEIGHT = 0.01  # nor is a lighter one


class Table(NamedTuple):
    """Every feature of a pool on every sample; a value is about `lowest + step * bin`."""

    bins: jax.Array  # [features, samples] uint8
    lowest: jax.Array  # [features]
    step: jax.Array  # [features]


class Tree(NamedTuple):
    """Nodes and leaves are ordered as in `Forest`. A node that is not split sends all left."""

    features: jax.Array  # [3], rows of the table
    last_left_bins: jax.Array  # [3]
    leaf_weights: jax.Array  # [4, 2], of the background and the people that reach each leaf
    leaf_of_sample: jax.Array  # [samples]

    def fill_unsplit(self, leaves: jax.Array) -> jax.Array:
        """Makes the [4] values under a node that was not split all equal to its leftmost."""
        unsplit = self.last_left_bins == BINS - 1
        leaves = jnp.where(unsplit[1:].repeat(2), leaves[::2].repeat(2), leaves)
        return jnp.where(unsplit[0], leaves[0], leaves)


@staged_jit
def quantise(pool: Features, cells: jax.Array) -> Table:
    """Evaluates the pool on windows given as [cells, samples], one feature at a time."""

    def row(feature: Features) -> Table:
        values = sum(weight * cells[cell] for cell, weight in zip(*feature, strict=True))
        values = jax.lax.optimization_barrier(values)
        lowest = values.min() - 0.01
        step = (values.max() + 0.01 - lowest) / (BINS - 1)
        return Table(jnp.round((values - lowest) / step).astype(jnp.uint8), lowest, step)

    return jax.lax.map(row, pool)


def fit_tree(
    bins: jax.Array, is_person: jax.Array, weights: jax.Array, candidates: jax.Array
) -> Tree:
    """Grows the tree greedily, taking at each node the split of least weighted error.

    Args:
        bins: [features, samples] uint8.
        is_person: [samples].
        weights: [samples], summing to 1.
        candidates: [3, K], the features that each node may split on.
    """
    labels = is_person.astype(jnp.int32)
    root, root_bin = _best_splits(bins, jnp.zeros_like(labels), labels, weights, candidates[:1])
    side = (bins[root[0]] > root_bin[0]).astype(jnp.int32)
    children, child_bins = _best_splits(bins, side, labels, weights, candidates[1:])
    # The left child of a root that was not split is the root again, and stays a leaf.
    child_bins = jnp.where(root_bin == BINS - 1, BINS - 1, child_bins)
    under_left, under_right = bins[children] > child_bins[:, None]
    leaf = jnp.where(side, 2 + under_right, under_left)
    return Tree(
        features=jnp.concatenate([root, children]),
        last_left_bins=jnp.concatenate([root_bin, child_bins]),
        leaf_weights=jnp.zeros((4, 2)).at[leaf, labels].add(weights),
        leaf_of_sample=leaf,
    )


def _best_splits(
    bins: jax.Array, node: jax.Array, labels: jax.Array, weights: jax.Array, candidates: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The feature and last left bin for the one or two nodes of a level, in one pass."""
    num_nodes = len(candidates)
    first_slot = ((2 * node + labels) * BINS).astype(jnp.uint16)

    def histogram(features: jax.Array) -> jax.Array:
        slots = first_slot + jnp.where(first_slot < 2 * BINS, bins[features[0]], bins[features[-1]])
        empty = jnp.zeros(num_nodes * 2 * BINS)
        return empty.at[slots].add(weights, mode="promise_in_bounds").reshape(num_nodes, 2, BINS)

    # A CPU is fastest on one histogram at a time, which stays in its cache.
    histograms = jax.lax.platform_dependent(
        candidates.T, cpu=lambda pairs: jax.lax.map(histogram, pairs), default=jax.vmap(histogram)
    )
    return jax.vmap(_best_split, in_axes=(1, 0))(histograms, candidates)


def _best_split(histograms: jax.Array, candidates: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`histograms` is [K, 2, BINS]: the weight of each class in each bin of each candidate."""
    background, people = histograms[0].sum(axis=-1)
    total = background + people
    # The error of calling the right side people, less a half; the opposite call has minus that.
    edge = abs(jnp.cumsum(histograms[:, 1] - histograms[:, 0], axis=-1) + (background - people) / 2)
    best = edge.max(axis=1).argmax()
    last_left = edge[best].argmax()
    left = jnp.arange(BINS) <= last_left
    occupied = histograms[best].sum(axis=0) > 0
    splits = (occupied & left).any() & (occupied & ~left).any() & (total >= _MIN_NODE_WEIGHT)
    splits &= jnp.minimum(background, people) >= _MIN_CLASS_SHARE * total
    return candidates[best], jnp.where(splits, last_left, BINS - 1)
