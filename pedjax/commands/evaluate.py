"""`pedjax evaluate`."""

import argparse
import json
from pathlib import Path

from input_pipeline.scoring import miss_rates
from input_pipeline.splits import evaluation_split
from pedjax.evaluation import describe_miss_rates, detect_split
from pedjax.models import MODEL_HELP, open_model, run_steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--data", help="a data set (default: the run's own held-out split)")
    parser.add_argument("--split", help="which part of the data set, such as val or test")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--step", type=int, help="this checkpoint of a run, not the newest")
    which.add_argument("--all", action="store_true", help="every checkpoint of a run")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each result")


def run(args: argparse.Namespace) -> None:
    split = None
    for step in run_steps(Path(args.model)) if args.all else [args.step]:
        model = open_model(args.model, step)
        split = split or evaluation_split(model.config.data, args.data, args.split)
        rates = miss_rates(split, detect_split(model.detector(), split))
        if args.json:
            line = json.dumps({"name": model.name, "step": model.step, "miss_rate": rates})
        else:
            images = f"{len(split.examples)} {split.name} images, {split.protocol} protocol"
            line = f"{model.name} ({images}): miss rate {describe_miss_rates(rates)}"
        print(line, flush=True)
