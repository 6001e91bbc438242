"""From the variables of training to the parameters that run fastest, with the same result."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pedcore import winograd
from pedcore.layers import BATCH_NORM_EPSILON

# Nested dictionaries of arrays, as Flax uses them.
Tree = dict[str, Any]


def fold_batch_norm(variables: Tree) -> Tree:
    """The parameters with each `ConvBN`'s normalisation moved into its kernel and a bias."""

    def fold(params: Tree, statistics: Tree) -> Tree:
        if "mean" not in statistics.get("norm", {}):
            folded = {name: fold(params[name], statistics[name]) for name in statistics}
            return params | folded
        (name,) = params.keys() - {"norm"}
        gain = params["norm"]["scale"] / np.sqrt(statistics["norm"]["var"] + BATCH_NORM_EPSILON)
        bias = params["norm"]["bias"] - gain * statistics["norm"]["mean"]
        return {name: {"kernel": params[name]["kernel"] * gain, "bias": bias}}

    variables = jax.device_get(variables)
    return fold(variables["params"], variables["batch_stats"])


def place_on_device(params: Tree, dtype: jax.typing.DTypeLike) -> Tree:
    """Puts folded parameters on the default device, each kernel in the form that it runs best.

    On a CPU in float32 that is Winograd's, for the layers named "conv": those at stride 1, without
    dilation. Accelerators choose their own algorithm, and get their kernels in `dtype`.
    """
    use_winograd = jax.default_backend() == "cpu" and jnp.dtype(dtype) == jnp.float32

    def place(name: str, node: Any) -> Any:
        if not isinstance(node, dict):
            is_convolution = name == "kernel" and node.ndim == 4
            return jax.device_put(node.astype(dtype) if is_convolution else node)
        if use_winograd and name == "conv" and min(node["kernel"].shape[:2]) >= 3:
            node = {"winograd": winograd.transform_kernel(node["kernel"]), "bias": node["bias"]}
        return {key: place(key, child) for key, child in node.items()}

    return place("", params)
