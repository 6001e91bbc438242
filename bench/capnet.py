"""CAPNet from image to boxes, beside the same network and weights in PyTorch.

    python -m bench.capnet [--backbone=hrnet_w18] [--size=1280x720] [--peers eager compiled]

It runs on a GPU if there is one. Each contender has a process of its own, which gives it its own
start-up time and peak memory, and they take turns, so that a busy machine slows all alike.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pedcore.boxes import iou

PEERS = ("eager", "channels-last", "compiled")

_detect: Callable[[], tuple[np.ndarray, np.ndarray]]  # Set in each contender's process.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="hrnet_w40")
    parser.add_argument("--size", default="640x480", help="WIDTHxHEIGHT")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--peers", nargs="*", default=PEERS[:2], choices=PEERS)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--cache", help="a compilation cache to use (default: an empty one)")
    args = parser.parse_args()

    names, spawn = ("pedjax", *args.peers), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = args.cache or f"{folder}/cache"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        with ProcessPoolExecutor(1, spawn) as process:
            print(process.submit(_write_weights, args, Path(folder)).result())
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        first = {n: p.submit(_start, n, args, Path(folder)).result() for n, p in processes.items()}
        times: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(args.rounds):
            for name, process in processes.items():
                times[name] += process.submit(_time_calls).result()

        ours = statistics.median(times["pedjax"])
        print("contender      ms/image  x pedjax  first image (s)  peak RAM (GB)  boxes in common")
        for name, process in processes.items():
            seconds, boxes = first[name]
            same = (iou(first["pedjax"][1], boxes).max(axis=0, initial=0) > 0.95).sum()
            median, memory = statistics.median(times[name]), process.submit(_peak_bytes).result()
            print(
                f"{name:13} {median * 1e3:9.1f} {median / ours:9.2f} {seconds:16.1f} "
                f"{memory / 1e9:14.2f} {same:9} of {len(boxes)}"
            )


def _write_weights(args: argparse.Namespace, folder: Path) -> str:
    from bench.capnet_weights import lively_variables, torch_state
    from capnet_jax.config import build_network, default_config
    from pedcore.devices import describe_devices
    from pedjax.models import StoredModel

    config = default_config()
    config.model.backbone, config.model.dtype = args.backbone, args.dtype
    config.test.max_side = max(map(int, args.size.split("x")))
    variables = lively_variables(build_network(config))
    StoredModel("bench", config, variables).export(folder / "pedjax.safetensors")
    safetensors.numpy.save_file(torch_state(variables), folder / "torch.safetensors")
    return f"CAPNet on {args.backbone}, {args.size}, {args.dtype}; {describe_devices()}"


def _start(name: str, args: argparse.Namespace, folder: Path) -> tuple[float, np.ndarray]:
    """Imports, loads and runs once; gives the time that took, and the boxes."""
    global _detect
    width, height = map(int, args.size.split("x"))
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    began = time.perf_counter()
    detect = _load_pedjax(folder) if name == "pedjax" else _load_torch(name, args, folder)
    _detect = functools.partial(detect, image)
    boxes, _ = _detect()
    return time.perf_counter() - began, boxes


def _load_pedjax(folder: Path) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    import pedjax

    detector = pedjax.load(folder / "pedjax.safetensors")

    def detect(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = detector(image, min_score=0)
        return found.xyxy, found.scores

    return detect


def _load_torch(
    name: str, args: argparse.Namespace, folder: Path
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    import torch

    from bench import torch_capnet

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # As in JAX.
    state = safetensors.numpy.load_file(folder / "torch.safetensors")
    model: Any = torch_capnet.TorchCAPNet(args.backbone).load(state).eval().to(device)
    if name != "eager":
        model = model.to(memory_format=torch.channels_last)
    if name == "compiled":
        model = torch.compile(model, mode="reduce-overhead" if device == "cuda" else "default")

    def detect(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, args.dtype == "bfloat16"):
            return torch_capnet.detect(model, image, device)

    return detect


def _time_calls() -> list[float]:
    _detect()  # Refills the caches after another contender's turn.
    times = []
    for _ in range(2):
        began = time.perf_counter()
        _detect()
        times.append(time.perf_counter() - began)
    return times


def _peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


if __name__ == "__main__":
    main()
