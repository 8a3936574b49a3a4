"""Small pictures in one style."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rotaq.imports import require
from rotaq.report import Table

_MARKERS = "osD^vP*Xh<>"


@contextmanager
def figure(path: Path, panels: int = 1, across: int = 3) -> Iterator[list[Any]]:
    """Yields the axes of `panels` panels, and then saves them with one legend below."""
    across = min(across, panels)
    down = -(-panels // across)
    with require("matplotlib", "plots").rc_context({"font.size": 9, "text.parse_math": False}):
        canvas = require("matplotlib.figure", "plots").Figure(
            figsize=(max(3.6 * across, 5.6), 2.9 * down + 0.6), layout="constrained"
        )
        axes = [canvas.add_subplot(down, across, panel + 1) for panel in range(panels)]
        yield axes
        legend: dict[str, Any] = {}
        for panel in axes:
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
            handles, labels = panel.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
        if legend:
            place = {"loc": "outside lower center", "ncols": max(3, across + 1), "frameon": False}
            canvas.legend(legend.values(), legend.keys(), **place)
        canvas.savefig(path, dpi=90)


def draw_lines(
    panel: Any, rows: Sequence[dict[str, Any]], by: str, x: str, y: str, names: Sequence[str]
) -> None:
    """One line for each value of `by`. Its place in `names` fixes its colour in every panel."""
    for place, name in enumerate(names):
        points = [(row[x], row[y]) for row in rows if row[by] == name and row[y] is not None]
        if points:
            style = {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}
            on_top = 2 + 1 / (1 + place)
            panel.plot(*zip(*points, strict=True), label=name, markersize=4, zorder=on_top, **style)
    panel.set(xlabel=x, ylabel=y)


def draw_histograms(panel: Any, samples: Mapping[str, Any], label: str) -> None:
    """Outlines over shared bins. A sample of None only keeps its colour from being used."""
    shown = [values for values in samples.values() if values is not None]
    reach = max(np.quantile(np.abs(values), 0.998) for values in shown) or 1
    bins = np.linspace(-reach, reach, 81)
    for place, (name, values) in enumerate(samples.items()):
        if values is not None:
            shares = np.histogram(values, bins)[0] / len(values)
            panel.stairs(shares, bins, label=name, color=f"C{place}", linewidth=1.3)
    panel.axvline(0, color="black", linewidth=0.6)
    panel.set(xlabel=label, yticks=[])
    panel.locator_params(axis="x", nbins=5)


def draw_bars(panel: Any, rows: Sequence[dict[str, Any]], by: str, value: str) -> None:
    colors = [f"C{place}" for place in range(len(rows))]
    bars = panel.barh([row[by] for row in rows], [row[value] for row in rows], color=colors)
    panel.bar_label(bars, fmt="%.3g", padding=2)
    panel.invert_yaxis()
    panel.margins(x=0.3)
    panel.set(xlabel=value)


def distinct(table: Table, heading: str) -> list[Any]:
    """The values of a column, in order of appearance."""
    return list(dict.fromkeys(row[heading] for row in table.rows))


def log_axis(panel: Any, axis: str, ticks: Sequence[float] = (1, 2, 5)) -> None:
    """Makes "x" or "y" logarithmic, with plain numbers at these multiples of the powers of ten."""
    ticker = require("matplotlib.ticker", "plots")
    panel.set(**{f"{axis}scale": "log"})
    scale = getattr(panel, f"{axis}axis")
    scale.set_major_locator(ticker.LogLocator(subs=ticks))
    scale.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    scale.set_minor_formatter(ticker.NullFormatter())
