"""The benchmarks' standard figure: miss rate against false positives per image, log-log."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FormatStrFormatter, NullLocator

from pedcore.errors import UserError
from pedjax.scores import Score

_FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg")
_FPPI_LIMITS = (1e-3, 1e1)
_MISS_RATE_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.64, 0.8, 1)
_LINE_STYLES = ("-", "--", "-.", ":")
_COLOURS = matplotlib.color_sequences["tab10"]


def plot_curves(scores: Sequence[Score], setting: str, path: Path) -> None:
    """Draws one setting's curves to a file, whose suffix picks the format."""
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"{path}: cannot draw to this kind of file; use {', '.join(_FORMATS)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    curves_figure(scores, setting).savefig(path, dpi=150)


def curves_figure(scores: Sequence[Score], setting: str) -> Figure:
    """The legend ranks the detectors as papers do, the best at the bottom."""
    if scores[0].miss_rate[setting] is None:
        raise UserError(f"the setting {setting} has no targets here; choose another with --setting")
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlim=_FPPI_LIMITS)
    lowest = 0.05
    ranked = sorted(scores, key=lambda score: -(score.miss_rate[setting] or 0))
    for rank, score in enumerate(ranked):
        fppi, recall = score.curves[setting].points()
        # A curve that stops early lends its last miss rate to the average, so it is drawn on.
        fppi, missed = np.append(fppi, max(fppi[-1], 1)), 1 - np.append(recall, recall[-1])
        lowest = min(lowest, missed[fppi <= 1].min())
        axes.plot(
            fppi.clip(min=_FPPI_LIMITS[0] / 10),
            missed.clip(min=_MISS_RATE_TICKS[0] / 10),
            drawstyle="steps-post",
            linewidth=2,
            color=_COLOURS[rank % len(_COLOURS)],
            linestyle=_LINE_STYLES[rank // len(_COLOURS) % len(_LINE_STYLES)],
            label=f"{score.miss_rate[setting]:.2f}%  {score.name}",
        )
    axes.axvspan(0.01, 1, color="0.95", zorder=0)  # The range that is averaged.
    axes.yaxis.set(
        major_locator=FixedLocator(_MISS_RATE_TICKS),
        major_formatter=FormatStrFormatter("%g"),
        minor_locator=NullLocator(),
    )
    axes.set(
        ylim=(max(0.8 * lowest, _MISS_RATE_TICKS[0]), 1.03),
        xlabel="false positives per image",
        ylabel="miss rate",
        title=f"{scores[0].protocol}, {setting}",
    )
    axes.grid(color="0.85")
    for text in axes.legend(loc="lower left", fontsize="small").get_texts():
        text.set_parse_math(False)  # A `$` in a file's name is not a formula.
    return figure
