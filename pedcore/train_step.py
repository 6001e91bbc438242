"""One step of training: Adam and a moving average, jitted once over all devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from pedcore.checkpoints import Item
from pedcore.errors import UserError
from pedcore.folding import Tree
from pedcore.staged_jit import staged_jit

Metrics = dict[str, jax.Array]
# (variables, batch, key) -> (loss, (new batch statistics, the loss's named parts))
LossFunction = Callable[[Tree, Tree, jax.Array], tuple[jax.Array, tuple[Tree, Metrics]]]


class TrainState(NamedTuple):
    """`variables` and `ema` both hold "params" and "batch_stats"; `step` counts finished steps."""

    step: jax.Array | np.ndarray
    variables: Tree
    ema: Tree
    optimiser: optax.OptState

    def to_checkpoint(self) -> dict[Item, Tree]:
        # Adam's moments by name, so that checkpoints do not depend on how Optax nests its state.
        moments = {name: optax.tree.get(self.optimiser, name) for name in ("mu", "nu")}
        return {"ema": self.ema, "training": self.variables | moments}


def make_state(config: ConfigDict, step: int, training: Tree, ema: Tree) -> TrainState:
    """The state for a checkpoint's two items. A new run gives its variables as both."""
    variables = {name: training[name] for name in ema}
    zeros = jax.tree.map(np.zeros_like, variables["params"])
    count = np.asarray(step, np.int32)
    optimiser = optax.tree.set(
        jax.eval_shape(_optimiser(config).init, variables["params"]),
        count=count,
        mu=training.get("mu", zeros),
        nu=training.get("nu", zeros),
    )
    return TrainState(count, variables, ema, optimiser)


def learning_rate(config: ConfigDict) -> optax.Schedule:
    """A linear warm-up, and then a constant rate or a cosine down to zero."""
    peak, warmup = config.learning_rate, config.warmup_steps
    after = optax.constant_schedule(peak)
    if config.schedule == "cosine":
        after = optax.cosine_decay_schedule(peak, max(config.steps - warmup, 1))
    return lambda step: jnp.where(
        step < warmup, peak * (step + 1) / (warmup + 1), after(step - warmup)
    )


def _optimiser(config: ConfigDict) -> optax.GradientTransformation:
    return optax.adamw(
        learning_rate(config),
        weight_decay=config.weight_decay,
        mask=lambda params: jax.tree.map(lambda array: array.ndim > 1, params),
    )


class DataParallel:
    """Every device holds the whole state and a share of the batch.

    One `jax.jit` spans them all, so BatchNorm and the losses see the global batch and results do
    not depend on the number of devices.
    """

    def __init__(self, batch_size: int, devices: list[jax.Device] | None = None) -> None:
        devices = devices or jax.devices()
        if batch_size % len(devices):
            lower = batch_size - batch_size % len(devices)
            sizes = " or ".join(str(size) for size in (lower, lower + len(devices)) if size)
            raise UserError(
                f"config.train.batch_size={batch_size} does not divide over "
                f"{len(devices)} devices; use {sizes}"
            )
        mesh = Mesh(np.array(devices), ("data",), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.by_example = NamedSharding(mesh, PartitionSpec("data"))


def make_train_step(
    loss_function: LossFunction, config: ConfigDict, seed: int, layout: DataParallel
) -> Callable[[TrainState, Tree], tuple[TrainState, Metrics]]:
    """The jitted step for `config.train`. It uses up the state that it is given."""
    optimiser = _optimiser(config)

    def train_step(state: TrainState, batch: Tree) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        params = state.variables["params"]
        (loss, (batch_stats, parts)), gradients = jax.value_and_grad(
            lambda params: loss_function(state.variables | {"params": params}, batch, key),
            has_aux=True,
        )(params)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": batch_stats}

        # The decay starts low, or a short run's average would be mostly its random start.
        decay = jnp.minimum(config.ema_decay, (1 + state.step) / (10 + state.step))
        ema = optax.incremental_update(variables, state.ema, 1 - decay)
        metrics = {"loss": loss, "learning_rate": learning_rate(config)(state.step)}
        metrics |= {f"loss/{name}": value for name, value in parts.items()}
        return TrainState(state.step + 1, variables, ema, optimiser_state), metrics

    return staged_jit(
        train_step,
        in_shardings=(layout.replicated, layout.by_example),
        out_shardings=layout.replicated,
        donate_argnums=0,
    )
