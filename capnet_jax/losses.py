"""The three losses (eqs. 4 to 8). Sums and divisors run over the global batch."""

import jax
import jax.numpy as jnp
import optax

from capnet_jax.network import Maps
from capnet_jax.targets import Targets


def centre_loss(logits: jax.Array, targets: Targets) -> jax.Array:
    """Focal loss: -(1 - p)^2 ln p at a centre, -(1 - closeness)^4 p^2 ln(1 - p) elsewhere."""
    p = jax.nn.sigmoid(logits)
    hit = (1 - p) ** 2 * jax.nn.log_sigmoid(logits)
    miss = (1 - targets.closeness) ** 4 * p**2 * jax.nn.log_sigmoid(-logits)
    return -jnp.where(targets.positive, hit, miss).sum(where=targets.valid) / _count(
        targets.positive
    )


def scale_loss(scale: jax.Array, targets: Targets) -> jax.Array:
    """The mean relative error of the log height, as in ACSP (Wang, 2020).

    The divisor stops at 1, a height of 11 pixels: it would be zero at 4 pixels.
    """
    error = abs(scale - targets.scale) / jnp.maximum(targets.scale, 1)
    return error.sum(where=targets.has_scale) / _count(targets.has_scale)


def offset_loss(offset: jax.Array, targets: Targets) -> jax.Array:
    """Smooth L1 of both coordinates, at the centres."""
    error = optax.huber_loss(offset, targets.offset).sum(axis=-1)
    return error.sum(where=targets.positive) / _count(targets.positive)


def losses(maps: Maps, targets: Targets) -> dict[str, jax.Array]:
    """Each head's loss, unweighted."""
    return {
        "centre": centre_loss(maps.centre, targets),
        "scale": scale_loss(maps.scale, targets),
        "offset": offset_loss(maps.offset, targets),
    }


def _count(mask: jax.Array) -> jax.Array:
    return jnp.maximum(mask.sum(), 1)
