"""Deformable convolution (Dai et al., ICCV 2017) as a gather and a matrix product."""

import jax
import jax.numpy as jnp
import numpy as np

# With two cells of zeros all round, a corner that is off the map can always be moved onto a zero.
_MARGIN = 2


def sample_bilinear(x: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Reads [B, H, W, C] at real positions [B, ...], giving [B, ..., C] in float32.

    Cells off the map count as zero, so values fade out between 0 and -1, and between H - 1 and H.
    Gradients reach the positions through the four weights.
    """
    batch, height, width, channels = x.shape
    padded = jnp.pad(x.astype(jnp.float32), ((0, 0), (_MARGIN,) * 2, (_MARGIN,) * 2, (0, 0)))
    cells, stride = padded.reshape(batch, -1, channels), padded.shape[2]

    top, left = jnp.floor(rows), jnp.floor(columns)
    down, right = (rows - top)[..., None], (columns - left)[..., None]
    top = top.astype(jnp.int32).clip(-_MARGIN, height) + _MARGIN
    left = left.astype(jnp.int32).clip(-_MARGIN, width) + _MARGIN

    @jax.vmap
    def gather(image_cells: jax.Array, index: jax.Array) -> jax.Array:
        return image_cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def along_row(first: jax.Array) -> jax.Array:
        return gather(cells, first) * (1 - right) + gather(cells, first + 1) * right

    corner = top * stride + left
    return along_row(corner) * (1 - down) + along_row(corner + stride) * down


def deformable_conv(x: jax.Array, offsets: jax.Array, kernel: jax.Array) -> jax.Array:
    """A convolution at stride 1 whose taps each read from a displaced position.

    Args:
        x: [B, H, W, C].
        offsets: [B, H, W, 2 * taps], (dy, dx) in cells for each tap, taps in row-major order.
        kernel: [height, width, C, D], with odd sides.

    Returns:
        [B, H, W, D]. With zero offsets, that is the zero-padded convolution.
    """
    batch, height, width, _ = x.shape
    tap_rows, tap_columns = np.indices(kernel.shape[:2]).reshape(2, -1)
    offsets = offsets.astype(jnp.float32)  # bfloat16 cannot tell cell 256 from cell 257.
    rows = np.arange(height)[:, None, None] + tap_rows - kernel.shape[0] // 2
    columns = np.arange(width)[:, None] + tap_columns - kernel.shape[1] // 2
    taps = sample_bilinear(x, offsets[..., 0::2] + rows, offsets[..., 1::2] + columns)
    taps = taps.astype(x.dtype).reshape(batch, height, width, -1)
    return taps @ kernel.astype(x.dtype).reshape(-1, kernel.shape[-1])
