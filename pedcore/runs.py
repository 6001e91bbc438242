"""A run's folder: the config that it was started with, and the lock of whoever trains in it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from pedcore.config import flatten
from pedcore.errors import UserError

FORMAT_VERSION = 1

_RUN_FILE = "run.json"
# These may differ when a run is resumed: they do not change what a step does.
_FREE_ON_RESUME = (
    "train.steps",
    "train.log_every",
    "train.evaluate_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "test.",
    "decode.",
)


def read_run_config(workdir: Path) -> dict[str, Any]:
    """The config of the run in a folder, by dotted key."""
    path = workdir / _RUN_FILE
    if not path.exists():
        raise UserError(f"{workdir} is not a run's folder: it has no {_RUN_FILE}")
    try:
        record = json.loads(path.read_bytes())
        version, config = record["format_version"], record["config"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or was not written by pedjax") from None
    if version != FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; upgrade pedjax to open it")
    return config


@contextlib.contextmanager
def claim_run(workdir: Path, config: ConfigDict) -> Iterator[None]:
    """Holds a folder for one training process, and records the config in it.

    A folder that already has something to resume from must be given the same config again.
    """
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another process is training in {workdir}; use another folder") from None
    with lock:
        settings = json.loads(json.dumps(flatten(config)))
        if any(workdir.glob("checkpoints/*")):
            _refuse_changes(workdir, read_run_config(workdir), settings)
        record = {"format_version": FORMAT_VERSION, "config": settings}
        draft = workdir / f"{_RUN_FILE}.part"
        draft.write_text(json.dumps(record, indent=2) + "\n")
        draft.replace(workdir / _RUN_FILE)
        yield


def _refuse_changes(workdir: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"config.{key} was {value!r} and is now {now.get(key)!r}"
        for key, value in before.items()
        if value != now.get(key) and not key.startswith(_FREE_ON_RESUME)
    ]
    if changes:
        raise UserError(
            f"the run in {workdir} has another config: {'; '.join(changes)}.\n"
            "Resume it with its own settings, or use a new --workdir."
        )
