"""Orbax checkpoints in a run's folder.

`checkpoints/<step>` has two items: "ema", the averaged variables that inference uses, and
"training", all else that is needed to go on. Arrays are saved from the host, so a checkpoint does
not depend on the devices that made it.
"""

import logging
from pathlib import Path
from typing import Literal

import orbax.checkpoint as ocp

from pedcore.errors import UserError
from pedcore.folding import Tree

Item = Literal["ema", "training"]

logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax warns of its own defaults.


def checkpoint_steps(workdir: Path) -> list[int]:
    """The steps that have a finished checkpoint, rising. Unfinished ones have other names."""
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*") if path.name.isdigit())


def restore(workdir: Path, step: int, item: Item) -> Tree:
    """One item of a checkpoint, as NumPy arrays."""
    folder = workdir / "checkpoints" / str(step)
    try:
        return ocp.PyTreeCheckpointer().restore(folder.resolve() / item)
    except Exception as error:  # TensorStore's failures arrive as plain exceptions.
        raise UserError(
            f"{folder} is damaged: {str(error).splitlines()[0][:200]}\n"
            "Move that folder out of the run, and the checkpoint before it will be used."
        ) from None


class CheckpointWriter:
    """Saves in the background, atomically, and keeps the newest `keep` checkpoints."""

    def __init__(self, workdir: Path, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(keep), cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(workdir.resolve() / "checkpoints", options=options)

    def save(self, step: int, items: dict[Item, Tree]) -> None:
        """Starts to save trees of NumPy arrays."""
        arguments = {str(name): ocp.args.PyTreeSave(tree) for name, tree in items.items()}
        self._manager.save(step, args=ocp.args.Composite(**arguments), force=True)

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()
