"""Small data sets in the layouts in which they are published, written here from the same scenes."""

import io
import json
import struct
from dataclasses import dataclass

import numpy as np
import scipy.io
from PIL import Image

WIDTH, HEIGHT = 160, 128


@dataclass(frozen=True)
class Scene:
    pixels: np.ndarray
    people: list  # (x, y, w, h)

    def encoded(self, kind="png"):
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, kind)
        return file.getvalue()

    @property
    def corners(self):
        return [[x, y, x + w, y + h] for x, y, w, h in self.people]


def make_scene(seed, count):
    random = np.random.default_rng(seed)
    pixels = np.full((HEIGHT, WIDTH, 3), random.integers(120, 250, 3), np.uint8)
    people = []
    for slot in range(count):
        x, y, h = random.integers([8, 8, 60], [30, 30, 90]).tolist()
        x, w = x + 70 * slot, round(0.41 * h)
        pixels[y : y + h, x : x + w] = random.integers(0, 80, 3)
        people.append((x, y, w, h))
    return Scene(pixels, people)


# The second scene of each split has nobody in it.
SCENES = {
    "train": [make_scene(seed, count) for seed, count in enumerate([1, 0, 2, 1])],
    "held": [make_scene(10 + seed, count) for seed, count in enumerate([2, 0, 1])],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_mat(path, variables):
    file = io.BytesIO()
    scipy.io.savemat(file, variables)
    return write(path, file.getvalue())


def cells(values):
    array = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        array[0, index] = value
    return array


def write_seq(path, frames, *, image_format=1, trailer=8, stated_count=None):
    """`frames` are the bytes of PNG or JPEG files."""
    header = bytearray(1024)
    struct.pack_into("<I24siI", header, 0, 0xFEED, "Norpix seq".encode("utf-16-le"), 3, 1024)
    count = len(frames) if stated_count is None else stated_count
    fields = WIDTH, HEIGHT, 24, 8, WIDTH * HEIGHT * 3, image_format, count, 0, 0, 30.0
    struct.pack_into("<9Id", header, 548, *fields)
    stamp = struct.pack("<IH", 1_200_000_000, 5).ljust(trailer, b"\0")
    body = (struct.pack("<I", len(frame) + 4) + frame + stamp for frame in frames)
    return write(path, bytes(header) + b"".join(body))


def write_vbb(path, frames):
    """`frames` holds a list of (label, box, visible box) for each frame."""
    labels, lists = [], []
    for objects in frames:
        entries = np.empty(
            (1, len(objects)), [(key, object) for key in ("id", "pos", "occl", "posv")]
        )
        for index, (label, box, visible) in enumerate(objects):
            labels.append(label)
            entries[0, index] = len(labels), np.array([box]), int(any(visible)), np.array([visible])
        lists.append(entries if objects else np.zeros((0, 0)))
    table = {"nFrame": len(frames), "objLists": cells(lists), "objLbl": cells(labels)}
    return write_mat(path, {"A": table, "vers": 1.4})


def _splits(train, held):
    return zip((train, held), SCENES.values(), strict=True)


def _videos(root, train, held, repeat):
    for video, scenes in _splits(train, held):
        scenes = [scene for scene in scenes for _ in range(repeat)]
        write_seq(root / f"{video}.seq", [scene.encoded() for scene in scenes])
        objects = [[("person", box, (0, 0, 0, 0)) for box in scene.people] for scene in scenes]
        write_vbb(root / f"annotations/{video}.vbb", objects)


def caltech(root):
    _videos(root, "set00/V000", "set06/V000", repeat=30)


def caltech_new(root):
    caltech(root)
    for (folder, video), scenes in _splits(("train", "set00_V000"), ("test", "set06_V000")):
        for index, scene in enumerate(scenes):
            rows = "".join(
                "person {} {} {} {} 0 0 0 0 0 0 0\n".format(*box) for box in scene.people
            )
            name = f"anno_{folder}_1xnew/{video}_I{30 * index + 29:05d}.jpg.txt"
            write(root / name, "% bbGt version=3\n" + rows)


def caltech_frames(root):
    caltech(root)
    for video, scenes in _splits("set00/V000", "set06/V000"):
        (root / f"{video}.seq").unlink()
        for index, scene in enumerate(scenes):
            write(root / f"images/{video}/I{30 * index + 29:05d}.png", scene.encoded())


def inria_videos(root):
    _videos(root / "data-INRIA", "set00/V000", "set01/V000", repeat=1)


def _cityscapes(root):
    for (split, city), scenes in _splits(("train", "aachen"), ("val", "lindau")):
        stems = [f"{city}_{index:06d}_000019" for index in range(len(scenes))]
        for stem, scene in zip(stems, scenes, strict=True):
            write(root / f"leftImg8bit/{split}/{city}/{stem}_leftImg8bit.png", scene.encoded())
        yield split, city, list(zip(stems, scenes, strict=True))


def citypersons(root):
    for split, city, scenes in _cityscapes(root):
        images = [
            {
                "cityname": city,
                "im_name": f"{stem}_leftImg8bit.png",
                "bbs": np.array([[1, *box, 7, *box] for box in scene.people], np.uint8),
            }
            for stem, scene in scenes
        ]
        write_mat(root / f"annotations/anno_{split}.mat", {f"anno_{split}_aligned": cells(images)})


def citypersons_json(root):
    for split, city, scenes in _cityscapes(root):
        for stem, scene in scenes:
            objects = [{"label": "pedestrian", "bbox": box, "bboxVis": box} for box in scene.people]
            name = f"gtBboxCityPersons/{split}/{city}/{stem}_gtBboxCityPersons.json"
            write(root / name, json.dumps({"imgWidth": WIDTH, "objects": objects}, indent=1))


def inria(root):
    for split, scenes in _splits("Train", "Test"):
        for index, scene in enumerate(scenes):
            write(root / f"{split}/pos/crop{index:06d}.png", scene.encoded())
            lines = [
                "# PASCAL Annotation Version 1.00",
                f"Image size (X x Y x C) : {WIDTH} x {HEIGHT} x 3",
                'Database : "The INRIA Rhône-Alpes Annotated Person Database"',
                f"Objects with ground truth : {len(scene.people)} {{ }}",
            ]
            for number, (x1, y1, x2, y2) in enumerate(scene.corners, 1):
                lines += [
                    f'Center point on object {number} "PASperson" (X, Y) : ({x1 + 9}, {y1 + 9})',
                    f'Bounding box for object {number} "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : '
                    f"({x1}, {y1}) - ({x2}, {y2})",
                ]
            text = "\n".join(lines) + "\n"
            write(root / f"{split}/annotations/crop{index:06d}.txt", text.encode("latin-1"))


def _idl(root, files, image_name):
    for file, scenes in _splits(*files):
        lines = []
        for index, scene in enumerate(scenes):
            write((root / file).parent / image_name.format(index), scene.encoded())
            boxes = ", ".join(f"({x2}, {y1}, {x1}, {y2})" for x1, y1, x2, y2 in scene.corners)
            lines.append(f'"{image_name.format(index)}"' + (f": {boxes}" if boxes else ""))
        write(root / file, ";\n".join(lines) + ".\n")


def tud_brussels(root):
    files = "TUD-MotionPairs/positive/train-pos.idl", "TUD-Brussels/annotation.idl"
    _idl(root, files, "img-{:03d}-2.png")


def eth(root):
    _idl(root, ("train/seq0.idl", "bahnhof/annot.idl"), "left/image_{:08d}_0.png")


def coco(root):
    for split, scenes in _splits("train2017", "val2017"):
        images, annotations = [], []
        for index, scene in enumerate(scenes):
            write(root / f"{split}/{index:04d}.png", scene.encoded())
            size = {"width": WIDTH, "height": HEIGHT}
            images.append({"id": 100 + index, "file_name": f"{index:04d}.png", **size})
            for category, box in [(3, (1, 1, 9, 9)), *((7, box) for box in scene.people)]:
                annotations.append({"image_id": 100 + index, "category_id": category, "bbox": box})
        categories = [{"id": 3, "name": "car"}, {"id": 7, "name": "Person"}]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write(root / f"annotations/instances_{split}.json", json.dumps(content, indent=1))


def voc(root):
    for split, scenes in _splits("train", "val"):
        stems = [f"{split[0]}{index:03d}" for index in range(len(scenes))]
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(stems) + "\n")
        for stem, scene in zip(stems, scenes, strict=True):
            write(root / f"JPEGImages/{stem}.png", scene.encoded())
            objects = "".join(
                f"<object><name>person</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin>"
                f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
                for x1, y1, x2, y2 in scene.corners
            )
            write(root / f"Annotations/{stem}.xml", f"<annotation>\n{objects}</annotation>\n")


def yolo(root):
    write(
        root / "data.yaml", "train: images/train\nval: images/val\nnames:\n  0: car\n  1: person\n"
    )
    for split, scenes in _splits("train", "val"):
        for index, scene in enumerate(scenes):
            write(root / f"images/{split}/{index:04d}.png", scene.encoded())
            rows = [
                f"1 {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
                for x, y, w, h in scene.people
            ]
            if rows:
                write(root / f"labels/{split}/{index:04d}.txt", "".join(rows))


def mot(root):
    for sequence, scenes in _splits("train/SEQ-01", "val/SEQ-02"):
        rows = ["1,9,2,2,9,9,0,3,1\n"]  # a car
        for frame, scene in enumerate(scenes, 1):
            write(root / f"{sequence}/img1/{frame:06d}.png", scene.encoded())
            rows += [f"{frame},1,{x + 1},{y + 1},{w},{h},1,1,0.9\n" for x, y, w, h in scene.people]
        write(root / f"{sequence}/gt/gt.txt", "".join(rows))


# Each layout's writer, and the protocol that it is scored by.
LAYOUTS = {
    writer.__name__: (writer, protocol)
    for writer, protocol in [
        (citypersons, "citypersons"),
        (citypersons_json, "citypersons"),
        (caltech, "caltech"),
        (caltech_new, "caltech-new"),
        (caltech_frames, "caltech"),
        (inria, "inria"),
        (inria_videos, "inria"),
        (tud_brussels, "tud-brussels"),
        (eth, "eth"),
        (coco, "plain"),
        (voc, "plain"),
        (yolo, "plain"),
        (mot, "plain"),
    ]
}


def write_layout(name, folder):
    root = folder / "labelled"
    LAYOUTS[name][0](root)
    return root
