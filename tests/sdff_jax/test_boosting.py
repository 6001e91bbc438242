"""Trees and AdaBoost against exhaustive search in NumPy."""

import jax
import numpy as np
import pytest

from sdff_jax.boosting import fit_adaboost
from sdff_jax.forest import Features
from sdff_jax.trees import fit_tree, quantise

SAMPLES, CELLS = 200, 6
POOL = Features(np.arange(CELLS)[:, None], np.ones((CELLS, 1), np.float32))


def best_side(bins, labels, weights, candidates):
    """Which samples the best split sends right, by trying every one."""
    total, share = weights.sum(), weights[labels].sum() / weights.sum()
    if total < 0.01 or not 0.001 <= share <= 0.999:
        return np.zeros(len(labels), bool)
    splits = [bins[feature] > last for feature in candidates for last in range(256)]
    errors = np.array([weights[right != labels].sum() / total for right in splits])
    return splits[np.minimum(errors, 1 - errors).argmin()]


def slow_leaves(bins, labels, weights, candidates):
    side = best_side(bins, labels, weights, candidates[0])
    leaves = 2 * side.astype(int)
    for own, rows in zip(candidates[1:], (~side, side), strict=True):
        leaves[rows] += best_side(bins[:, rows], labels[rows], weights[rows], own)
    return leaves


def tree_outputs(forest, windows):
    """[samples, trees]."""
    right = Features(forest.cells, forest.weights).evaluate(windows) >= forest.thresholds
    leaf = np.where(right[..., 0], 2 + right[..., 2], right[..., 1])
    return forest.leaves[np.arange(len(forest.leaves)), leaf]


def noisy_problem(seed):
    rng = np.random.default_rng(seed)
    windows = rng.normal(size=(SAMPLES, CELLS)).astype(np.float32)
    return windows, windows[:, 0] * windows[:, 1] + windows[:, 2] + rng.normal(size=SAMPLES) > 0.3


def boost(windows, labels, trees=50, shrinkage=0.0):
    rng = np.random.default_rng(0)
    settings = {"num_trees": trees, "num_candidates": CELLS, "shrinkage": shrinkage}
    return fit_adaboost(POOL, windows, labels, rng, **settings)


def test_quantising_loses_at_most_half_a_step():
    rng = np.random.default_rng(0)
    pool = Features(rng.integers(CELLS, size=(9, 4)), rng.normal(size=(9, 4)).astype(np.float32))
    windows, _ = noisy_problem(0)
    bins, lowest, step = jax.device_get(quantise(pool, windows.T))
    values = pool.evaluate(windows)
    np.testing.assert_allclose(step, (np.ptp(values, axis=0) + 0.02) / 255, rtol=1e-5)
    assert (abs(lowest + step * bins.T - values) <= 0.501 * step).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_tree_splits_as_exhaustive_search_does(seed):
    rng = np.random.default_rng(seed)
    windows, labels = noisy_problem(seed)
    bins = np.asarray(quantise(POOL, windows.T).bins)
    weights = rng.dirichlet(np.ones(SAMPLES))
    candidates = np.stack([rng.permutation(CELLS)[:4] for _ in range(3)])
    tree = jax.jit(fit_tree)(bins, labels, weights, candidates)
    leaves = slow_leaves(bins, labels, weights, candidates)

    def error(leaves):
        return np.bincount(2 * leaves + labels, weights, 8).reshape(4, 2).min(axis=1).sum()

    # Where no split of a child helps, many are equally good.
    np.testing.assert_array_equal(tree.leaf_of_sample // 2, leaves // 2)
    assert error(np.asarray(tree.leaf_of_sample)) == pytest.approx(error(leaves))
    assert tree.leaf_weights.min(axis=1).sum() == pytest.approx(error(leaves), rel=1e-5)


@pytest.mark.parametrize("shrinkage", [0.0, 0.5])
def test_each_trees_leaves_follow_from_the_weights_that_the_earlier_ones_leave(shrinkage):
    windows, labels = noisy_problem(0)
    outputs = tree_outputs(boost(windows, labels, 20, shrinkage), windows).T
    signs, scores = np.where(labels, 1, -1), np.zeros(SAMPLES)
    assert len(outputs) == 20
    for output in outputs:
        weights = np.exp(-signs * scores) / np.where(labels, labels.sum(), (~labels).sum())
        weights /= weights.sum()
        if shrinkage:
            for leaf in np.unique(output):
                held = np.bincount(labels, weights * (output == leaf)) + 1 / SAMPLES
                assert leaf == pytest.approx(shrinkage * np.log(held[1] / held[0]) / 2, abs=1e-4)
        else:
            error = weights[np.sign(output) != signs].sum()
            np.testing.assert_allclose(abs(output), np.log((1 - error) / error) / 2, rtol=1e-3)
        scores += output


def test_separable_samples_end_training_early_without_errors():
    windows, _ = noisy_problem(0)
    labels = np.arange(SAMPLES) < 60
    windows[labels, 3] += 20
    forest = boost(windows, labels)
    assert len(forest.leaves) == 19  # 19 votes of 5 take the loss below 1e-40
    assert (np.sign(tree_outputs(forest, windows)) == np.where(labels, 1, -1)[:, None]).all()
    # The pure children were not split, so values beyond the training range get the same answer.
    assert (tree_outputs(forest, np.full((1, CELLS), 99.0)) == 5).all()


def test_contradictory_samples_end_training_with_no_trees():
    windows = np.tile(noisy_problem(0)[0][: SAMPLES // 2], (2, 1))
    assert boost(windows, np.arange(SAMPLES) < SAMPLES // 2).leaves.shape == (0, 4)


def test_some_contradictory_samples_leave_the_rest_learnt():
    windows, _ = noisy_problem(0)
    labels = windows[:, 0] > 0
    windows[:10], labels[:10] = windows[10:20], ~labels[10:20]
    scores = tree_outputs(boost(windows, labels), windows).sum(axis=1)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores[20:] > 0, labels[20:])
