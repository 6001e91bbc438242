"""Local Fisher discriminant analysis (Sugiyama, 2007): the paper's equations 1 to 6.

Equation 5 as printed lacks the minus sign in the affinity; it is restored here.
"""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

NEIGHBOUR = 7  # a sample's scale is the distance to this nearest neighbour
RIDGE = 1e-3  # Haar features depend linearly on each other, so the within scatter can be singular

_matmul = functools.partial(jnp.matmul, precision="highest")


def scatters(positives: jax.Array, negatives: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The local within-class and between-class scatters, each [D, D], of [N, D] samples."""
    total = len(positives) + len(negatives)
    mean = (positives.sum(axis=0) + negatives.sum(axis=0)) / total
    within = between = jnp.zeros((len(mean), len(mean)))
    for samples in (positives, negatives):
        count, offset = len(samples), samples.mean(axis=0) - mean
        centred = samples - samples.mean(axis=0)
        affinity = _affinity(centred)
        laplacian = affinity.sum(axis=1, keepdims=True) * centred - _matmul(affinity, centred)
        local = _matmul(centred.T, laplacian) / count
        within += local
        between += count * jnp.outer(offset, offset)
        between += (1 - count / total) * (_matmul(centred.T, centred) - local)
    return within, between


def best_direction(within: jax.Array, between: jax.Array, mean_gap: jax.Array) -> jax.Array:
    """The unit vector w that maximises (w' between w) / (w' within w), with w . mean_gap >= 0."""
    scale = jax.lax.rsqrt(jnp.diag(within) + 1e-12)
    scales = jnp.outer(scale, scale)
    lower = jnp.linalg.cholesky(within * scales + RIDGE * jnp.eye(len(scale)))
    half_whitened = solve_triangular(lower, between * scales, lower=True)
    _, vectors = jnp.linalg.eigh(solve_triangular(lower, half_whitened.T, lower=True))
    direction = scale * solve_triangular(lower.T, vectors[:, -1])
    direction /= jnp.linalg.norm(direction) * jnp.where((direction * mean_gap).sum() < 0, -1, 1)
    return jnp.where(jnp.isfinite(direction).all(), direction, jnp.eye(len(scale))[0])


def fit_lfda(positives: jax.Array, negatives: jax.Array) -> jax.Array:
    """The [D] weights that best separate two sets of [N, D] samples."""
    mean_gap = positives.mean(axis=0) - negatives.mean(axis=0)
    return best_direction(*scatters(positives, negatives), mean_gap)


def _affinity(samples: jax.Array) -> jax.Array:
    """exp(-|x_i - x_j|^2 / (sigma_i sigma_j)), [N, N]."""
    products = _matmul(samples, samples.T)
    norms = jnp.diag(products)
    squares = jnp.maximum(norms[:, None] + norms - 2 * products, 0)
    # The nearest is the sample itself. Without the barrier XLA sorts whole rows.
    nearest = jax.lax.top_k(-squares, min(NEIGHBOUR + 1, len(samples)))[0]
    sigma = jnp.maximum(jnp.sqrt(-jax.lax.optimization_barrier(nearest)[:, -1]), 1e-6)
    return jnp.exp(-squares / jnp.outer(sigma, sigma))
