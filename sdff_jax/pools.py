"""The features that the trees may split on: ACF, HF and WHF differ in nothing else."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from pedcore.errors import UserError
from sdff_jax import lfda, window
from sdff_jax.channels import NUM_CHANNELS
from sdff_jax.forest import Features
from sdff_jax.templates import CHANNEL_CELLS, haar_features, over_channels

POOLS = ("acf", "hf", "whf")
# By the space in which affinity is measured: the most samples of a class that LFDA is given.
LFDA_SAMPLES = {"channel": 2000, "subset": 128}


def make_pool(
    config: ConfigDict, windows: np.ndarray, is_person: np.ndarray, seed: int
) -> Features:
    """The pool that `config.features` describes; only WHF's depends on the samples.

    Args:
        windows: [N, 10, 32, 16] cells.
        is_person: [N].
        seed: draws the subsets, and the samples that LFDA is given.
    """
    haar = haar_features(["1"] if config.pool == "acf" else config.templates)
    if config.pool != "whf":
        return over_channels([haar] * NUM_CHANNELS)

    rng = np.random.default_rng(seed)
    subsets = [
        draw_subsets(haar, config.subset_size, config.subset_radius, rng)
        for _ in range(NUM_CHANNELS)
    ]
    count = min(is_person.sum(), (~is_person).sum(), LFDA_SAMPLES[config.affinity])
    classes = [rng.permutation(np.flatnonzero(mask))[:count] for mask in (is_person, ~is_person)]
    weighted = []
    for channel, members in enumerate(subsets):
        positives, negatives = (
            windows[rows, channel].reshape(-1, CHANNEL_CELLS) for rows in classes
        )
        subset = Features(haar.cells[members], haar.weights[members])
        weighted.append(
            jax.device_get(weigh_subsets(subset, positives, negatives, config.affinity))
        )
    return over_channels(weighted)


def draw_subsets(haar: Features, size: int, radius: int, rng: np.random.Generator) -> np.ndarray:
    """[features, size] indices: each feature, then others at most `radius` cells from it.

    A radius of 0 sets no limit.
    """
    allowed = ~np.eye(len(haar.cells), dtype=bool)
    if radius:
        for position in np.divmod(haar.cells[:, 0].astype(np.int16), window.COLUMNS):
            allowed &= abs(position[:, None] - position) <= radius
    if allowed.sum(axis=1).min() < size - 1:
        raise UserError(
            f"config.features.subset_size={size}: some feature has too few others within "
            f"subset_radius={radius}; use a smaller size or a larger radius"
        )
    others = [rng.choice(np.flatnonzero(row), size - 1, replace=False) for row in allowed]
    return np.column_stack([np.arange(len(allowed)), others])


@functools.partial(jax.jit, static_argnames="affinity")
def weigh_subsets(
    subsets: Features, positives: jax.Array, negatives: jax.Array, affinity: str
) -> Features:
    """Turns each subset of a channel's features into one feature: their LFDA-weighted sum.

    Args:
        subsets: arrays of [subsets, size, taps].
        positives, negatives: [N, 512], that channel's cells.
        affinity: "channel" measures affinity among all 512 cells. A subset is a linear map of
            those, so its scatters follow from the channel's, which are computed once. "subset"
            measures it among each subset's own features.
    """
    if affinity == "channel":
        scatters = lfda.scatters(positives, negatives)
        mean_gap = positives.mean(axis=0) - negatives.mean(axis=0)

        def fit(subset: Features) -> jax.Array:
            pairs = subset.weights[:, :, None, None] * subset.weights
            within, between = (
                (scatter[subset.cells[:, :, None, None], subset.cells] * pairs).sum(axis=(1, 3))
                for scatter in scatters
            )
            return lfda.best_direction(within, between, subset.evaluate(mean_gap))

        directions = jax.vmap(fit)(subsets)
    else:
        directions = jax.lax.map(
            lambda subset: lfda.fit_lfda(subset.evaluate(positives), subset.evaluate(negatives)),
            subsets,
            batch_size=32,
        )
    weights = jnp.reshape(subsets.weights * directions[:, :, None], (len(directions), -1))
    return Features(subsets.cells.reshape(weights.shape), weights)
