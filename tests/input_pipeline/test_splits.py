"""What a run trains on, and what is held out."""

from dataclasses import replace

import numpy as np
import pytest
from ml_collections import ConfigDict

from input_pipeline.datasets import open_split
from input_pipeline.example import Example, Split
from input_pipeline.scoring import miss_rates
from input_pipeline.splits import (
    check_images,
    evaluation_split,
    held_out_split,
    training_split,
    validation_cut,
)
from input_pipeline.validation_cut import apply_cut, choose_cut
from pedcore.config import base_config
from pedcore.detections import Detections
from pedcore.errors import UserError
from tests.small_datasets import SCENES, write, write_layout


def data_config(root, **settings):
    return ConfigDict(base_config("capnet").data.to_dict() | {"root": str(root)} | settings)


def split_of(sizes):
    box = np.array([[0.0, 0, 20, 50]])
    examples = [
        Example(f"{group}/{index}", lambda: None, box, box, group=f"video{group}")
        for group, size in enumerate(sizes)
        for index in range(size)
    ]
    return Split("train", examples, "plain")


def names(split):
    return [example.name for example in split.examples]


@pytest.mark.parametrize("seed", range(20))
def test_no_video_is_on_both_sides_of_a_cut(seed):
    random = np.random.default_rng(seed)
    split = split_of(random.integers(10, 100, random.integers(2, 40)))
    training, validation = apply_cut(split, choose_cut(split, 0.1))
    assert sorted(names(training) + names(validation)) == sorted(names(split))
    assert not {e.group for e in training.examples} & {e.group for e in validation.examples}
    assert 0.04 <= len(validation.examples) / len(split.examples) <= 0.5


def test_one_folder_gives_up_its_last_images():
    split = split_of([30])
    assert names(apply_cut(split, choose_cut(split, 0.1))[1]) == ["0/27", "0/28", "0/29"]


def test_a_recorded_cut_outlives_new_data_but_not_lost_data():
    cut = choose_cut(split_of([30]), 0.1)
    assert names(apply_cut(split_of([50, 9]), cut)[1]) == ["0/27", "0/28", "0/29"]
    with pytest.raises(UserError, match="no longer in the data set"):
        apply_cut(split_of([20]), cut)


def test_a_given_validation_split_is_used(tmp_path):
    data = data_config(write_layout("yolo", tmp_path))
    assert (len(training_split(data).examples), held_out_split(data).name) == (4, "val")
    assert validation_cut(data) == ()


def test_undivided_data_is_cut(undivided):
    data = data_config(undivided)
    assert (len(training_split(data).examples), names(held_out_split(data))) == (6, ["v002"])
    assert names(evaluation_split(data, None, "val")) == ["v002"]


def test_real_sequences_are_held_out_whole(public_data):
    data = data_config(public_data / "data/MOT15")
    assert validation_cut(data) == ("TUD-Campus",)
    assert len(training_split(data).examples) == 160


def test_scoring_the_training_images_is_refused(tmp_path):
    with pytest.raises(UserError, match="images that it trains on"):
        held_out_split(data_config(write_layout("coco", tmp_path), eval_split="Train"))


def test_the_classes_of_a_config_reach_every_split(tmp_path):
    root = write_layout("coco", tmp_path)
    data = data_config(root, classes="car", ignore_classes="PERSON")
    for split in (training_split(data), held_out_split(data), evaluation_split(data, root, None)):
        assert all(example.boxes.tolist() == [[1, 1, 10, 10]] for example in split.examples)
        assert len(split.examples[0].ignore_boxes)
    assert len(evaluation_split(data, root, None, classes="person").examples[0].boxes) == 2


def test_a_subset_of_a_benchmark_is_scored_by_its_own_labels(public_data):
    split = open_split(public_data / "benchmarks/citypersons/val_gt.json")
    subset = replace(split, examples=split.examples[::7])
    # Training leaves out people under 50 pixels, whom the setting "all" counts.
    rates = miss_rates(
        subset, [Detections(e.boxes, np.ones(len(e.boxes))) for e in subset.examples]
    )
    assert next(iter(rates)) == "reasonable"
    assert rates["large"] < 1 < 10 < rates["all"]


@pytest.fixture
def undivided(tmp_path):
    root = write_layout("voc", tmp_path)
    for file in root.glob("ImageSets/Main/*"):
        file.unlink()
    return root


@pytest.mark.parametrize("split", [None, "val"])
def test_an_exported_model_is_scored_on_its_own_cut_of_its_own_data(split, undivided):
    exported = data_config("", validation_cut=validation_cut(data_config(undivided)))
    assert names(evaluation_split(exported, str(undivided), split)) == ["v002"]
    stranger = data_config("", validation_cut=("elsewhere",))
    assert len(evaluation_split(stranger, str(undivided), None).examples) == 7


def test_trainval_gives_up_val(undivided):
    stems = sorted(file.stem for file in undivided.rglob("*.xml"))
    write(undivided / "ImageSets/Main/trainval.txt", "\n".join(stems))
    write(undivided / "ImageSets/Main/val.txt", "\n".join(stems[5:]))
    assert names(training_split(data_config(undivided))) == stems[:5]


def test_a_yolo_training_folder_gives_up_the_validation_folder_inside_it(tmp_path):
    root = write_yolo(tmp_path, "train/a", "val/b")
    write(root / "data.yaml", "train: images\nval: images/val\nnames: [person]\n")
    assert names(training_split(data_config(root))) == ["images/train/a.png"]


def test_yolo_labels_in_a_misnamed_folder_do_not_become_background(tmp_path):
    root = write_yolo(tmp_path, "train/day/a", "train/night/b")
    (root / "labels/train/night").rename(root / "labels/train/nite")
    with pytest.raises(UserError, match=r"nite/b\.txt: its image is missing"):
        open_split(root, "train", classes="0")


def write_yolo(root, *stems):
    for stem in stems:
        write(root / f"images/{stem}.png", SCENES["train"][0].encoded())
        write(root / f"labels/{stem}.txt", "0 .3 .5 .2 .7\n")
    return root


def test_shared_and_missing_images_are_found_before_training(undivided):
    def check(train, val):
        write(undivided / "ImageSets/Main/train.txt", train)
        write(undivided / "ImageSets/Main/val.txt", val)
        check_images(training_split(data_config(undivided)), held_out_split(data_config(undivided)))

    check("t000\nt002", "v000")
    with pytest.raises(UserError, match=r"t002\.png, are in both train and val"):
        check("t000\nt002", "v000\nt002")
    (undivided / "JPEGImages/v000.png").unlink()
    with pytest.raises(UserError, match="is missing"):
        check("t000\nt002", "v000")
