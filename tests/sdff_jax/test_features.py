"""Haar templates against correlation, and LFDA against its double sums and SciPy."""

import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.signal import correlate2d

from pedcore.errors import UserError
from sdff_jax import lfda, pools
from sdff_jax.config import default_config
from sdff_jax.forest import Features
from sdff_jax.templates import HAAR, haar_features


def test_haar_features_are_the_correlations_of_table_1():
    channel = np.random.default_rng(0).random((32, 16))
    matrices = [[[1]], [[1, -1]], [[1], [-1]], [[1, -1], [1, -1]], [[1, 1], [-1, -1]]]
    matrices += [[[1, -1], [-1, 1]], [[1, 1], [1, 1]]]
    maps = [correlate2d(channel, matrix, "valid").ravel() for matrix in matrices]
    assert list(map(len, maps)) == [512, 480, 496, 465, 465, 465, 465]
    np.testing.assert_allclose(haar_features(HAAR).evaluate(channel.ravel()), np.concatenate(maps))


def test_templates_can_be_any_matrices():
    channel = np.random.default_rng(0).random((32, 16))
    expected = correlate2d(channel, [[2, 0, 0], [0, 0, -0.5]], "valid").ravel()
    np.testing.assert_allclose(
        haar_features(["2 0 0; 0 0 -.5"]).evaluate(channel.ravel()), expected
    )


@pytest.mark.parametrize("template", ["", "0 0", "1 2; 3", "one", "nan", "1 " * 17, 1])
def test_a_bad_template_is_named(template):
    with pytest.raises(UserError, match=r"config\.features\.templates"):
        haar_features([template])


def double_sums(positives, negatives):
    samples = np.concatenate([positives, negatives]).astype(float)
    labels = np.arange(len(samples)) < len(positives)
    distances = np.linalg.norm(samples[:, None] - samples, axis=-1)
    sigma = [np.sort(row[labels == y])[:8][-1] for row, y in zip(distances, labels, strict=True)]
    within, between = np.zeros((2, samples.shape[1], samples.shape[1]))
    for i, j in np.ndindex(distances.shape):
        outer = np.outer(samples[i] - samples[j], samples[i] - samples[j]) / 2
        if labels[i] == labels[j]:
            count = (labels == labels[i]).sum()
            affinity = np.exp(-(distances[i, j] ** 2) / (sigma[i] * sigma[j]))
            within += affinity / count * outer
            between += affinity * (1 / len(samples) - 1 / count) * outer
        else:
            between += outer / len(samples)
    return within, between


def top_eigenvector(within, between, mean_gap):
    vector = scipy.linalg.eigh(between, within + 1e-3 * np.diag(np.diag(within)))[1][:, -1]
    return vector / np.linalg.norm(vector) * np.sign(vector @ mean_gap)


def two_classes(seed, sizes, dimensions):
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.1, 3, dimensions)
    return [
        ((rng.normal(size=(size, dimensions)) + rng.normal(size=dimensions)) * scales).astype("f")
        for size in sizes
    ]


@pytest.mark.parametrize("sizes", [(20, 31), (3, 12)])
def test_lfda_matches_the_double_sums_and_scipy(sizes):
    for seed in range(3):
        positives, negatives = two_classes(seed, sizes, 4)
        expected = double_sums(positives, negatives)
        found = jax.jit(lfda.scatters)(positives, negatives)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        direction = top_eigenvector(*expected, positives.mean(0) - negatives.mean(0))
        np.testing.assert_allclose(
            jax.jit(lfda.fit_lfda)(positives, negatives), direction, atol=1e-3
        )


def test_lfda_of_identical_samples_is_still_a_unit_vector():
    direction = jax.jit(lfda.fit_lfda)(np.ones((20, 4), "f"), np.ones((31, 4), "f"))
    assert np.linalg.norm(direction) == pytest.approx(1)


@pytest.mark.parametrize("affinity", ["channel", "subset"])
def test_batched_subsets_match_one_eigenproblem_each(affinity):
    positives, negatives = two_classes(0, (12, 12), 512)
    haar = haar_features(HAAR)
    members = pools.draw_subsets(haar, 4, 0, np.random.default_rng(0))[::500]
    subsets = Features(haar.cells[members], haar.weights[members])
    weighted = jax.device_get(pools.weigh_subsets(subsets, positives, negatives, affinity))

    as_matrix = haar.evaluate(np.eye(512)).T
    of_channel = double_sums(positives, negatives)
    for subset, found in zip(as_matrix[members], weighted.evaluate(np.eye(512)).T, strict=True):
        if affinity == "channel":
            scatters = [subset @ scatter @ subset.T for scatter in of_channel]
        else:
            scatters = double_sums(positives @ subset.T, negatives @ subset.T)
        direction = top_eigenvector(*scatters, subset @ (positives.mean(0) - negatives.mean(0)))
        np.testing.assert_allclose(found, direction @ subset, atol=2e-3)


def test_subsets_hold_their_own_feature_and_distinct_neighbours():
    haar = haar_features(HAAR)
    members = pools.draw_subsets(haar, 4, 2, np.random.default_rng(0))
    np.testing.assert_array_equal(members[:, 0], np.arange(3348))
    assert (np.diff(np.sort(members)) > 0).all()
    for position in np.divmod(haar.cells[members, 0], 16):
        assert abs(position - position[:, :1]).max() == 2
    with pytest.raises(UserError, match="subset_size=16"):
        pools.draw_subsets(haar_features(["1"]), 16, 1, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("pool", "shape"), [("acf", (5120, 1)), ("hf", (33480, 4)), ("whf", (33480, 16))]
)
def test_pools_have_the_papers_sizes_and_stay_within_a_channel(pool, shape):
    settings = default_config().features
    settings.pool = pool
    windows = np.random.default_rng(0).random((24, 10, 32, 16), np.float32)
    features = pools.make_pool(settings, windows, np.arange(24) < 12, seed=0)
    assert features.cells.shape == features.weights.shape == shape
    assert (features.cells.reshape(10, -1) // 512 == np.arange(10)[:, None]).all()
