"""`pedjax evaluate`."""

import argparse
import json

from ml_collections import ConfigDict

from input_pipeline.example import Split
from input_pipeline.scoring import miss_rates
from input_pipeline.splits import evaluation_split
from input_pipeline.submissions import check_submission, write_submission
from pedcore.errors import UserError
from pedjax import data_arguments
from pedjax.evaluation import describe_miss_rates, detect_split
from pedjax.models import MODEL_HELP, model_path, open_model, run_steps
from pedjax.stages import describe_stages, measure_stages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--data", help="a data set (default: the run's own held-out split)")
    parser.add_argument("--split", help="which part of the data set, such as val or test")
    data_arguments.add_protocol(parser)
    data_arguments.add_classes(parser, from_model=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--step", type=int, help="this checkpoint of a run, not the newest")
    which.add_argument("--all", action="store_true", help="every checkpoint of a run")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each result")
    parser.add_argument(
        "--submission",
        type=data_arguments.local_path,
        metavar="PATH",
        help="also write the detections: a .json file for CityPersons, a folder for Caltech",
    )


def run(args: argparse.Namespace) -> None:
    if args.all and args.submission:
        raise UserError("--submission writes one checkpoint's detections; use --step, not --all")
    split = None
    for step in run_steps(model_path(args.model)) if args.all else [args.step]:
        model = open_model(args.model, step)
        split = split or _open_split(model.config.data, args)
        found = detect_split(model.detector(), split)
        if args.submission:
            write_submission(args.submission, split, found)
        rates = miss_rates(split, found)
        stages = measure_stages(model, split)
        if args.json:
            about = {"name": model.name, "step": model.step, "protocol": split.protocol}
            line = json.dumps(about | {"miss_rate": rates} | stages)
        else:
            images = f"{len(split.examples)} {split.name} images, {split.protocol} protocol"
            line = f"{model.name} ({images}): miss rate {describe_miss_rates(rates)}"
            line += describe_stages(stages)
        print(line, flush=True)


def _open_split(data: ConfigDict, args: argparse.Namespace) -> Split:
    reading = {key: getattr(args, key) for key in ("protocol", "classes", "ignore_classes")}
    split = evaluation_split(data, args.data, args.split, **reading)
    if args.submission:
        data_arguments.refuse_overwrite(args.submission, [args.data or data.root])
        check_submission(args.submission, split)
    return split
