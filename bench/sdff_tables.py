"""Runs the experiments of the SDFF paper's Table 2 or Table 3, and prints them as Markdown.

    python -m bench.sdff_tables 2 INRIAPerson runs/table2 [--preset NAME] [--config.KEY=VALUE ...]

Table 2 is twelve refiners on one stage 1; Table 3 is stage 1 with each pool of features. Every
setting is a run of its own in the folder, so the same command goes on after an interruption.
"""

import argparse
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pedjax
from input_pipeline.scoring import miss_rates
from input_pipeline.splits import held_out_split
from pedjax.evaluation import detect_split
from pedjax.models import StoredModel, open_model
from pedjax.stages import measure_stages
from sdff_jax.pools import POOLS

THRESHOLDS = ((0.5, 0.5), (0.6, 0.4), (0.7, 0.3), (0.8, 0.2))
PADS = (0, 16, 32)

# Trains the run of that name with these changes to the config.
Train = Callable[[str, dict[str, Any]], StoredModel]


def train(
    preset: str, overrides: list[str], folder: Path, name: str, changes: dict[str, Any]
) -> StoredModel:
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    pedjax.train_and_evaluate(pedjax.load_config(preset, [*overrides, *flags]), folder / name)
    return open_model(folder / name)


def table_2(train: Train, folder: Path) -> Iterator[list[str]]:
    yield ["`thr_pos` / `thr_neg`", *(f"{high} / {low}" for high, low in THRESHOLDS)]
    split = held_out_split(train("stage1", {"refiner.network": ""}).config.data)
    for pad in PADS:
        row = [f"`pad` = {pad}"]
        for high, low in THRESHOLDS:
            changes = {"refiner.pad": pad, "samples.thr_pos": high, "samples.thr_neg": low}
            model = train(f"pad{pad}_iou{high}", changes | {"boosting.reuse": folder / "stage1"})
            row.append(
                f"{miss_rates(split, detect_split(model.detector(), split))['reasonable']:.2f}"
            )
        yield row


def table_3(train: Train, folder: Path) -> Iterator[list[str]]:
    yield ["Pool", "Miss rate", "Recall", "Proposals an image", "Recall before NMS", "Windows"]
    for pool in POOLS:
        model = train(pool, {"features.pool": pool, "refiner.network": ""})
        report = measure_stages(model, held_out_split(model.config.data))
        figures = [report["stage1"]["miss_rate"]["reasonable"]]
        figures += [*report["proposals"].values(), *report["windows"].values()]
        yield [pool.upper(), *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    tables = {"2": table_2, "3": table_3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="sdff_inria")
    args, overrides = parser.parse_known_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pedjax").setLevel(logging.INFO)

    overrides = [f"--config.data.root={args.data}", *overrides]
    runner = functools.partial(train, args.preset, overrides, args.folder)
    head, *rows = tables[args.table](runner, args.folder)
    for row in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
