"""From the heads' maps to boxes."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from capnet_jax.network import STRIDE, Maps
from pedcore.nms import non_maximum_suppression


@dataclass(frozen=True)
class Decoding:
    """How maps become boxes. The defaults are the paper's.

    Attributes:
        min_score: cells with no higher probability are dropped.
        max_candidates: how many of the best cells go into NMS.
        aspect: a box's width over its height.
        nms_overlap: the largest IoU that two boxes may keep.
    """

    min_score: float = 0.1
    max_candidates: int = 1000
    aspect: float = 0.36
    nms_overlap: float = 0.5


def decode(maps: Maps, sizes: jax.Array, decoding: Decoding) -> tuple[jax.Array, jax.Array]:
    """The boxes in a batch of maps; `sizes` is [B, 2], each image's height and width in pixels.

    Returns:
        Boxes [B, N, 4], clipped to their image, and falling scores [B, N]. A score of 0 marks an
        entry that holds no detection.
    """
    return jax.vmap(functools.partial(_decode_image, decoding=decoding))(maps, sizes)


def _decode_image(maps: Maps, size: jax.Array, decoding: Decoding) -> tuple[jax.Array, jax.Array]:
    cells = jnp.moveaxis(jnp.indices(maps.centre.shape), 0, -1).reshape(-1, 2)
    on_image = (cells * STRIDE < size).all(axis=-1)
    scores = jnp.where(on_image, jax.nn.sigmoid(maps.centre.ravel()), 0)
    scores, best = jax.lax.top_k(scores, min(decoding.max_candidates, len(scores)))

    y, x = (STRIDE * (cells[best] + 0.5 + maps.offset.reshape(-1, 2)[best])).T
    half_height = STRIDE * jnp.exp(maps.scale.ravel()[best]) / 2
    half_width = decoding.aspect * half_height
    boxes = jnp.stack([x - half_width, y - half_height, x + half_width, y + half_height], axis=-1)
    boxes = boxes.clip(0, jnp.tile(size[::-1], 2))

    valid = (scores > decoding.min_score) & (boxes[:, 2:] > boxes[:, :2]).all(axis=-1)
    kept = non_maximum_suppression(boxes, valid, decoding.nms_overlap)
    return boxes, jnp.where(kept, scores, 0)
