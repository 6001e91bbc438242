"""The loop, on a straight line in place of a network."""

import itertools

import jax
import numpy as np
import pytest

from pedcore.checkpoints import checkpoint_steps, restore
from pedcore.config import base_config
from pedcore.errors import UserError
from pedcore.train_loop import Task, fit
from pedcore.train_step import learning_rate


def inputs(step):
    return np.random.default_rng(step).normal(1, 1, (8, 2)).astype(np.float32)


def train(workdir, poison=None, **settings):
    def loss(variables, batch, key):
        error = ((batch["x"] @ variables["params"]["w"] - 1) ** 2).mean()
        return error, ({"mean": batch["x"].mean() + batch["drift"].sum()}, {})

    def batches(start):
        for step in itertools.count(start + 1):
            batch = {"x": inputs(step), "drift": np.zeros(8, np.float32)}
            if poison == "image" and step == 4:
                raise UserError("cannot read the image")
            if poison and step == 5:
                batch[poison][0] = np.nan
            yield batch

    config = base_config("line").train
    config.update({"learning_rate": 0.1, "steps": 6, "checkpoint_every": 2} | settings)
    start = {"params": {"w": np.zeros((2, 1), "f")}, "batch_stats": {"mean": np.zeros((), "f")}}
    fit(Task(lambda: start, loss, batches, lambda *_: {}), config, 0, workdir)


def test_adam_and_the_average_against_a_loop(tmp_path, full_precision):
    train(tmp_path, ema_decay=0.3)
    w, first, second, average = np.zeros((4, 2, 1))
    average_mean = 0
    for step in range(1, 7):
        x = inputs(step)
        gradient = 2 * x.T @ (x @ w - 1) / len(x)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        w = w - 0.1 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        decay = min(0.3, step / (9 + step))
        average = decay * average + (1 - decay) * w
        average_mean = decay * average_mean + (1 - decay) * x.mean()
    ema = restore(tmp_path, 6, "ema")
    np.testing.assert_allclose(restore(tmp_path, 6, "training")["params"]["w"], w, rtol=1e-4)
    np.testing.assert_allclose(ema["params"]["w"], average, rtol=1e-4)
    np.testing.assert_allclose(ema["batch_stats"]["mean"], average_mean, rtol=1e-4)


def test_a_non_finite_loss_names_its_step_and_the_run_can_be_resumed(tmp_path):
    with pytest.raises(UserError, match="loss is not finite at step 5"):
        train(tmp_path / "run", poison="x")
    assert checkpoint_steps(tmp_path / "run") == [2, 4]
    train(tmp_path / "run")
    train(tmp_path / "undisturbed")
    np.testing.assert_equal(*(restore(tmp_path / n, 6, "ema") for n in ("run", "undisturbed")))


def test_non_finite_variables_are_never_saved(tmp_path):
    with pytest.raises(UserError, match="weights are not finite at step 5"):
        train(tmp_path, poison="drift", checkpoint_every=1, keep_checkpoints=3)
    assert checkpoint_steps(tmp_path) == [2, 3, 4]


def test_the_schedule_warms_up_and_falls_to_zero():
    config = base_config("line").train
    config.update(learning_rate=1.0, warmup_steps=3, steps=103, schedule="cosine")
    rates = jax.vmap(learning_rate(config))(np.array([0, 2, 3, 53, 103]))
    np.testing.assert_allclose(rates, [0.25, 0.75, 1, 0.5, 0], atol=1e-6)


def test_a_bad_image_costs_no_step(tmp_path):
    with pytest.raises(UserError, match="cannot read"):
        train(tmp_path, poison="image")
    assert checkpoint_steps(tmp_path) == [2, 3]
