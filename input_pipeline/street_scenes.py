"""Generated street scenes, so that a detector can be trained and scored with no data at hand.

Poles, trees, signs, bollards and cars stand among the people, and take their random colours from
the same palette. A detector has to learn the shape of a walker.
"""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from input_pipeline.example import Example, Split
from pedcore.boxes import PEDESTRIAN_ASPECT
from pedcore.errors import UserError

STREET_SCENES = "street-scenes"  # Stands for a path, wherever a data set is named.
SCENE_SIZE = (128, 224)

_SCENES = {"train": 1500, "test": 200}
_SHORTEST, _TALLEST = 32, 96
_MIN_VISIBLE = 0.65  # A figure that shows less of itself is an ignore region.

Point = tuple[float, float]


@functools.cache
def street_scenes(split: str) -> Split:
    """The "train" or "test" scenes. They are the same every time, and the two share none."""
    if split not in _SCENES:
        raise UserError(f"{STREET_SCENES} has no split {split!r}; use train or test")
    seed = list(_SCENES).index(split)
    scenes = [
        _scene(f"{split}_{index:04d}", np.random.default_rng([seed, index]))
        for index in range(_SCENES[split])
    ]
    return Split(split, scenes, "plain")


class _Painter:
    """Draws in units of an object's height, from its foot, with y pointing up.

    A fourth channel records which figure each pixel shows, or 0.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.canvas = np.zeros((*SCENE_SIZE, 4), np.uint8)
        self.foot, self.unit, self.owner = (0.0, float(SCENE_SIZE[0])), 1.0, 0

    def colour(self, greys: tuple[int, int] = (20, 130), spread: int = 70) -> list[int]:
        grey, tint = self.random.uniform(*greys), self.random.uniform(-spread, spread, 3)
        return [*(grey + tint).clip(0, 255).astype(int).tolist(), self.owner]

    def line(self, points: Sequence[Point], width: float, colour: list[int]) -> None:
        pixels = np.array([self._pixel(point) for point in points])
        cv2.polylines(self.canvas, [pixels], False, colour, max(1, round(width * self.unit)))

    def block(self, corner: Point, opposite: Point, colour: list[int]) -> None:
        cv2.rectangle(self.canvas, self._pixel(corner), self._pixel(opposite), colour, -1)

    def disc(self, centre: Point, radius: float, colour: list[int]) -> None:
        cv2.circle(self.canvas, self._pixel(centre), round(radius * self.unit), colour, -1)

    def _pixel(self, point: Point) -> tuple[int, int]:
        return int(self.foot[0] + point[0] * self.unit), int(self.foot[1] - point[1] * self.unit)


def _scene(name: str, random: np.random.Generator) -> Example:
    painter = _Painter(random)
    _street(painter)
    things = [_walker] * random.integers(0, 7) + random.choice(_CLUTTER, 4).tolist()
    heights = _SHORTEST * (_TALLEST / _SHORTEST) ** np.sort(
        random.random(len(things))
    )  # Far first.
    boxes: list[tuple[float, ...]] = []
    painted = []
    for index, height in zip(random.permutation(len(things)), heights, strict=True):
        x = random.uniform(0.2 * height, SCENE_SIZE[1] - 0.2 * height)
        y = 60 + 0.55 * height + random.uniform(-12, 12)
        is_walker = things[index] is _walker
        painter.foot, painter.unit, painter.owner = (x, y), height, is_walker * (len(boxes) + 1)
        things[index](painter)
        if is_walker:
            half_width = PEDESTRIAN_ASPECT * height / 2
            boxes.append((x - half_width, y - height, x + half_width, y))
            painted.append(np.count_nonzero(painter.canvas[..., 3] == painter.owner))

    shown = np.bincount(painter.canvas[..., 3].ravel(), minlength=len(boxes) + 1)[1:]
    clear, figures = shown >= _MIN_VISIBLE * np.array(painted), np.reshape(boxes, (-1, 4))
    photograph = functools.partial(_photograph, painter.canvas, int(random.integers(2**32)))
    return Example(name, photograph, figures[clear], figures[clear], figures[~clear])


def _photograph(canvas: np.ndarray, seed: int) -> np.ndarray:
    """Softens the drawing and adds grain."""
    image = cv2.GaussianBlur(cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB), (3, 3), 0.6)
    noise = np.random.default_rng(seed).integers(-8, 9, image.shape, np.int16)
    return (image + noise).clip(0, 255).astype(np.uint8)


def _street(painter: _Painter) -> None:
    """Sky, house fronts with windows, pavement and road, in the pale colours of distance."""
    random, (top, right) = painter.random, SCENE_SIZE
    pale = functools.partial(painter.colour, (140, 210), 18)
    painter.block((0, 0), (right, top), pale())
    left = -random.uniform(0, 30)
    while left < right:
        width, roof, glass = random.uniform(30, 80), random.uniform(95, top + 20), pale()
        painter.block((left, 0), (left + width, roof), pale())
        for x in np.arange(left + 4, left + width - 8, random.uniform(11, 18)):
            for y in np.arange(74, roof - 14, 20):
                painter.block((x, y), (x + 6, y + 12), glass)
        left += width
    painter.block((0, 0), (right, random.uniform(62, 72)), pale())
    painter.block((0, 0), (right, random.uniform(15, 45)), pale())


def _walker(painter: _Painter) -> None:
    random = painter.random
    skin, shirt, trousers = painter.colour(), painter.colour(), painter.colour()
    stride, swing, lean = random.uniform((0.04, 0.09, -0.03), (0.16, 0.18, 0.03))
    for side in (-1, 1):
        knee = (side * stride * random.uniform(0.6, 1), 0.26)
        painter.line([(side * 0.04, 0.5), knee, (side * stride, 0.04)], 0.07, trousers)
        shoulder, hand = (lean + side * 0.08, 0.79), (side * swing, random.uniform(0.46, 0.6))
        painter.line([shoulder, (side * swing * 0.9, 0.65), hand], 0.045, shirt)
    painter.line([(0, 0.55), (lean, 0.76)], random.uniform(0.14, 0.19), shirt)
    painter.disc((1.5 * lean, 0.93), 0.07, skin)


def _pole(painter: _Painter) -> None:
    height, width = painter.random.uniform((0.9, 0.03), (1.8, 0.08))
    painter.line([(0, 0), (0, height)], width, painter.colour())
    painter.disc((0, height), 0.07, painter.colour())


def _tree(painter: _Painter) -> None:
    painter.line([(0, 0), (0, 1)], 0.1, painter.colour())
    leaves = painter.colour()
    for x, y in painter.random.uniform((-0.2, 0.95), (0.2, 1.3), (4, 2)):
        painter.disc((x, y), 0.18, leaves)


def _sign(painter: _Painter) -> None:
    """A board on an easel, under a lamp: much the same outline as a walker's."""
    legs, half_width = painter.colour(), painter.random.uniform(0.1, 0.15)
    for side in (-1, 1):
        painter.line([(side * 0.13, 0.02), (side * 0.04, 0.5)], 0.035, legs)
    painter.block((-half_width, 0.45), (half_width, 0.82), painter.colour())
    painter.disc((0, 0.91), 0.08, painter.colour())


def _bollard(painter: _Painter) -> None:
    painter.line([(0, 0.06), (0, painter.random.uniform(0.3, 0.6))], 0.16, painter.colour())


def _car(painter: _Painter) -> None:
    body, tyres = painter.colour(), painter.colour()
    painter.block((-0.6, 0.08), (0.6, 0.32), body)
    painter.block((-0.35, 0.3), (0.3, 0.52), body)
    painter.block((-0.3, 0.34), (0.25, 0.48), painter.colour())
    for x in (-0.36, 0.36):
        painter.disc((x, 0.1), 0.1, tyres)


_CLUTTER: np.ndarray = np.array([_pole, _pole, _tree, _sign, _bollard, _car])
