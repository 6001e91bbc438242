"""AdaBoost over depth-2 trees."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import trange

from sdff_jax.forest import Features, Forest
from sdff_jax.trees import fit_tree, quantise

_MAX_VOTE = 5.0
_LOG_MIN_LOSS = math.log(1e-40)  # below this the samples count as separated


def fit_adaboost(
    pool: Features,
    windows: np.ndarray,
    is_person: np.ndarray,
    rng: np.random.Generator,
    *,
    num_trees: int,
    num_candidates: int,
    shrinkage: float = 0.0,
) -> Forest:
    """Boosts up to `num_trees` trees; fewer if the samples are separated or no tree helps.

    Args:
        windows: [N, ...] cells.
        is_person: [N], with both classes present.
        num_candidates: how many features of the pool each node draws to choose from.
        shrinkage: 0 is discrete AdaBoost, where a tree's leaves are +alpha or -alpha. Above 0, it
            makes each leaf that multiple of its own log odds / 2 (real AdaBoost).
    """
    table = quantise(pool, windows.reshape(len(windows), -1).T)
    # Weights are kept as logarithms, for their sum falls far below what float32 can hold.
    log_weights = -jnp.log(2.0 * np.where(is_person, is_person.sum(), (~is_person).sum()))
    size, labels = len(pool.cells), jnp.asarray(is_person)
    features, last_left_bins = np.zeros((2, num_trees, 3), int)
    leaves = np.zeros((num_trees, 4), np.float32)
    count = 0
    for _ in trange(num_trees, desc="boosting", unit="tree", leave=False, disable=None):
        drawn = np.stack([rng.choice(size, min(num_candidates, size), False) for _ in range(3)])
        log_weights, found = _add_tree(table.bins, labels, log_weights, drawn, shrinkage)
        features[count], last_left_bins[count], leaves[count], log_loss = jax.device_get(found)
        if abs(leaves[count]).max() < 1e-4:  # no better than chance
            break
        count += 1
        if log_loss < _LOG_MIN_LOSS:
            break

    lowest, step = np.asarray(table.lowest)[features], np.asarray(table.step)[features]
    thresholds = (lowest + step * (last_left_bins + 0.5)).astype(np.float32)
    forest = pool.cells[features], pool.weights[features], thresholds, leaves
    return Forest(*(part[:count] for part in forest))


@functools.partial(jax.jit, static_argnames="shrinkage")
def _add_tree(
    bins: jax.Array,
    is_person: jax.Array,
    log_weights: jax.Array,
    candidates: jax.Array,
    shrinkage: float,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    tree = fit_tree(bins, is_person, jax.nn.softmax(log_weights), candidates)
    background, people = tree.leaf_weights.T
    if not shrinkage:
        error = jnp.minimum(background, people).sum()
        alpha = jnp.minimum(jnp.log((1 - error) / error) / 2, _MAX_VOTE)
        leaves = jnp.where(people > background, alpha, -alpha)
    else:
        prior = 1 / len(is_person)  # keeps a pure leaf's odds finite
        leaves = shrinkage * jnp.log((people + prior) / (background + prior)) / 2
    leaves = tree.fill_unsplit(leaves)
    log_weights -= jnp.where(is_person, 1, -1) * leaves[tree.leaf_of_sample]
    return log_weights, (tree.features, tree.last_left_bins, leaves, jax.nn.logsumexp(log_weights))
