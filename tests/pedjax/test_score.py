"""`pedjax score`: the official values, every form of detections, and each mistake's message."""

import html.parser
import json
import shutil
import subprocess
import sys

import pytest

import pedjax
from pedjax.plots import curves_figure
from tests.small_datasets import SCENES, write, write_layout

PROTOCOL_OF_VARIANT = {"new": "caltech-new", "new_rounded": "caltech-new-rounded"}
INRIA_MISS_RATES = {
    "acf": 17.4298,
    "ldcf": 13.1753,
    "acf_retrained": 20.7762,
    "hog": 42.9504,
    "detr": 10.7706,
}
# Two of the three people in the held-out scenes are found, after one false positive. With three
# images, that counts only at the last two of the nine references.
FOUND = [
    (1, (100, 40, 25, 61), 0.9),
    (0, SCENES["held"][0].people[0], 0.8),
    (2, SCENES["held"][2].people[0], 0.7),
]
MISS_RATE = 100 * (1 / 3) ** (2 / 9)


@pytest.fixture
def score(command):
    def run(*args):
        result = command("score", *args, "--json")
        assert result.status == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()]

    return run


@pytest.fixture
def refusal(command):
    def run(*args):
        result = command("score", *args)
        assert (result.status, result.out) == (2, "")
        assert len(result.err.splitlines()) <= 2
        return result.err

    return run


def rows(template, key=lambda image: image):
    return "".join(template.format(key(image), *box, value) + "\n" for image, box, value in FOUND)


def coco_results(first_id=1, category=1):
    return [
        {"image_id": first_id + image, "category_id": category, "bbox": box, "score": value}
        for image, box, value in FOUND
    ]


def detect_lines(names):
    lines = []
    for index, (name, frame) in enumerate(names):
        here = [(box, value) for image, box, value in FOUND if image == index]
        boxes, scores = [box for box, _ in here], [value for _, value in here]
        lines.append(json.dumps({"image": name, "frame": frame, "boxes": boxes, "scores": scores}))
    return "\n".join(lines) + "\n"


CALTECH_ROWS = rows("{},{},{},{},{},{}", lambda image: 30 * image + 30)
CSV = "image,x,y,w,h,score\n" + rows("{:04d}.png,{},{},{},{},{}")


def test_every_official_value_is_matched(public_data, score):
    folder = public_data / "benchmarks"
    cases = json.loads((folder / "golden.json").read_text())
    assert len(cases) >= 22
    for case in cases:
        options = case.get("options", {})
        flags = ["--shrink"] if options.get("shrink_detections") else []
        if options.get("variant") in PROTOCOL_OF_VARIANT:
            flags.append(f"--protocol={PROTOCOL_OF_VARIANT[options['variant']]}")
        expected = case["miss_rate_percent"] | case.get("extra_miss_rate_percent", {})
        for truth in [case["ground_truth"], *case.get("equivalent_ground_truth", [])]:
            (result,) = score(folder / truth, folder / case["detections"], *flags)
            rates = {name: result["miss_rate"][name] for name in expected}
            assert rates == pytest.approx(expected, abs=1e-6), (case["name"], truth)


def test_published_detectors_on_inria(public_data, score):
    files = [public_data / f"data/detections/inria_test_{name}.csv" for name in INRIA_MISS_RATES]
    results = score(public_data / "data/INRIAPerson", *files)
    rates = [result["miss_rate"]["reasonable"] for result in results]
    assert rates == pytest.approx(list(INRIA_MISS_RATES.values()), abs=5e-5)
    for result, rate in zip(results, rates, strict=True):
        low, high = result["interval"]["reasonable"]
        assert low < rate < high
    # LDCF's and ACF's own intervals overlap, but on the same images LDCF is clearly better.
    assert results[1]["interval"]["reasonable"][1] > results[0]["interval"]["reasonable"][0]
    assert results[1]["difference"]["interval"]["reasonable"][1] < 0
    assert results[1]["difference"]["miss_rate"]["reasonable"] == rates[1] - rates[0]


def test_inrias_own_labels_take_results_in_caltechs_form(public_data):
    (result,) = pedjax.score(public_data / "data/INRIAPerson", public_data / "benchmarks/inria/res")
    assert (result.name, round(result.miss_rate["reasonable"], 2)) == ("ACF", 17.28)


def test_scoring_starts_without_jax_or_tfds(tmp_path):
    arguments = ["score", str(write_layout("coco", tmp_path)), str(write(tmp_path / "a.csv", CSV))]
    program = (
        f"import sys; from pedjax.cli import main; assert main({arguments}) == 0; "
        "assert not {'jax', 'tensorflow_datasets', 'matplotlib'} & set(sys.modules)"
    )
    assert "COCO AP50" in subprocess.check_output([sys.executable, "-c", program], text=True)


def mot_rows():
    return "".join(
        f"{i + 1},-1,{x + 1},{y + 1},{w},{h},{s},-1,-1,-1\n" for i, (x, y, w, h), s in FOUND
    )


FORMS = {
    "coco": ("coco", "a.json", json.dumps(coco_results(100, 7) + coco_results(100, 3))),
    "citypersons": ("citypersons", "a.json", json.dumps(coco_results())),
    "citypersons from matlab": ("citypersons", "a.json", json.dumps(coco_results(1.0, 1.0))),
    "csp text": ("citypersons", "val_det.txt", rows("{:f} {} {} {} {} {}", lambda i: i + 1)),
    "csv": ("yolo", "a.csv", CSV),
    "csv without header": ("yolo", "a.csv", CSV.partition("\n")[2]),
    "csv from a spreadsheet": (
        "yolo",
        "a.csv",
        "\ufeffRun 3, final;;;;;\r\n;;;;;\r\nScore;Image;X;Y;Width;Height\r\n"
        + rows('{5};"{0:04d}.PNG";{1};{2};{3};{4}\r').replace("0.", "0,").replace(",PNG", ".PNG"),
    ),
    "csv of corners": (
        "yolo",
        "a.tsv",
        "file\tx1\ty1\tx2\ty2\tconf\n"
        + "".join(f"{i:04d}\t{x}\t{y}\t{x + w}\t{y + h}\t{s}\n" for i, (x, y, w, h), s in FOUND),
    ),
    "caltech": ("caltech", "res/A/set06/V000.txt", CALTECH_ROWS + "31,9,9,20,50,5\n"),
    "caltech with spaces": (
        "caltech",
        "set06/V000.txt",
        rows("{:e} {} {} {} {} {}", lambda i: 30 * i + 30),
    ),
    "mot": ("mot", "SEQ-02/det/det.txt", mot_rows()),
    "idl": (
        "eth",
        "a.idl",
        "".join(
            f'"left/image_{i:08d}_0.png": ({x}, {y}, {x + w}, {y + h}):{s};\n'
            for i, (x, y, w, h), s in FOUND
        ),
    ),
    "detect on images": (
        "voc",
        "a.jsonl",
        detect_lines((f"C:\\a\\v00{i}.png", 0) for i in range(3)),
    ),
    "detect on a video": (
        "caltech",
        "a.json",
        detect_lines(("data/set06/V000.seq", frame) for frame in (29, 59, 89, 3)),
    ),
    "detect on frames": (
        "mot",
        "a.jsonl",
        detect_lines(
            [*((f"SEQ-02/img1/00000{i}.png", 0) for i in (1, 2, 3)), ("B/img1/000001.png", 0)]
        ),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_detections_gives_the_miss_rate_worked_by_hand(form, score, tmp_path):
    layout, name, content = FORMS[form]
    truth, file = write_layout(layout, tmp_path), write(tmp_path / "found" / name, content)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "found")
    for result in score(truth, file, tmp_path / "found", archive):
        assert result["miss_rate"]["reasonable"] == pytest.approx(MISS_RATE)


def test_caltechs_older_form_with_a_file_for_each_frame(score, refusal, tmp_path):
    truth = write_layout("caltech", tmp_path)
    for image, box, value in FOUND:
        name = f"res/set06/V000/I{30 * image + 29:05d}.txt"
        file = write(tmp_path / name, " ".join(map(str, [*box, value])))
    assert score(truth, tmp_path / "res")[0]["miss_rate"]["reasonable"] == pytest.approx(MISS_RATE)
    file.unlink()
    assert "I00089.txt is missing" in refusal(truth, tmp_path / "res")


def test_a_folder_of_detectors_with_videos_to_skip_and_one_to_shrink(command, tmp_path):
    padded = "".join(
        f"{30 * i + 30},{x},{y - 0.14 * h},{w},{1.28 * h},{s}\n" for i, (x, y, w, h), s in FOUND
    )
    write(tmp_path / "res/HOG/set06/V000.txt", padded)
    write(tmp_path / "res/Ours/set06/V000.txt", CALTECH_ROWS)
    write(tmp_path / "res/Ours/ev-Reasonable.mat", "")
    write(tmp_path / "res/Ours/set09/V001.txt", CALTECH_ROWS)
    arguments = "score", write_layout("caltech", tmp_path), tmp_path / "res", "--json"
    result = command(*arguments, "--shrink-only=hog")
    hog, ours = map(json.loads, result.out.splitlines())
    assert (hog["name"], ours["name"]) == ("HOG", "Ours")
    assert hog["miss_rate"]["overlap_75"] == ours["miss_rate"]["overlap_75"] < 100
    assert "skipped 1 videos" in result.err
    assert "--shrink-only=HOG" in command(*arguments).err


def test_a_folder_of_zips_holds_a_detector_in_each(score, tmp_path):
    write(tmp_path / "one/set06/V000.txt", CALTECH_ROWS)
    for name in "AB":
        shutil.make_archive(tmp_path / "res" / name, "zip", tmp_path / "one")
    first, second = score(write_layout("caltech", tmp_path), tmp_path / "res")
    assert (first["name"], second["name"]) == ("A", "B")
    assert second["difference"]["interval"]["reasonable"] == [0, 0]


@pytest.mark.parametrize(
    ("layout", "name", "content"),
    [
        ("citypersons", "a.json", "[]"),
        ("coco", "a.csv", "image,x,y,w,h,score\n"),
        ("caltech", "set06/V000.txt", ""),
    ],
)
def test_no_detections_score_100(layout, name, content, score, tmp_path):
    (result,) = score(write_layout(layout, tmp_path), write(tmp_path / name, content))
    assert (result["miss_rate"]["reasonable"], result["interval"]["reasonable"]) == (
        100,
        [100, 100],
    )


MISTAKES = {
    "unknown id": (
        "citypersons",
        "a.json",
        json.dumps(coco_results(2)),
        "detection 3: the ground truth has no image",
    ),
    "unknown name": (
        "yolo",
        "a.csv",
        CSV + "b.png,1,1,9,9,1",
        "line 5: the ground truth has no image 'b.png'",
    ),
    "another split": (
        "yolo",
        "a.csv",
        CSV.replace("0002", "train/0002"),
        "line 4: the ground truth has no image",
    ),
    "unknown frame": ("caltech", "set06/V000.txt", "900,1,1,9,9,1", "no frame 900"),
    "frames from 0": ("caltech", "set06/V000.txt", "29,1,1,9,9,1", "count from 1"),
    "wrong category": ("citypersons", "a.json", json.dumps(coco_results(1, 0)), "category_id"),
    "nan in json": (
        "citypersons",
        "a.json",
        json.dumps(coco_results()).replace("0.8", "NaN"),
        "detection 2: NaN",
    ),
    "nan in csv": ("yolo", "a.csv", CSV + "0000.png,nan,1,9,9,1", "line 5: NaN"),
    "nan in text": (
        "caltech",
        "set06/V000.txt",
        "30,NaN,NaN,NaN,NaN,1\n" + CALTECH_ROWS,
        "line 1: NaN",
    ),
    "bad first row": ("yolo", "a.csv", CSV.replace("\n", "\n0000.png,,,,,1\n", 1), "line 2"),
    "missing video": (
        "caltech",
        "set06/V001.txt",
        CALTECH_ROWS,
        "no file for the video set06/V000",
    ),
    "cut-off json": ("citypersons", "a.json", json.dumps(coco_results())[:-30], "cut off"),
    "empty json": ("citypersons", "a.json", "", "cut off"),
    "cut-off text": ("caltech", "set06/V000.txt", CALTECH_ROWS[:-9], "line 3"),
    "cut-off csv": ("yolo", "a.csv", CSV[:-9], "line 4"),
    "cut-off zip": ("caltech", "a.zip", "PK\3\4", "cut-off"),
    "decimal commas": ("yolo", "a.csv", CSV.replace(",0.", ",0,"), "decimals with a point"),
    "no scores": ("yolo", "a.csv", CSV.replace("score", "class"), "no column 'score'"),
    "prose": ("yolo", "a.txt", "To be written.", "no rows of numbers"),
    "image not run": ("voc", "a.jsonl", detect_lines([("v000.png", 0)]), "no line for v001"),
    "image run twice": ("voc", "a.jsonl", detect_lines([("v000.png", 0)] * 2), "v000 again"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_place(mistake, refusal, tmp_path):
    layout, name, content, expected = MISTAKES[mistake]
    file = write(tmp_path / name, content)
    message = refusal(write_layout(layout, tmp_path), file)
    assert str(file) in message
    assert expected in message


@pytest.mark.parametrize(
    ("truth", "found"),
    [
        ("citypersons/val_gt.json", "citypersons/val_dt_csp.json"),
        ("citypersons/anno_val.mat", "citypersons/val_dt_csp.json"),
        ("caltech/annotations.zip", "caltech/res_hog.zip"),
        ("caltech/annotations_new_rebuilt.zip", "caltech/res_hog.zip"),
        ("eth/lp-annot.idl", "eth/res/synthetic"),
        ("../data/INRIAPerson", "../data/detections/inria_test_acf.csv"),
    ],
)
def test_swapped_arguments(truth, found, public_data, refusal):
    folder = public_data / "benchmarks"
    assert "the order is GROUND_TRUTH DETECTIONS" in refusal(folder / found, folder / truth)


def test_a_protocol_is_asked_for_or_refused_but_never_guessed(public_data, refusal):
    folder = public_data / "benchmarks"
    new = folder / "caltech/annotations_new_rebuilt.zip", folder / "caltech/res_acfpp.zip"
    assert "--protocol=caltech-new-rounded" in refusal(*new)
    inria = folder / "inria/annotations", folder / "inria/res"
    assert "does not apply" in refusal(*inria, "--protocol=caltech")


def test_the_table_names_both_heavy_settings(public_data, command):
    folder = public_data / "benchmarks/citypersons"
    table = command("score", folder / "val_gt.json", folder / "val_dt_csp.json").out
    cells = [line.split()[:5] for line in table.splitlines()]
    assert ["heavy", "50+", "0.2-0.65", "735", "40.58"] in cells
    assert ["heavy_reploss", "50+", "0-0.65", "972", "49.31"] in cells


def test_the_legend_ranks_the_detectors(tmp_path, command):
    truth = write_layout("coco", tmp_path)
    files = [write(tmp_path / "_$a^$.csv", CSV), write(tmp_path / "none.json", "[]")]
    (axes,) = curves_figure(pedjax.score(truth, files), "all").axes
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["100.00%  none", f"{MISS_RATE:.2f}%  _$a^$"]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert command("score", truth, *files, "--plot", tmp_path / "a.pdf").status == 0
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_the_mistakes_and_keeps_names_as_text(tmp_path, command):
    truth, name = write_layout("coco", tmp_path), "<marquee>a&amp;"
    arguments = "score", truth, write(tmp_path / f"{name}.csv", CSV), "--report", tmp_path / "out"
    assert command(*arguments).status == 0
    page = Page(tmp_path / "out/index.html")
    assert name in page.text and "marquee" not in page.tags
    for expected in ("Background: 1", "Duplicate: 0", "Missed: 1 of 3", "0001.png"):
        assert expected in page.text
    assert page.tags.count("img") == 3  # The curves, the false positive and the miss.

    shutil.rmtree(truth / "val2017")
    shutil.rmtree(truth / "train2017")
    assert command(*arguments).status == 0
    page = Page(tmp_path / "out/index.html")
    assert (page.tags.count("img"), page.tags.count("figure")) == (1, 2)


def test_outputs_stay_out_of_inputs(tmp_path, refusal):
    truth, found = write_layout("coco", tmp_path), write(tmp_path / "a.csv", CSV)
    assert "into the input" in refusal(truth, found, "--plot", truth / "val2017/0000.png")
    assert "into the input" in refusal(truth, found, "--report", truth)


@pytest.fixture
def camera(tmp_path):
    """Labels for one person in camA/1.jpg, and a way to write detections beside them."""
    labels = {
        "images": [{"id": 1, "file_name": "camA/1.jpg"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 30, 70]}],
        "categories": [{"id": 1, "name": "person"}],
    }
    truth = write(tmp_path / "data/labels.json", json.dumps(labels))
    return lambda *lines: (truth, write(tmp_path / "found.csv", "\n".join(lines)))


def test_a_namesake_in_another_folder_is_an_unknown_image(camera, refusal):
    for name in ("camA/1.jpg", "1.jpg", "/home/images/1.jpg"):
        (result,) = pedjax.score(*camera("image,x,y,w,h,score", f"{name},10,10,30,70,.9"))
        assert result.miss_rate["all"] == 0
    assert "no image" in refusal(*camera("image,x,y,w,h,score", "camB/1.jpg,10,10,30,70,.9"))


def test_other_classes_in_a_table_are_not_pedestrians(camera, refusal):
    header = "image,x,y,w,h,score,class,name"
    found = "1.jpg,10,10,30,70,.9,{},x", "1.jpg,90,10,30,70,.8,{},y"
    for classes, expected in ((("Person", "car"), 0), (("car", "Person"), 100)):
        (result,) = pedjax.score(*camera(header, *map(str.format, found, classes)))
        assert result.miss_rate["all"] == expected
    assert "none is called person" in refusal(*camera(header, *map(str.format, found, (0, 2))))
