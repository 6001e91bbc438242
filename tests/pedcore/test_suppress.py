"""NMS over long lists against the textbook loop."""

import numpy as np
import pytest

from pedcore.nms import OVERLAPS, suppress


def greedy(boxes, threshold, overlap):
    def too_close(a, b):
        shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        sizes = np.prod(a[2:] - a[:2]), np.prod(b[2:] - b[:2])
        return shared / (min(sizes) if overlap == "smaller" else sum(sizes) - shared) > threshold

    kept = []
    for index, box in enumerate(boxes):
        if not any(too_close(box, boxes[other]) for other in kept):
            kept.append(index)
    return kept


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("count", [0, 1, 128, 400])
def test_suppress_keeps_what_the_greedy_loop_keeps(count, overlap):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 200, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 80, (count, 2))])
    expected = greedy(boxes, 0.4, overlap)
    assert suppress(boxes, 0.4, OVERLAPS[overlap]).tolist() == expected
    assert suppress(boxes, 0.4, OVERLAPS[overlap], limit=20).tolist() == expected[:20]
