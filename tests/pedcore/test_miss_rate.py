"""The vectorised miss rate and its bootstrap, against plain loops."""

import math

import numpy as np
import pytest

from pedcore import matching
from pedcore.average_precision import average_precision
from pedcore.bootstrap import Bootstrap, interval
from pedcore.labels import LABEL, DetectionSet, Role, plain_labels
from pedcore.matching import Matcher
from pedcore.miss_rate import Curve, trace_curves
from pedcore.mistakes import Cause, causes
from pedcore.protocols import PROTOCOLS

PLAIN = PROTOCOLS["plain"]


def random_case(seed, images=25):
    """Boxes on a coarse grid with few scores, so that ties and exact limits are common."""
    random = np.random.default_rng(seed)

    def boxes(count):
        return random.integers([0, 0, 2, 3], [8, 4, 6, 12], (count, 4)) * 10.0

    labels, rows = [], []
    for image in range(images):
        here = np.zeros(random.integers(5), LABEL)
        here["xywh"] = boxes(len(here))
        here["height"] = here["xywh"][:, 3]
        here["visibility"] = random.choice([0.1, 0.2, 0.65, 0.9, 1, np.inf, np.inf], len(here))
        here["role"] = random.choice([Role.PERSON] * 4 + [Role.IGNORE], len(here))
        labels.append(here)
        found = np.concatenate([here["xywh"][random.random(len(here)) < 0.7], boxes(4)])
        rows += [(image, *box, random.integers(8)) for box in found]
    table = random.permutation(np.array(rows))
    return labels, DetectionSet("", table[:, 0].astype(int), table[:, 1:5], table[:, 5])


def loop_miss_rate(labels, found, protocol, setting):
    def standard(x, y, w, h):
        change = h * 0.41 - w
        return x - change / 2, y, w + change, h

    def shared(a, b):
        width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
        return max(width, 0) * max(min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1]), 0)

    (low, high), (least, most) = setting.heights, setting.visibility
    points, total = [], 0
    for image, here in enumerate(labels):
        targets, regions = [], []
        for label in here:
            x, y, w, h = label["xywh"]
            fits = low <= h < high or (h == high and protocol.includes_top_height)
            fits &= label["role"] == Role.PERSON and least <= label["visibility"] <= most
            fits &= not protocol.border or (x >= 5 and y >= 5)
            box = standard(x, y, w, h) if fits and protocol.standard_targets else (x, y, w, h)
            (targets if fits else regions).append(box)
        total += len(targets)
        for row in sorted(np.flatnonzero(found.images == image), key=lambda r: -found.scores[r]):
            box = standard(*found.xywh[row]) if protocol.standard_detections else found.xywh[row]
            if not low * (1 / setting.expansion) <= box[3] < high * setting.expansion:
                continue
            area, best, needed = box[2] * box[3], None, setting.overlap
            for index, target in enumerate(targets):
                overlap = shared(box, target) / (area + target[2] * target[3] - shared(box, target))
                if overlap >= needed:
                    best, needed = index, overlap
            if best is not None:
                del targets[best]
                points.append((found.scores[row], True))
            elif all(shared(box, region) / area < setting.overlap for region in regions):
                points.append((found.scores[row], False))
    if not total:
        return None
    points.sort(key=lambda point: -point[0])
    missed = []
    for reference in protocol.references:
        true = false = 0
        for _, is_true in points:
            false += not is_true
            true += is_true and false / len(labels) <= reference
        missed.append(1 - true / total)
    return 100 * math.prod(missed) ** (1 / 9)


@pytest.mark.parametrize("protocol", ["citypersons", "caltech", "caltech-new", "inria", "plain"])
@pytest.mark.parametrize("seed", range(4))
def test_every_setting_equals_a_plain_loop(protocol, seed, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 37)
    labels, found = random_case(seed)
    rules = PROTOCOLS[protocol]
    curves = trace_curves(Matcher(labels, found, rules))
    for name, setting in rules.settings.items():
        if not setting.aspect_error:
            expected = loop_miss_rate(labels, found, rules, setting)
            assert curves[name].miss_rate() == pytest.approx(expected), name


@pytest.mark.parametrize("seed", range(4))
def test_a_draw_scores_as_if_its_images_were_repeated(seed):
    labels, found = random_case(seed)
    curve = trace_curves(Matcher(labels, found, PLAIN))["all"]
    bootstrap = Bootstrap(np.arange(25) // (1 + seed), draws=30, seed=seed)
    for weights, rate in zip(bootstrap.weights, bootstrap.miss_rates(curve), strict=True):
        times = weights[bootstrap.units]
        true = np.repeat(curve.true, times[curve.images])
        repeated = Curve(true, true, np.repeat(curve.targets, times), curve.references)
        assert rate == pytest.approx(repeated.miss_rate())


def test_the_interval_covers_the_true_miss_rate_about_95_times_in_100():
    def draw_curve(images, random):
        """One target and one false positive an image; a fifth of the targets is never found."""
        found = np.flatnonzero(random.random(images) < 0.8)
        scores = np.concatenate([random.normal(1.5, 1, len(found)), random.normal(0, 1, images)])
        order = np.argsort(-scores)
        where = np.concatenate([found, np.arange(images)])[order]
        return Curve(order < len(found), where, np.ones(images, int), PLAIN.references)

    random = np.random.default_rng(0)
    truth = draw_curve(500_000, random).miss_rate()
    bootstrap = Bootstrap(np.arange(300), draws=300)
    spans = [interval(bootstrap.miss_rates(draw_curve(300, random))) for _ in range(200)]
    assert 0.9 <= np.mean([low <= truth <= high for low, high in spans]) <= 0.99


def one_image(people, ignored, xywh):
    labels = plain_labels(np.reshape(people, (-1, 4)), np.reshape(ignored, (-1, 4)))
    scores = -np.arange(len(xywh), dtype=float)
    found = DetectionSet("", np.zeros(len(xywh), int), np.array(xywh, float), scores)
    return Matcher([labels], found, PLAIN)


def test_false_positives_are_told_apart():
    boxes = [(0, 0, 40, 100), (2, 0, 40, 100), (0, 0, 40, 30), (200, 0, 40, 100), (300, 0, 9, 9)]
    matcher = one_image([(0, 0, 40, 100)], [(290, 0, 400, 50)], boxes)
    matches = matcher.match(PLAIN.settings["all"])
    assert matches.false.tolist() == [False, True, True, True, False]
    found = causes(matcher, matches, PLAIN.settings["all"])[matches.false]
    assert found.tolist() == [Cause.DUPLICATE, Cause.BADLY_PLACED, Cause.BACKGROUND]


def test_average_precision_of_a_case_worked_by_hand():
    # Ignored, false, and true with an overlap of 0.62: precision 1/2 at 3 overlaps of the 10.
    boxes = [(300, 0, 9, 9), (200, 0, 40, 100), (0, 0, 40, 62)]
    matcher = one_image([(0, 0, 40, 100)], [(290, 0, 400, 50)], boxes)
    assert average_precision(matcher) == pytest.approx({"ap": 15, "ap50": 50, "ap75": 0})
    assert average_precision(one_image([], [], boxes))["ap"] is None
