"""The photometric half of the augmentation, which runs on the device inside the training step."""

import jax
import jax.numpy as jnp

_LUMA = (0.299, 0.587, 0.114)


def jitter_brightness(key: jax.Array, images: jax.Array, factors: tuple[float, float]) -> jax.Array:
    """CSP's: in half of the [B, H, W, 3] images, multiplies the HSV value, saturating at 255."""
    chosen, factor = jax.random.uniform(key, (2, len(images), 1, 1, 1))
    factor = jnp.where(chosen < 0.5, factors[0] + factor * (factors[1] - factors[0]), 1)
    value = images.max(axis=-1, keepdims=True)
    return images * jnp.minimum(factor, 255 / jnp.maximum(value, 1))


def jitter_colour(key: jax.Array, images: jax.Array, strength: float) -> jax.Array:
    """Changes saturation, contrast and white balance by up to 2, 1 and 1/4 times `strength`."""
    change = strength * jax.random.uniform(key, (len(images), 1, 1, 5), minval=-1)
    grey = (images * jnp.array(_LUMA)).sum(axis=-1, keepdims=True)
    images = grey + (images - grey) * (1 + 2 * change[..., :1])
    images = 128 + (images - 128) * (1 + change[..., 1:2])
    return (images * (1 + change[..., 2:] / 4)).clip(0, 255)
