"""The attribute-guided multiple receptive field block (AMRF; Table 1 of the paper)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pedcore.layers import ConvBNFactory

# What each shape makes of a (height, width) that was sized for a pedestrian.
SHAPES = {
    "pedestrian": lambda height, width: (height, width),
    "transposed": lambda height, width: (width, height),
    "square": lambda height, width: (height, height),
}


class Branch(NamedTuple):
    """A plain convolution and then a dilated one; each size is (height, width)."""

    plain: tuple[int, int]
    dilated: tuple[int, int]
    dilation: tuple[int, int]


def branch(number: int, shape: str = "pedestrian") -> Branch:
    """Branch n, from 1: its receptive field is 2n - 1 wide and about 2.5 times as tall."""
    if number == 1:
        sizes = (1, 1), (3, 1), (1, 1)
    else:
        width = 2 * number - 1
        height = 2 * (5 * width // 4) + 1  # The odd number nearest to width / 0.4.
        sizes = (height - 2 * number, width - 2), (3, 3), (number, 1)
    return Branch(*(SHAPES[shape](*size) for size in sizes))


class AMRF(nn.Module):
    """ReLU(x + merged branches), where each branch has `width` channels."""

    branches: int
    shape: str
    width: int
    conv: ConvBNFactory

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        outputs = []
        for number in range(1, self.branches + 1):
            plain, dilated, dilation = branch(number, self.shape)
            y = nn.relu(self.conv(self.width, plain, name=f"plain{number}")(x))
            y = self.conv(self.width, dilated, dilation=dilation, name=f"dilated{number}")(y)
            outputs.append(y)
        merged = self.conv(x.shape[-1], (1, 1), name="merge")(jnp.concatenate(outputs, axis=-1))
        return nn.relu(x + merged)
