"""Times SDFF beside OpenCV's HOG people detector on 640x480 frames.

    python -m bench.sdff_speed FOLDER [--models sdff-inria-fast sdff-inria]

Dollár's compiled ACF takes a third of the time of HOG on one thread, so that is the mark for
stage 1. Each time runs from an RGB array to boxes, one frame at a time, after a warm-up.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import pedjax
from pedcore.devices import describe_devices
from pedcore.images import IMAGE_SUFFIXES, read_image


def milliseconds(detect: Callable[[np.ndarray], object], frames: list[np.ndarray]) -> float:
    """The mean over the frames of the median of three passes."""
    detect(frames[0])
    times = np.zeros((3, len(frames)))
    for index in np.ndindex(times.shape):
        start = time.perf_counter()
        detect(frames[index[1]])
        times[index] = time.perf_counter() - start
    return 1000 * float(np.median(times, axis=0).mean())


def hog_milliseconds(frames: list[np.ndarray], threads: int) -> float:
    hog, usual = cv2.HOGDescriptor(), cv2.getNumThreads()
    hog.setSVMDetector(np.asarray(cv2.HOGDescriptor.getDefaultPeopleDetector()))
    detect = functools.partial(hog.detectMultiScale, winStride=(8, 8), padding=(32, 32), scale=1.05)
    cv2.setNumThreads(threads)
    taken = milliseconds(detect, frames)
    cv2.setNumThreads(usual)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of images; they are resized to 640x480")
    parser.add_argument("--models", nargs="+", default=["sdff-inria-fast", "sdff-inria"])
    parser.add_argument("--frames", type=int, default=16, help="how many, evenly spread")
    args = parser.parse_args()

    paths = sorted(path for path in args.folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    chosen = np.linspace(0, len(paths) - 1, args.frames, dtype=int)
    frames = [cv2.resize(read_image(paths[index]), (640, 480)) for index in chosen]
    one, every = (hog_milliseconds(frames, threads) for threads in (1, cv2.getNumThreads()))
    print(f"{describe_devices()}, {len(frames)} frames")
    print(f"HOG: {one:.1f} ms on one thread, {every:.1f} ms on {cv2.getNumThreads()}")
    for model in args.models:
        taken = milliseconds(pedjax.load(model), frames)
        print(
            f"{model}: {taken:.1f} ms, which is {taken / one:.2f} and {taken / every:.2f} of those"
        )


if __name__ == "__main__":
    main()
