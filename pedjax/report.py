"""A static page about each detector's mistakes: one file, with no script, that opens anywhere."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from input_pipeline.example import Example, Split
from pedcore.boxes import from_xywh
from pedcore.errors import UserError
from pedcore.matching import Matcher, Matches
from pedcore.mistakes import Cause, causes
from pedjax import pictures
from pedjax.plots import curves_figure
from pedjax.score_table import table_caption, tables
from pedjax.scores import Score

_SHOWN = 16
_CAUSES = {
    Cause.BACKGROUND: ("Background", "on nobody who is labelled"),
    Cause.DUPLICATE: ("Duplicate", "on a person whom a more confident box has found"),
    Cause.BADLY_PLACED: ("Badly placed", "on a person, but with too little overlap"),
}
_HEIGHT_EDGES = (0, 30, 50, 75, 100, 200, np.inf)
_VISIBILITY_BANDS = {
    "under 65%": (-np.inf, 0.65),
    "65% to 90%": (0.65, 0.9),
    "90% or more": (0.9, 2),
}


@dataclass(frozen=True)
class Card:
    """One mistake. `picture` is a data URL, or None where the image is not at hand."""

    image: str
    caption: str
    picture: str | None


def write_report(truth: Split, scores: Sequence[Score], setting: str, folder: Path) -> Path:
    """Writes `index.html` in `folder`, and returns its path."""
    plot = io.BytesIO()
    curves_figure(scores, setting).savefig(plot, format="png", dpi=150)
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pedjax", ""), autoescape=True)
    page = pages.get_template("report.html").render(
        caption=table_caption(scores[0]),
        tables=tables(scores),
        plot=_data_url(plot, "png"),
        setting=setting,
        bands=_VISIBILITY_BANDS,
        detectors=[_describe(truth, score, setting) for score in scores],
    )
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "index.html"
    path.write_text(page, encoding="utf-8", errors="replace")
    return path


def _describe(truth: Split, score: Score, name: str) -> dict[str, Any]:
    matcher = score.matcher
    setting = matcher.protocol.settings[name]
    matches = matcher.match(setting)
    false = np.flatnonzero(matches.false)[: matcher.image_count]
    cause = causes(matcher, matches, setting)[false]
    false_positives = [
        {
            "title": title,
            "meaning": meaning,
            "count": int((cause == kind).sum()),
            "cards": [
                _false_card(truth, matcher, matches, row) for row in false[cause == kind][:_SHOWN]
            ],
        }
        for kind, (title, meaning) in _CAUSES.items()
    ]
    missed = np.flatnonzero(_missed(matcher, matches))
    labels = matcher.labels[missed]
    plainest = missed[
        np.argsort(-labels["height"] * labels["visibility"].clip(max=1), kind="stable")
    ]
    return {
        "name": score.name,
        "false_positives": false_positives,
        "missed": len(missed),
        "targets": int(matches.targets.sum()),
        "missed_cards": [_missed_card(truth, matcher, row) for row in plainest[:_SHOWN]],
        "grid": _miss_grid(matcher),
    }


def _missed(matcher: Matcher, matches: Matches) -> np.ndarray:
    """[labels], the targets that are still not found at one false positive per image."""
    within = np.append(np.cumsum(matches.false) <= matcher.image_count, False)
    return matches.targets & ~within[matches.found_by]  # -1 picks the appended False.


def _miss_grid(matcher: Matcher) -> dict[str, list[tuple[int, int]]]:
    """(missed, targets) by height and visibility, in the setting that leaves out the fewest."""
    matches = matcher.match(matcher.protocol.settings["all"])
    missed = _missed(matcher, matches)
    height, visibility = matcher.labels["height"], matcher.labels["visibility"].clip(max=1)
    grid = {}
    for low, high in pairwise(_HEIGHT_EDGES):
        row = matches.targets & (height >= low) & (height < high)
        cells = [
            row & (visibility >= least) & (visibility < most)
            for least, most in _VISIBILITY_BANDS.values()
        ]
        if row.any():
            span = f"{low} to {high}" if high < np.inf else f"{low} or more"
            grid[span] = [(int(missed[cell].sum()), int(cell.sum())) for cell in cells]
    return grid


def _false_card(truth: Split, matcher: Matcher, matches: Matches, row: int) -> Card:
    found = matcher.detections
    image, box = found.images[row], from_xywh(found.xywh[row])
    here = matcher.label_images == image
    labelled = from_xywh(matcher.labels["xywh"][here])
    is_target = matches.targets[here]
    layers = [(labelled[~is_target], pictures.IGNORED), (labelled[is_target], pictures.PERSON)]
    caption = f"score {found.scores[row]:.3g}, {found.xywh[row, 3]:.0f} px"
    return _card(truth.examples[image], caption, box[0], [*layers, (box, pictures.FALSE)])


def _missed_card(truth: Split, matcher: Matcher, row: int) -> Card:
    label = matcher.labels[row]
    box = from_xywh(label["xywh"])
    caption = f"{label['height']:.0f} px, {min(label['visibility'], 1):.0%} visible"
    return _card(
        truth.examples[matcher.label_images[row]], caption, box[0], [(box, pictures.PERSON)]
    )


def _card(
    example: Example,
    caption: str,
    box: np.ndarray,
    layers: list[tuple[np.ndarray, pictures.Colour]],
) -> Card:
    try:
        image = example.load_image()
    except UserError:
        return Card(example.name, f"{caption}, at x={box[0]:.0f} y={box[1]:.0f}", None)
    file = io.BytesIO()
    Image.fromarray(pictures.crop(image, box, layers)).save(file, "jpeg", quality=88)
    return Card(example.name, caption, _data_url(file, "jpeg"))


def _data_url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
