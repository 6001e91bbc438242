"""A network's first weights, drawn with NumPy.

Flax's `init` compiles a program for every shape of array, which takes ten times as long.
"""

import functools
import math

import flax.linen as nn
import jax
import numpy as np

from pedcore.folding import Tree


@functools.cache
def variable_shapes(network: nn.Module) -> Tree:
    """The shapes of the variables of a network that is called as `network(images, train=...)`."""
    images = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    return jax.eval_shape(functools.partial(network.init, train=False), jax.random.key(0), images)


def random_variables(network: nn.Module, seed: int) -> Tree:
    """Glorot-normal kernels, gains and variances of one, and zeros for all else."""
    random = np.random.default_rng(seed)

    def draw(path: jax.tree_util.KeyPath, array: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key != "kernel":
            return np.full(array.shape, path[-1].key in ("scale", "var"), np.float32)
        *taps, inputs, outputs = array.shape
        deviation = math.sqrt(2 / (math.prod(taps) * (inputs + outputs)))
        return random.standard_normal(array.shape, np.float32) * deviation

    return jax.tree.map_with_path(draw, variable_shapes(network))
