"""Imports go one way, and what needs no JAX starts without it."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = {"pedcore": 0, "input_pipeline": 1, "capnet_jax": 2, "sdff_jax": 2, "pedjax": 3}
NEVER = {"bench", "tests", "configs", "torch", "torchvision", "timm", "tensorflow", "pickle"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module.split(".")[0]


@pytest.mark.parametrize("package", LAYERS)
def test_imports_go_one_way(package):
    above = {name for name, layer in LAYERS.items() if layer >= LAYERS[package]} - {package}
    for path in (ROOT / package).rglob("*.py"):
        assert not {*imported_packages(path)} & (above | NEVER), path


def test_packages_readers_and_scoring_import_no_jax():
    modules = [
        *LAYERS,
        "input_pipeline.datasets",
        "input_pipeline.scoring",
        "pedjax.commands.score",
    ]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"jax", "flax", "tensorflow_datasets"} & {*loaded}


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    for package in LAYERS:
        for path in (ROOT / package).rglob("*.py"):
            assert ".".join(path.relative_to(ROOT).parent.parts) in listed
