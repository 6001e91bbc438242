"""ResNet (He et al., 2016), laid out as in torchvision and timm."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pedcore.layers import BasicBlock, Bottleneck, ConvBN


class Size(NamedTuple):
    block: type[BasicBlock | Bottleneck]
    depths: tuple[int, ...]  # blocks in each stage
    imagenet: str  # the weights' name on huggingface.co; all are under Apache 2.0


RESNET_SIZES = {
    "resnet18": Size(BasicBlock, (2, 2, 2, 2), "timm/resnet18.a1_in1k"),
    "resnet50": Size(Bottleneck, (3, 4, 6, 3), "timm/resnet50.a1_in1k"),
    "resnet101": Size(Bottleneck, (3, 4, 23, 3), "timm/resnet101.a1_in1k"),
    "resnet152": Size(Bottleneck, (3, 8, 36, 3), "timm/resnet152.a1_in1k"),
}

TIMM_NAMES = (
    (r"stem", r"conv1"),
    (r"stage(\d)_(\d+)/shortcut", r"layer\1.\2.downsample.0"),
    (r"stage(\d)_(\d+)/(conv\d)", r"layer\1.\2.\3"),
)


class ResNet(nn.Module):
    """Normalised [B, H, W, 3] images to [B, H / 32, W / 32, C] features."""

    size: str = "resnet18"
    dtype: jax.typing.DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        block, depths, _ = RESNET_SIZES[self.size]
        conv = functools.partial(ConvBN, train=train)
        x = nn.relu(conv(64, (7, 7), 2, name="stem")(images.astype(self.dtype)))
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for stage, depth in enumerate(depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = block(64 * 2**stage, conv, stride, name=f"stage{stage + 1}_{index}")(x)
        return x
