"""CAPNet: images in, maps of centres, scales and offsets out."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from capnet_jax.amrf import AMRF
from capnet_jax.gfma import GFMA
from capnet_jax.hrnet import HRNET_SIZES, HRNet
from pedcore.layers import Conv, ConvBN

STRIDE = 4  # Pixels for each cell of the output.
SIZE_MULTIPLE = 32  # The stride of the coarsest stream.
CENTRE_BIAS = -math.log(99)  # Every cell starts with a probability of 0.01.


class Maps(NamedTuple):
    """The prediction for each cell, in float32.

    Attributes:
        centre: [B, H, W], the logit that a pedestrian's centre lies in the cell.
        scale: [B, H, W], the logarithm of that pedestrian's height in cells.
        offset: [B, H, W, 2], (y, x) from the cell's middle to the centre, in cells.
    """

    centre: jax.Array
    scale: jax.Array
    offset: jax.Array


class CAPNet(nn.Module):
    """HRNet, GFMA and three heads, with AMRF before the centre's. The defaults are the paper's."""

    backbone: str = "hrnet_w40"
    gfm: bool = True
    lfa: bool = True
    neck_norm: str = "sample"
    neck_width: int = 256
    amrf_branches: int = 3
    amrf_shape: str = "pedestrian"
    amrf_width: int = 64
    dtype: jax.typing.DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool, extent: jax.Array | None = None) -> Maps:
        """Runs the network.

        Args:
            images: [B, H, W, 3], normalised; H and W are multiples of `SIZE_MULTIPLE`.
            train: whether BatchNorm uses and records the batch's statistics.
            extent: for inference on a canvas larger than the image, [B, 2], the share of H and W
                that each image takes up (again multiples of `SIZE_MULTIPLE`). The rest must be
                zero. Within the extent, the maps are those of the image alone.
        """
        conv = functools.partial(ConvBN, train=train, extent=extent)
        maps = HRNet(HRNET_SIZES[self.backbone], conv, name="backbone")(images.astype(self.dtype))
        neck = GFMA(self.neck_width, self.gfm, self.lfa, self.neck_norm, conv, extent, name="neck")
        features = context = neck(maps)
        if self.amrf_branches:
            amrf = AMRF(self.amrf_branches, self.amrf_shape, self.amrf_width, conv, name="amrf")
            context = amrf(features)

        # bfloat16 would leave few distinct scores, and heights in steps of 3%.
        features, context = features.astype(jnp.float32), context.astype(jnp.float32)
        prior = nn.initializers.constant(CENTRE_BIAS)
        return Maps(
            centre=Conv(1, (1, 1), bias_init=prior, name="centre")(context)[..., 0],
            scale=Conv(1, (1, 1), name="scale")(features)[..., 0],
            offset=Conv(2, (1, 1), name="offset")(features),
        )
