"""The picture in the manual: each ratio as a bar from 1, with its target."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Bar(NamedTuple):
    label: str
    ratio: float
    target: float


def draw(bars: Sequence[Bar], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 0.36 * len(bars) + 1.2), layout="constrained")
    axes = figure.subplots()
    for row, bar in enumerate(bars):
        colour = "#2b7a78" if bar.ratio >= bar.target else "#c8553d"
        axes.barh(row, bar.ratio - 1, left=1, height=0.6, color=colour)
        axes.plot(bar.target, row, "|", color="black", markersize=16)
        axes.text(max(bar.ratio, bar.target, 1) * 1.08, row, f"{bar.ratio:.2f}", va="center")
    axes.set_xscale("log")
    ticks = [0.25, 0.5, 1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axes.set_xlabel("Clearway's speed over the peer's. The black mark is the target.")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
