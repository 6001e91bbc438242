"""`pedjax train`."""

import argparse

from pedjax import data_arguments
from pedjax.config import load_config, preset_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Change any setting with --config.KEY=VALUE, such as --config.data.root=DIR."
    parser.add_argument(
        "--config", required=True, help=f"a config file, or a preset: {', '.join(preset_names())}"
    )
    parser.add_argument(
        "--workdir",
        required=True,
        type=data_arguments.local_path,
        help="the run's folder; a run found there is resumed",
    )
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    config = load_config(args.config, args.overrides)
    from pedjax.training import train_and_evaluate

    train_and_evaluate(config, args.workdir)
