"""One set of CAPNet weights for both frameworks."""

import math
import re

import jax
import numpy as np
from flax import traverse_util

from capnet_jax.hrnet import TIMM_NAMES
from capnet_jax.network import CAPNet
from pedcore.folding import Tree
from pedcore.initialisation import variable_shapes
from pedcore.pretrained import timm_name


def lively_variables(network: CAPNet, seed: int = 0) -> Tree:
    """Random variables in which, unlike in a new network's, nothing is zero or one.

    Activations keep a sane size at any depth, taps are displaced, and the heads find boxes.
    """
    random = np.random.default_rng(seed)

    def draw(path: jax.tree_util.KeyPath, array: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key in ("scale", "var"):
            low = 0.4 if (path[1].key, path[-1].key) == ("backbone", "scale") else 0.8
            return random.uniform(low, low + 0.4, array.shape).astype(np.float32)
        deviation = math.prod(array.shape[:-1]) ** -0.5 if array.ndim > 1 else 0.1
        return random.standard_normal(array.shape, np.float32) * deviation

    variables = jax.tree.map_with_path(draw, variable_shapes(network))
    variables["params"]["scale"]["bias"] += 2
    return variables


def torch_state(variables: Tree) -> dict[str, np.ndarray]:
    """The variables under the names, and in the layouts, of `bench.torch_capnet.TorchCAPNet`."""
    arrays = traverse_util.flatten_dict(variables)
    state = {_name(path): _layout(path, array).copy() for path, array in arrays.items()}
    norms = [name.removesuffix("running_var") for name in state if name.endswith("running_var")]
    return state | {f"{norm}num_batches_tracked": np.array(0) for norm in norms}


def _name(path: tuple[str, ...]) -> str:
    collection, top, *rest = path
    if top == "backbone":
        return f"backbone.{timm_name((collection, *rest), TIMM_NAMES)}"
    name = re.sub(r"(kernel|scale)$", "weight", ".".join([top, *rest]))
    return re.sub(r"(mean|var)$", r"running_\1", name).replace("spaced_conv", "conv")


def _layout(path: tuple[str, ...], array: np.ndarray) -> np.ndarray:
    if array.ndim == 4:
        return array.transpose((2, 3, 0, 1) if "upsample" in path[-2] else (3, 2, 0, 1))
    return array.T
