"""Winograd's F(4x4, 3x3) convolution, about twice as fast on a CPU as `lax.conv`.

Each 4x4 tile of the output comes from a 6x6 tile of the input with 36 multiplications for each
pair of channels, where the direct sum needs 144 (Lavin and Gray, CVPR 2016). In float32 the
relative error is about 1e-6.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_OUTPUT_TILE, _INPUT_TILE = 4, 6

# The paper's B', G and A', for the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


def transform_kernel(kernel: np.ndarray) -> np.ndarray:
    """[height, width, C, D] to [36, C, pieces * D]; a larger kernel is cut into 3x3 pieces."""
    height, width, inputs, _ = kernel.shape
    kernel = np.pad(kernel, ((0, -height % 3), (0, -width % 3), (0, 0), (0, 0)))
    pieces = [
        kernel[y : y + 3, x : x + 3].swapaxes(0, 1) for y, x in _piece_corners((height, width))
    ]
    transform = np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM).astype(np.float32)
    transformed = transform @ np.concatenate(pieces, axis=-1).reshape(9, -1)
    return transformed.reshape(len(transform), inputs, -1)


@functools.partial(jax.jit, static_argnames="kernel_size")
def convolve(x: jax.Array, kernel: jax.Array, kernel_size: tuple[int, int]) -> jax.Array:
    """Convolves [B, H, W, C] at stride 1, zero-padded to keep its size.

    `kernel` is what `transform_kernel` made of a kernel of `kernel_size`.
    """
    _, height, width, _ = x.shape
    corners = _piece_corners(kernel_size)
    padding = [(0, 0)] * 4
    for axis, size, reach in zip((1, 2), kernel_size, corners[-1], strict=True):
        outputs = x.shape[axis] + reach
        padding[axis] = (size // 2, reach + -outputs % _OUTPUT_TILE + 2 - size // 2)
    pieces = jnp.split(_convolve_whole_tiles(jnp.pad(x, padding), kernel), len(corners), axis=-1)
    shifted = [
        piece[:, y : y + height, x : x + width]
        for piece, (y, x) in zip(pieces, corners, strict=True)
    ]
    return functools.reduce(jnp.add, shifted)


def _piece_corners(kernel_size: tuple[int, int]) -> list[tuple[int, int]]:
    return [(y, x) for y in range(0, kernel_size[0], 3) for x in range(0, kernel_size[1], 3)]


def _convolve_whole_tiles(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, 4 rows + 2, 4 columns + 2, C] to [B, 4 rows, 4 columns, D]."""
    # Without the barriers XLA fuses the stages, and recomputes each for every term of the next.
    x = lax.optimization_barrier(x)
    x = lax.optimization_barrier(_mix(_INPUT_TRANSFORM, _tile_entries(x, axis=1), axis=0))
    x = lax.optimization_barrier(_mix(_INPUT_TRANSFORM, _tile_entries(x, axis=3), axis=0))
    _, _, batch, rows, columns, channels = (
        x.shape
    )  # The first two axes are (column, row) in a tile.
    y = lax.optimization_barrier(x.reshape(len(kernel), -1, channels) @ kernel)
    y = y.reshape(_INPUT_TILE, _INPUT_TILE, batch, rows, columns, -1)
    y = lax.optimization_barrier(_mix(_OUTPUT_TRANSFORM, list(y), axis=4))
    y = _mix(_OUTPUT_TRANSFORM, list(y), axis=2)  # [B, rows, 4, columns, 4, D]
    return y.reshape(batch, rows * _OUTPUT_TILE, columns * _OUTPUT_TILE, -1)


def _tile_entries(x: jax.Array, axis: int) -> list[jax.Array]:
    """Entry i of every tile along an axis, for i from 0 to 5."""
    last_tile = x.shape[axis] - _INPUT_TILE
    return [
        lax.slice_in_dim(x, i, last_tile + i + 1, _OUTPUT_TILE, axis) for i in range(_INPUT_TILE)
    ]


def _mix(matrix: Sequence[Sequence[int]], terms: list[jax.Array], axis: int) -> jax.Array:
    """Stacks one weighted sum of the terms for each row of the matrix."""
    rows = ([w * term for w, term in zip(row, terms, strict=True) if w] for row in matrix)
    return jnp.stack([functools.reduce(jnp.add, row) for row in rows], axis)
