"""Each format gives the scenes that were written in it, and the real files give known counts."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from input_pipeline import files
from input_pipeline.datasets import open_split, split_names
from pedcore.errors import UserError
from tests.small_datasets import LAYOUTS, SCENES, write, write_layout, write_vbb

TEXT_SUFFIXES = (".txt", ".idl", ".json", ".xml", ".yaml")


def assert_gives_the_scenes(path, protocol):
    for name, scenes in zip(("TRAIN", None), SCENES.values(), strict=True):
        split = open_split(path, name)
        assert split.protocol == protocol
        for example, scene in zip(split.examples, scenes, strict=True):
            np.testing.assert_allclose(example.boxes, np.reshape(scene.corners, (-1, 4)))
            np.testing.assert_allclose(example.visible_boxes, example.boxes)
            np.testing.assert_array_equal(example.load_image(), scene.pixels)
            assert not len(example.ignore_boxes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_and_its_zip_give_the_scenes(layout, tmp_path):
    root = write_layout(layout, tmp_path)
    write(root / "__MACOSX/annotations/._anno_val.mat", b"\0\5")
    assert_gives_the_scenes(root, LAYOUTS[layout][1])
    archive = shutil.make_archive(tmp_path / "packed", "zip", root)
    assert_gives_the_scenes(archive, LAYOUTS[layout][1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_saved_on_windows_give_the_scenes(layout, tmp_path):
    root = write_layout(layout, tmp_path)
    for file in root.rglob("*"):
        if file.suffix in TEXT_SUFFIXES:
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
        elif file.suffix == ".png":
            file.rename(file.with_suffix(".PNG"))
    assert_gives_the_scenes(root, LAYOUTS[layout][1])


@pytest.mark.parametrize(
    ("layout", "labels"),
    [
        ("citypersons", "annotations/anno_val.mat"),
        ("caltech", "annotations"),
        ("caltech_new", "anno_test_1xnew"),
        ("inria", "Test/annotations"),
        ("eth", "bahnhof/annot.idl"),
        ("coco", "annotations/instances_val2017.json"),
        ("yolo", "data.yaml"),
        ("mot", "val/SEQ-02/gt/gt.txt"),
    ],
)
def test_the_path_of_the_labels_finds_the_images_around_it(layout, labels, tmp_path):
    examples = open_split(write_layout(layout, tmp_path) / labels).examples
    for example, scene in zip(examples, SCENES["held"], strict=True):
        np.testing.assert_array_equal(example.load_image(), scene.pixels)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("citypersons", "*/anno_val.mat"),
        ("citypersons_json", "*/val/*/*0_000019*.json"),
        ("caltech", "*/set06/*.vbb"),
        ("caltech_new", "anno_test*/*29.jpg.txt"),
        ("inria", "Test/*/*0.txt"),
        ("eth", "bahnhof/*.idl"),
        ("coco", "*/*val2017.json"),
        ("voc", "*/v000.xml"),
        ("mot", "val/*/*/gt.txt"),
    ],
)
def test_a_cut_off_label_file_is_named(layout, pattern, tmp_path):
    root = write_layout(layout, tmp_path)
    (file,) = root.glob(pattern)
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(UserError, match=f"{file.name}.*cut.off"):
        open_split(root)


@pytest.mark.parametrize("layout", ["coco", "inria", "eth", "caltech_frames"])
def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(layout, tmp_path):
    root = write_layout(layout, tmp_path)
    for file in root.rglob("*.png"):
        if file.read_bytes() == SCENES["held"][0].encoded():
            file.unlink()
    with pytest.raises(UserError, match="missing"):
        open_split(root).examples[0].load_image()


def test_citypersons_training_counts(public_data):
    examples = open_split(public_data / "benchmarks/citypersons/anno_train.mat").examples
    counts = np.array([len(example.boxes) for example in examples])
    assert (len(counts), counts.sum(), np.count_nonzero(counts)) == (2975, 12670, 2112)


def test_both_forms_of_citypersons_validation_agree(public_data):
    folder = public_data / "benchmarks/citypersons"
    forms = (open_split(folder / name).examples for name in ("anno_val.mat", "val_gt.json"))
    for first, second in zip(*forms, strict=True):
        assert (first.name, first.image_id) == (second.name, second.image_id)
        for field in ("boxes", "visible_boxes", "ignore_boxes"):
            np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


@pytest.mark.parametrize(
    ("folder", "split", "images", "people"),
    [
        ("INRIAPerson", "train", 614, 1237),
        ("INRIAPerson", None, 288, 589),
        ("Caltech", None, 65, 72),
        ("MOT15", None, 196, 1134),
    ],
)
def test_real_folders(public_data, folder, split, images, people):
    examples = open_split(public_data / "data" / folder, split).examples
    assert (len(examples), sum(len(example.boxes) for example in examples)) == (images, people)
    assert examples[-1].load_image().ndim == 3


def test_inria_trains_on_its_negatives_but_does_not_score_them(tmp_path):
    root = write_layout("inria", tmp_path)
    for split in ("Train", "Test"):
        write(root / split / "neg/no_person.png", SCENES["train"][1].encoded())
    assert [len(open_split(root, name).examples) for name in split_names(root)] == [5, 3]


def test_caltech_labels_and_frame_steps(tmp_path):
    root, box, half, none = (
        write_layout("caltech", tmp_path),
        (9, 9, 20, 60),
        (9, 9, 20, 30),
        [0] * 4,
    )
    objects = [("person", box, half), ("people", box, none), ("person-fa", box, none)]
    write_vbb(root / "annotations/set06/V000.vbb", [objects] * 59)
    (example,) = open_split(root, "test", frame_step=3).examples
    assert (example.frame, len(example.boxes), len(example.ignore_boxes)) == (29, 1, 1)
    assert example.visible_boxes.tolist() == [[9, 9, 29, 39]]
    assert [e.frame for e in open_split(root, "train", frame_step=3).examples] == [
        *range(2, 120, 3)
    ]


def test_caltech_reads_its_annotations_zip_where_it_lies(tmp_path):
    root = write_layout("caltech", tmp_path)
    shutil.make_archive(root / "annotations", "zip", root, "annotations")
    shutil.rmtree(root / "annotations")
    assert_gives_the_scenes(root, "caltech")


def test_vbb_files_that_could_be_anyones_need_the_protocol(tmp_path):
    write_vbb(tmp_path / "a/annotations/set00/V000.vbb", [[]] * 60)
    with pytest.raises(UserError, match="--protocol"):
        open_split(tmp_path / "a")
    for protocol, images in (("caltech", 2), ("eth", 60)):
        assert len(open_split(tmp_path / "a", protocol=protocol).examples) == images


def test_classes_are_matched_by_name_in_any_case(tmp_path):
    root = write_layout("coco", tmp_path)
    first = open_split(root, classes=["CAR"], ignore_classes=["person"]).examples[0]
    assert (first.boxes.tolist(), len(first.ignore_boxes)) == ([[1, 1, 10, 10]], 2)
    with pytest.raises(UserError, match=r"no class is called walker.*'car', 'Person'"):
        open_split(root, classes=["Walker"])


@pytest.mark.parametrize(
    ("layout", "file", "old", "new"),
    [
        (
            "coco",
            "annotations/instances_val2017.json",
            '"category_id": 7',
            '"iscrowd": 1, "category_id": 7',
        ),
        ("voc", "Annotations/v000.xml", "<difficult>0", "<difficult>1"),
        ("mot", "val/SEQ-02/gt/gt.txt", ",1,1,0.9", ",0,1,0.9"),
    ],
)
def test_flagged_boxes_are_ignore_regions(layout, file, old, new, tmp_path):
    root = write_layout(layout, tmp_path)
    write(root / file, (root / file).read_text().replace(old, new, 1))
    first, (flagged, other) = open_split(root).examples[0], SCENES["held"][0].corners
    assert (first.ignore_boxes.tolist(), first.boxes.tolist()) == ([flagged], [other])


def test_yolo_boxes_follow_a_turned_photograph_and_polygons_become_boxes(tmp_path):
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=orientation)
    write(tmp_path / "a.txt", "0 0.5 0.5 0.2 0.5\n0 0.1 0.1 0.3 0.1 0.2 0.4\n")
    write(tmp_path / "classes.txt", "Pedestrian\n")
    (example,) = open_split(tmp_path).examples
    assert example.load_image().shape == (200, 100, 3)
    np.testing.assert_allclose(example.boxes, [[40, 50, 60, 150], [10, 20, 30, 80]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 80 60 20 50", "pixels"),
        ("1 0.5 0.5 0.2 0.5 0.9", "predictions"),
        ("5 0.5 0.5 0.2 0.5", "no class 5"),
        ("1 nan 0.5 0.2 0.5", "NaN"),
    ],
)
def test_a_wrong_yolo_line_is_named(line, cause, tmp_path):
    root = write_layout("yolo", tmp_path)
    write(root / "labels/val/0000.txt", f"1 0.5 0.5 0.2 0.5\n{line}\n")
    with pytest.raises(UserError, match=f"0000.txt, line 2: .*{cause}"):
        open_split(root)


def test_an_empty_coco_file_does_not_leave_the_training_split_to_be_scored(tmp_path):
    root = write_layout("coco", tmp_path)
    write(root / "annotations/instances_val2017.json", "")
    with pytest.raises(UserError, match="cut off"):
        open_split(root)


def test_roboflows_layouts(tmp_path):
    settings = "train: ../train/images\nval: ../valid/images\nnames: [person]\n"
    write(tmp_path / "yolo/data.yaml", settings)
    for split in ("train", "valid"):
        write(tmp_path / f"yolo/{split}/images/a.png", SCENES["held"][0].encoded())
        write(tmp_path / f"yolo/{split}/labels/a.txt", "0 0.5 0.5 0.2 0.5")
        labels = {"images": [{"id": 0, "file_name": "a.png"}], "annotations": [], "categories": []}
        write(tmp_path / f"coco/{split}/_annotations.coco.json", json.dumps(labels))
    assert split_names(tmp_path / "yolo") == split_names(tmp_path / "coco") == ["train", "val"]
    assert [e.name for e in open_split(tmp_path / "yolo").examples] == ["valid/images/a.png"]


def test_mot17s_three_copies_of_a_sequence_count_once(tmp_path):
    for detector in ("DPM", "FRCNN", "SDP"):
        write(tmp_path / f"MOT17-02-{detector}/gt/gt.txt", "1,1,5,5,20,50,1,1,1\n")
        write(tmp_path / f"MOT17-02-{detector}/seqinfo.ini", "[Sequence]\nseqLength=4\n")
    assert len(open_split(tmp_path).examples) == 4


def test_paths_without_usable_labels(tmp_path, monkeypatch):
    root = write_layout("coco", tmp_path)
    (root / "loop").symlink_to(root)
    with pytest.raises(UserError, match="no split 'test'; it has train, val"):
        open_split(root, "test")
    with pytest.raises(UserError, match="no labels in a known format"):
        open_split(root / "val2017")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(UserError, match="larger than"):
        open_split(root)
    monkeypatch.setattr(files, "MAX_FILES", 5)
    with pytest.raises(UserError, match="more than 5 files"):
        open_split(root)
