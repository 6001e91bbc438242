import numpy as np
import pytest

from pedcore import winograd
from tests.checks import assert_close


@pytest.mark.parametrize(
    ("size", "kernel_size"),
    [((8, 12), (3, 3)), ((1, 1), (3, 3)), ((7, 10), (3, 3)), ((9, 6), (7, 3)), ((5, 11), (9, 5))],
)
def test_against_the_direct_sum(size, kernel_size, full_precision):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, *size, 5), np.float32)
    kernel = random.standard_normal((*kernel_size, 5, 3), np.float32)
    padded = np.pad(x, [(0, 0), *((k // 2, k // 2) for k in kernel_size), (0, 0)])
    expected = sum(
        padded[:, i : i + size[0], j : j + size[1]] @ kernel[i, j].astype(float)
        for i, j in np.ndindex(kernel_size)
    )
    actual = winograd.convolve(x, winograd.transform_kernel(kernel), kernel_size)
    assert_close(actual, expected, tolerance=2e-5)
