"""Writes the two shipped SDFF models from a finished run of `sdff_inria_resnet18`.

python -m bench.sdff_ship RUN
"""

import argparse

import pedjax
from pedjax.models import SHIPPED_MODELS, StoredModel, open_model
from sdff_jax.compact import pack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    weights = open_model(parser.parse_args().run).weights
    stage1 = {"forest": weights["forest"]}
    for name, preset, kept in (
        ("sdff-inria", "sdff_inria_resnet18", stage1 | {"refiner": pack(weights["refiner"])}),
        ("sdff-inria-fast", "sdff_inria_fast", stage1),
    ):
        StoredModel(name, pedjax.load_config(preset), kept).export(SHIPPED_MODELS[name])


if __name__ == "__main__":
    main()
