"""Made-up photographs and forests for SDFF's tests."""

import cv2
import numpy as np
import pytest

from sdff_jax.forest import Forest


@pytest.fixture
def photo():
    """Makes a seeded RGB image with detail at every scale."""

    def make(height, width, seed=0):
        rng = np.random.default_rng(seed)
        layers = [
            cv2.resize(rng.random((height // step + 2, width // step + 2, 3)), (width, height))
            for step in (2, 8, 32)
        ]
        return (255 * np.mean(layers, axis=0)).astype(np.uint8)

    return make


@pytest.fixture
def random_forest():
    """Makes trees of two-tap differences, whose leaves have the mean `drift`."""

    def make(trees, drift, seed=0):
        rng = np.random.default_rng(seed)
        first = rng.integers(5119, size=(trees, 3, 1))
        return Forest(
            cells=np.concatenate([first, first + 1], axis=2),
            weights=np.tile(np.float32([1, -1]), (trees, 3, 1)),
            thresholds=rng.normal(0, 0.01, (trees, 3)).astype(np.float32),
            leaves=rng.normal(drift, 0.2, (trees, 4)).astype(np.float32),
        )

    return make
