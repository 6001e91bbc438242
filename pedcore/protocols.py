"""The benchmarks' rules, as data. docs/scoring.md states them in words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

from pedcore.errors import UserError


@dataclass(frozen=True)
class Setting:
    """Which people are targets, and what it takes to find one.

    Attributes:
        heights: the least and the greatest, in pixels.
        visibility: the least and the greatest visible share; infinite means "not occluded".
        overlap: what a match needs.
        expansion: detections count while within this factor of `heights`.
        aspect_error: the exclusive limits of |w/h - 0.41|.
    """

    heights: tuple[float, float]
    visibility: tuple[float, float] = (-inf, inf)
    overlap: float = 0.5
    expansion: float = 1.25
    aspect_error: tuple[float, float] | None = None


@dataclass(frozen=True)
class Protocol:
    """One official way to turn labels and detections into miss rates.

    Attributes:
        name: as given to `--protocol`.
        summary: for the heading of a table.
        settings: by name, "reasonable" first.
        references: the false positives per image at which the curve is read.
        includes_top_height: whether a box as tall as a setting's greatest height is a target.
        border: (x1, y1, x2, y2), which a target must not leave.
        standard_targets: whether the width of targets is reset to 0.41 of their height.
        standard_detections: the same for detections.
        rounds_labels: whether labels are read as whole pixels, as by the toolbox's text loader.
        max_detections: how many count in one image.
        frame_step: every how many frames a video is scored.
    """

    name: str
    summary: str
    settings: Mapping[str, Setting]
    references: tuple[float, ...] = tuple(10 ** (-2 + k / 4) for k in range(9))
    includes_top_height: bool = False
    border: tuple[float, float, float, float] | None = None
    standard_targets: bool = False
    standard_detections: bool = False
    rounds_labels: bool = False
    max_detections: int | None = None
    frame_step: int = 1


_REASONABLE = Setting((50, inf), (0.65, inf))
_UNOCCLUDED = (inf, inf)
_CALTECH_SETTINGS = {
    "reasonable": _REASONABLE,
    "all": Setting((20, inf), (0.2, inf)),
    "heavy": Setting((50, inf), (0.2, 0.65)),
    "partial": Setting((50, inf), (0.65, 1)),
    "bare": Setting((50, inf), _UNOCCLUDED),
    "scale_large": Setting((100, inf), _UNOCCLUDED),
    "scale_near": Setting((80, inf), _UNOCCLUDED),
    "scale_medium": Setting((30, 80), _UNOCCLUDED),
    "scale_far": Setting((20, 30), _UNOCCLUDED),
    "ar_typical": Setting((50, inf), _UNOCCLUDED, aspect_error=(-inf, 0.1)),
    "ar_atypical": Setting((50, inf), _UNOCCLUDED, aspect_error=(0.1, inf)),
    "overlap_25": replace(_REASONABLE, overlap=0.25),
    "overlap_75": replace(_REASONABLE, overlap=0.75),
    "expand_100": replace(_REASONABLE, expansion=1.0),
    "expand_150": replace(_REASONABLE, expansion=1.5),
}
_CITYPERSONS_SETTINGS = {
    "reasonable": _REASONABLE,
    "reasonable_small": Setting((50, 75), (0.65, inf)),
    "heavy": Setting((50, inf), (0.2, 0.65)),
    "all": Setting((20, inf), (0.2, inf)),
    "heavy_reploss": Setting((50, inf), (0, 0.65)),
    "partial": Setting((50, inf), (0.65, 0.9)),
    "bare": Setting((50, inf), (0.9, inf)),
    "small": Setting((50, 75), (0.65, inf)),
    "medium": Setting((75, 100), (0.65, inf)),
    "large": Setting((100, inf), (0.65, inf)),
}

_CALTECH = Protocol(
    "caltech",
    "Caltech, original .vbb labels",
    _CALTECH_SETTINGS,
    border=(5, 5, 635, 475),
    standard_targets=True,
    standard_detections=True,
    frame_step=30,
)
_EVERY_FRAME = replace(_CALTECH, border=None, frame_step=1)

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(
            "citypersons",
            "CityPersons; heavy is the official one, heavy_reploss that of RepLoss and CSP",
            _CITYPERSONS_SETTINGS,
            references=(0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1.0),
            includes_top_height=True,
            max_detections=1000,
        ),
        _CALTECH,
        replace(
            _CALTECH,
            name="caltech-new",
            summary="Caltech, new labels with their decimals, as in the papers' MR-N",
            border=None,
            standard_targets=False,
        ),
        replace(
            _CALTECH,
            name="caltech-new-rounded",
            summary="Caltech, new labels rounded to pixels, as by CSP's and Pedestron's loader",
            includes_top_height=True,
            standard_detections=False,
            rounds_labels=True,
        ),
        replace(_EVERY_FRAME, name="inria", summary="INRIA, by the Caltech rules"),
        replace(_EVERY_FRAME, name="tud-brussels", summary="TUD-Brussels, by the Caltech rules"),
        replace(_EVERY_FRAME, name="eth", summary="ETH, by the Caltech rules"),
        Protocol(
            "plain",
            "boxes as they are labelled",
            {"reasonable": Setting((50, inf)), "all": Setting((0, inf))},
        ),
    )
}


def get_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UserError(f"there is no protocol {name!r}; use one of {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
