"""Greedy non-maximum suppression as array code."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pedcore.boxes import iou


def non_maximum_suppression(
    boxes: jax.Array,
    valid: jax.Array,
    threshold: float,
    overlap: Callable[[jax.Array, jax.Array], jax.Array] = iou,
) -> jax.Array:
    """Which boxes greedy NMS keeps. Use `jax.vmap` for a batch.

    A box stays unless a better box that stays overlaps it by more than `threshold`. That rule is
    applied to all boxes at once until nothing changes: round k settles at least the first k boxes,
    so the result is the sequential one, and a few rounds are usually enough.

    Args:
        boxes: [N, 4], best first.
        valid: [N], false for padding.
        threshold: the largest overlap that two kept boxes may have.
        overlap: gives the [N, N] overlaps of two lists of boxes.

    Returns:
        [N], true for the boxes to keep.
    """
    rank = jnp.arange(len(boxes))
    yields_to = (overlap(boxes, boxes) > threshold) & (rank[None, :] < rank[:, None])

    def settle(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        kept, _ = state
        return valid & ~(yields_to & kept).any(axis=1), kept

    kept, _ = jax.lax.while_loop(lambda s: (s[0] != s[1]).any(), settle, (valid, ~valid))
    return kept
