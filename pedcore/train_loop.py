"""The training loop of every network here. It knows nothing of models, data or scoring."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import jax
import numpy as np
from ml_collections import ConfigDict
from tensorboardX import SummaryWriter
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pedcore.checkpoints import CheckpointWriter, checkpoint_steps, restore
from pedcore.errors import UserError
from pedcore.folding import Tree
from pedcore.train_step import (
    DataParallel,
    LossFunction,
    Metrics,
    TrainState,
    make_state,
    make_train_step,
)

logger = logging.getLogger("pedjax")

# Scores the variables of a step, and gives numbers and RGB pictures to log, by name.
Evaluate = Callable[[Tree, int], dict[str, float | np.ndarray]]


@dataclass(frozen=True)
class Task:
    """What to train.

    Attributes:
        initial_variables: gives "params" and "batch_stats"; not called when a run resumes.
        loss: traced once, on the global batch.
        batches: given the number of finished steps, yields the batches of all later ones.
        evaluate: called with the averaged variables every so often, and at the end.
    """

    initial_variables: Callable[[], Tree]
    loss: LossFunction
    batches: Callable[[int], Iterable[Tree]]
    evaluate: Evaluate


def fit(task: Task, config: ConfigDict, seed: int, workdir: Path) -> None:
    """Trains as `config.train` says, from the newest checkpoint in `workdir` if there is one."""
    layout = DataParallel(config.batch_size)
    start = max(checkpoint_steps(workdir), default=0)
    if start >= config.steps:
        logger.info("%s has finished, at step %d.", workdir, start)
        task.evaluate(restore(workdir, start, "ema"), start)
        return
    state = jax.device_put(_first_state(task, config, workdir, start), layout.replicated)
    train_step = make_train_step(task.loss, config, seed, layout)
    batches = (jax.device_put(batch, layout.by_example) for batch in task.batches(start))

    with (
        contextlib.closing(CheckpointWriter(workdir, config.keep_checkpoints)) as checkpoints,
        _monitor(config, workdir, start) as monitor,
    ):

        def save(step: int) -> None:
            monitor.catch_up()
            items = jax.device_get(state.to_checkpoint())
            if not all(np.isfinite(array).all() for array in jax.tree.leaves(items)):
                raise _diverged("the weights are", step)
            checkpoints.save(step, items)

        for step in range(start + 1, config.steps + 1):
            try:
                batch = next(batches)
            except UserError:  # A bad image should not cost the steps so far.
                if step - 1 > start and (step - 1) % config.checkpoint_every:
                    save(step - 1)
                raise
            state, metrics = train_step(state, batch)
            monitor.record(step, metrics)
            if step % config.checkpoint_every == 0 or step == config.steps:
                save(step)
            if step % config.evaluate_every == 0 or step == config.steps:
                monitor.catch_up()
                monitor.report(step, task.evaluate(jax.device_get(state.ema), step))


def _first_state(task: Task, config: ConfigDict, workdir: Path, start: int) -> TrainState:
    if start == 0:
        variables = task.initial_variables()
        return make_state(config, 0, variables, variables)
    logger.info("Resuming from step %d.", start)
    training, ema = restore(workdir, start, "training"), restore(workdir, start, "ema")
    return make_state(config, start, training, ema)


def _diverged(what: str, step: int) -> UserError:
    return UserError(
        f"{what} not finite at step {step}; training has stopped, and the checkpoints saved before "
        "it are good.\nThe usual remedy is a new run with a lower config.train.learning_rate."
    )


class _Monitor:
    """Checks and logs each step's metrics, one step late so that the devices are never idle."""

    def __init__(self, config: ConfigDict, writer: SummaryWriter, progress: tqdm) -> None:
        self._config, self._writer, self._progress = config, writer, progress
        self._pending: tuple[int, Metrics] | None = None
        self._unlogged: list[dict[str, float]] = []
        self._since = time.perf_counter()

    def record(self, step: int, metrics: Metrics) -> None:
        self.catch_up()
        self._pending = step, metrics

    def catch_up(self) -> None:
        """Waits for the last recorded step, and raises if its loss is not finite."""
        if self._pending is None:
            return
        (step, metrics), self._pending = jax.device_get(self._pending), None
        if not np.isfinite(metrics["loss"]):
            raise _diverged("the loss is", step)
        self._unlogged.append(metrics)
        self._progress.update()
        if step % self._config.log_every == 0 or step == self._config.steps:
            means = {name: fmean(m[name] for m in self._unlogged) for name in metrics}
            images = len(self._unlogged) * self._config.batch_size
            speed = images / (time.perf_counter() - self._since)
            self._progress.set_postfix_str(f"loss {means['loss']:.4f}", refresh=False)
            self.report(step, means | {"images_per_second": speed})

    def report(self, step: int, values: Mapping[str, float | np.ndarray]) -> None:
        for name, value in values.items():
            if np.ndim(value):
                self._writer.add_image(name, value, step, dataformats="HWC")
            else:
                self._writer.add_scalar(name, value, step)
        self._unlogged, self._since = [], time.perf_counter()


@contextlib.contextmanager
def _monitor(config: ConfigDict, workdir: Path, start: int) -> Iterator[_Monitor]:
    with (
        # TensorBoard hides what an interrupted run logged after its last checkpoint.
        SummaryWriter(str(workdir / "logs"), purge_step=start + 1, flush_secs=10) as writer,
        tqdm(desc="training", initial=start, total=config.steps, unit="step", mininterval=1) as bar,
        logging_redirect_tqdm([logger]),
    ):
        yield _Monitor(config, writer, bar)
