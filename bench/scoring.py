"""Times `pedjax score` from command to answer, with the published detections and with many more.

python -m bench.scoring FOLDER     where FOLDER holds citypersons/ and caltech/ (docs/scoring.md)
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from input_pipeline.datasets import open_split
from input_pipeline.results import read_detections
from input_pipeline.submissions import write_submission
from pedcore.boxes import from_xywh
from pedcore.detections import Detections

CASES = {
    "CityPersons validation": ("citypersons/val_gt.json", "citypersons/val_dt_csp.json"),
    "the same from the .mat": ("citypersons/anno_val.mat", "citypersons/val_dt_csp.json"),
    "Caltech test": ("caltech/annotations.zip", "caltech/res_acfpp.zip"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print("| ground truth | detections | seconds | peak MB |\n|---|---|---|---|")
    for name, files in CASES.items():
        truth, published = (args.folder / file for file in files)
        for copies in args.copies:
            with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
                # In another process: a child's peak memory starts from that of its parent.
                many, count = pool.submit(
                    multiply, truth, published, copies, Path(scratch)
                ).result()
                found = published if copies == 1 else many
                seconds, megabytes = zip(
                    *(measure([truth, found]) for _ in range(args.runs)), strict=True
                )
            row = f"{count:,} | {statistics.median(seconds):.2f} | {max(megabytes):.0f}"
            print(f"| {name} | {row} |", flush=True)


def multiply(truth: Path, published: Path, copies: int, folder: Path) -> tuple[Path, int]:
    """Writes shifted copies of each detection, in the same format; gives their path and number."""
    split = open_split(truth)
    (found,) = read_detections(published, split)
    random = np.random.default_rng(0)
    per_image = []
    for image in range(len(split.examples)):
        rows = np.flatnonzero(found.images == image).repeat(copies)
        shifts = np.tile(random.normal(0, 8, (len(rows), 2)), 2)
        scores = found.scores[rows] * random.uniform(0.5, 1, len(rows))
        per_image.append(Detections(from_xywh(found.xywh[rows]) + shifts, scores))
    path = folder / ("many.json" if published.suffix == ".json" else "many")
    write_submission(path, split, per_image)
    return path, sum(map(len, per_image))


def measure(paths: Sequence[Path]) -> tuple[float, float]:
    """The wall time in seconds and the peak memory in MB of one whole command, on Linux."""
    start = time.perf_counter()
    command = [
        sys.executable,
        str(Path(__file__).parents[1] / "main.py"),
        "score",
        *map(str, paths),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    main()
