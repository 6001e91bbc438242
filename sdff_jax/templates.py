"""Subset-Haar features: small templates at every position of a channel (the paper's Table 1)."""

from collections.abc import Sequence

import numpy as np

from pedcore.errors import UserError
from sdff_jax import window
from sdff_jax.channels import NUM_CHANNELS
from sdff_jax.forest import Features

CHANNEL_CELLS = window.ROWS * window.COLUMNS
# The paper gives the sizes and draws the coefficients: these are the 2x2 Haar basis.
HAAR = ("1", "1 -1", "1; -1", "1 -1; 1 -1", "1 1; -1 -1", "1 -1; -1 1", "1 1; 1 1")


def haar_features(templates: Sequence[str]) -> Features:
    """The features of one channel, ordered by template, row and column.

    A template is written as a matrix with `;` between its rows, such as "1 -1; -1 1".
    """
    if not templates:
        raise UserError(f"config.features.templates is empty; the paper's are {HAAR}")
    matrices = [_parse(template) for template in templates]
    taps = max(int(np.count_nonzero(matrix)) for matrix in matrices)
    grid = np.arange(CHANNEL_CELLS, dtype=np.int32).reshape(window.ROWS, window.COLUMNS)
    cells, weights = [], []
    for matrix in matrices:
        covered = np.lib.stride_tricks.sliding_window_view(grid, matrix.shape)[:, :, matrix != 0]
        covered = covered.reshape(-1, covered.shape[-1])
        spare = (0, taps - covered.shape[1])
        cells.append(np.pad(covered, [(0, 0), spare], mode="edge"))
        weights.append(np.tile(np.pad(matrix[matrix != 0], spare), (len(covered), 1)))
    return Features(np.concatenate(cells), np.concatenate(weights))


def over_channels(per_channel: Sequence[Features]) -> Features:
    """One pool from each channel's features, whose cells count from that channel's first."""
    assert len(per_channel) == NUM_CHANNELS
    return Features(
        np.concatenate([f.cells + n * CHANNEL_CELLS for n, f in enumerate(per_channel)]),
        np.concatenate([f.weights for f in per_channel]),
    )


def _parse(template: str) -> np.ndarray:
    mistake = UserError(
        f"config.features.templates: cannot use {template!r}; write a non-zero matrix of at most "
        f'{window.ROWS}x{window.COLUMNS} numbers, such as "1 -1; -1 1"'
    )
    try:
        matrix = np.array([row.split() for row in template.split(";")], np.float32)
    except (ValueError, AttributeError):
        raise mistake from None
    fits = matrix.shape[0] <= window.ROWS and matrix.shape[1] <= window.COLUMNS
    if not (fits and matrix.any() and np.isfinite(matrix).all()):
        raise mistake
    return matrix
