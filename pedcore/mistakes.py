"""Why each false positive is false."""

from enum import IntEnum

import numpy as np

from pedcore.labels import Role
from pedcore.matching import Matcher, Matches
from pedcore.protocols import Setting


class Cause(IntEnum):
    BACKGROUND = 0  # on nobody who is labelled
    BADLY_PLACED = 1  # on a person, but with too little overlap
    DUPLICATE = 2  # close enough to a target that a better detection has taken


def causes(matcher: Matcher, matches: Matches, setting: Setting) -> np.ndarray:
    """[detections], the `Cause` of each; it has a meaning only where `matches.false` holds."""
    detection, label, overlap = matcher.with_people
    cause = np.full(len(matches.false), Cause.BACKGROUND)
    cause[detection[matcher.labels["role"][label] == Role.PERSON]] = Cause.BADLY_PLACED
    cause[detection[matches.targets[label] & (overlap >= setting.overlap)]] = Cause.DUPLICATE
    return cause
