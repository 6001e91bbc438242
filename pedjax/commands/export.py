"""`pedjax export`."""

import argparse
import logging
from pathlib import Path

from pedcore.errors import UserError
from pedjax import data_arguments
from pedjax.models import MODEL_HELP, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument(
        "--out",
        required=True,
        type=data_arguments.local_path,
        help="the .safetensors file to write",
    )
    parser.add_argument("--step", type=int, help="this checkpoint of a run, not the newest")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".safetensors":
        raise UserError(f"{args.out}: the extension picks the format; use .safetensors")
    if args.out.resolve() == Path(args.model).resolve():
        raise UserError(f"{args.out} is the model itself; give --out another name")
    model = open_model(args.model, args.step)
    model.export(args.out)
    logging.getLogger("pedjax").info("Wrote %s to %s.", model.name, args.out)
