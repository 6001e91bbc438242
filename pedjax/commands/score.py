"""`pedjax score`: the official miss rates of detections in files."""

import argparse
import json
import logging

from pedcore.errors import UserError
from pedcore.protocols import get_protocol
from pedjax import data_arguments
from pedjax.score_table import format_table
from pedjax.scores import open_ground_truth, score_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ground_truth", metavar="GROUND_TRUTH", help="a data set's folder, zip or label file")
    add("detections", metavar="DETECTIONS", nargs="+", help="files, folders or zips")
    data_arguments.add_protocol(parser)
    add("--split", metavar="NAME", help="train, val or test (default: test, else val)")
    data_arguments.add_classes(parser)
    add("--shrink", action="store_true", help="shrink padded windows, as HOG's, to the person")
    add("--shrink-only", action="append", metavar="NAME", help="the same for this detector alone")
    add("--json", action="store_true", help="print one line of JSON for each detector")
    add(
        "--plot",
        type=data_arguments.local_path,
        metavar="FILE",
        help="draw the curves to a .png, .pdf or .svg file",
    )
    add(
        "--report",
        type=data_arguments.local_path,
        metavar="DIR",
        help="write a page that shows the mistakes",
    )
    add("--setting", default="reasonable", help="the one to plot and report (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    for output in filter(None, [args.plot, args.report]):
        data_arguments.refuse_overwrite(output, [args.ground_truth, *args.detections])
    truth = open_ground_truth(
        *(args.ground_truth, args.detections, args.split, args.protocol),
        *(args.classes, args.ignore_classes),
    )
    settings = get_protocol(truth.protocol).settings
    if args.setting not in settings:
        raise UserError(
            f"{truth.protocol} has no setting {args.setting!r}; use one of {', '.join(settings)}"
        )
    scores = score_files(truth, args.detections, args.shrink or args.shrink_only or False)

    # Matplotlib takes longer to import than the scoring does to run.
    if args.plot:
        from pedjax.plots import plot_curves

        plot_curves(scores, args.setting, args.plot)
    if args.report:
        from pedjax.report import write_report

        page = write_report(truth, scores, args.setting, args.report)
        logging.getLogger("pedjax").info("Report: %s", page)
    lines = [json.dumps(score.to_dict()) for score in scores]
    print("\n".join(lines) if args.json else format_table(scores))
