"""The shipped models, on photographs that they were not trained on."""

import dataclasses

import numpy as np
import pytest

import pedjax
from input_pipeline.datasets import open_split
from input_pipeline.scoring import miss_rates
from pedjax.evaluation import detect_split
from pedjax.models import SHIPPED_MODELS, open_model

PRESETS = {"sdff-inria-fast": "sdff_inria_fast", "sdff-inria": "sdff_inria_resnet18"}


def test_the_two_share_their_trees_and_fit_in_14_megabytes():
    fast, refined = (open_model(name).weights["forest"] for name in PRESETS)
    np.testing.assert_equal(fast, refined)
    assert sum(SHIPPED_MODELS[name].stat().st_size for name in PRESETS) < 14e6


@pytest.mark.parametrize("name", PRESETS)
def test_a_shipped_model_has_the_settings_of_the_preset_that_makes_it(name):
    assert open_model(name).config.to_dict() == pedjax.load_config(PRESETS[name]).to_dict()


@pytest.mark.parametrize("name", PRESETS)
def test_a_blank_or_tiny_image_shows_nobody(name):
    images = [np.full((240, 320, 3), 128, np.uint8), np.zeros((20, 20, 3), np.uint8)]
    assert [len(found) for found in pedjax.load(name)(images)] == [0, 0]


@pytest.mark.parametrize("name", PRESETS)
def test_a_shipped_model_beats_dollars_acf_on_a_quarter_of_inrias_test_set(name, public_data):
    split = open_split(public_data / "data/INRIAPerson", "test")
    split = dataclasses.replace(split, examples=split.examples[::4])
    rows = np.genfromtxt(
        public_data / "data/detections/inria_test_acf.csv", None, delimiter=",", names=True
    )
    acf = []
    for example in split.examples:
        own = rows[np.char.lower(rows["image"]) == f"{example.name}.jpg"]
        boxes = np.column_stack([own["x"], own["y"], own["x"] + own["w"], own["y"] + own["h"]])
        acf.append(pedjax.Detections(boxes, own["score"]))

    ours, theirs = (
        miss_rates(split, found) for found in (detect_split(pedjax.load(name), split), acf)
    )
    assert ours["reasonable"] < theirs["reasonable"] < 30
