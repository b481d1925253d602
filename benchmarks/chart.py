"""The headline chart: real formulas beside each peer, and every cell beside its fastest peer."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from benchmarks.cell import Record
from benchmarks.comparison import PREALLOCATED
from benchmarks.headline import comparisons
from benchmarks.runs import Run, records_of
from benchmarks.scores import mean_ratio, ratio
from benchmarks.tables import duration

_OURS, _LOSING, _INK, _FAINT = "#0b63ce", "#d1452f", "#1f2328", "#e3e6ea"
# A peer's label, the start of its contenders' names, and its marker.
_PEERS = (
    ("torch.compile", "Inductor", {"color": "#e08a00", "marker": "s"}),
    ("jax.jit", "JAX", {"color": "#2e9e6b", "marker": "^"}),
    ("PyTorch eager", "PyTorch", {"color": "#8b929b", "marker": "D"}),
)
_SIZE = " 1M"
_STYLE = {"font.size": 11.5, "text.color": _INK, "xtick.color": _INK, "ytick.color": _INK}


def draw(runs: Sequence[Run], path: Path) -> bool:
    """Whether there was anything to draw."""
    formulas = [record for record in records_of(runs, "fused") if record["cell"].endswith(_SIZE)]
    groups = {work.short_title: records for work, records in comparisons(runs) if work.short_title}
    if not formulas:
        return False
    with rc_context(_STYLE):
        figure = Figure(figsize=(12, 5.2), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.15, h_pad=0.1)
        left, right = figure.subplots(1, 2)
        _draw_times(left, formulas)
        _draw_ratios(right, groups)
        figure.legend(loc="outside lower left", ncols=4, frameon=False, handletextpad=0.1)
        processor, *_, threads = runs[0]["machine"].partition(";")[0].split(", ")
        figure.text(0.988, 0.04, f"{processor}, {threads}", ha="right", color="#656d76")
        figure.savefig(path, dpi=140, metadata={"Software": None})
    return True


def _draw_times(axes: Axes, records: Sequence[Record]) -> None:
    rows = np.arange(len(records))
    axes.scatter([r["ours"] for r in records], rows, 95, color=_OURS, label="eltwise", zorder=3)
    for (label, prefix, style), nudge in zip(_PEERS, (-0.13, 0, 0.13), strict=True):
        times = [_fastest(record, prefix) for record in records]
        axes.scatter(times, rows + nudge, 40, label=label, zorder=2, **style)
    title = "Forward plus backward on 1M elements"
    _frame(axes, title, [record["cell"].removesuffix(_SIZE) for record in records])
    ticks = [digit * 10.0**power for power in range(-6, 0) for digit in (1, 3)]
    _mark(axes, {tick: duration(tick) for tick in ticks})
    axes.set_xlabel("Time; further left is faster")


def _fastest(record: Record, prefix: str) -> float:
    allocating = {n: t for n, t in record["peers"].items() if not n.endswith(PREALLOCATED)}
    return min((t for name, t in allocating.items() if name.startswith(prefix)), default=math.nan)


def _draw_ratios(axes: Axes, groups: dict[str, Sequence[Record]]) -> None:
    jitter = np.random.default_rng(0)
    for row, records in enumerate(groups.values()):
        ratios, mean = np.array([ratio(record) for record in records]), mean_ratio(records)
        heights = row + jitter.uniform(-0.2, 0.2, len(ratios))
        colours = np.where(ratios < 1, _LOSING, _OURS)
        axes.scatter(ratios, heights, 16, colours, alpha=0.4, linewidths=0, zorder=2)
        axes.plot([mean, mean], [row - 0.3, row + 0.3], color=_INK, linewidth=2.5)
        beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(1.02, row, f"{mean:.1f}×", size=14, weight="bold", **beside)
    axes.axvline(1, color=_INK, linewidth=0.8)
    _frame(axes, "Speed-up over the fastest peer in each case", list(groups))
    _mark(axes, {2.0**power: f"{2.0**power:g}×" for power in range(-2, 7)})
    axes.set_xlabel("A dot for each case; the bar is the geometric mean")


def _frame(axes: Axes, title: str, rows: Sequence[str]) -> None:
    axes.set_title(title, loc="right", weight="bold", size=12.5, pad=10)
    axes.set_xscale("log")
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(color=_FAINT)
    axes.set_axisbelow(True)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _mark(axes: Axes, labels: dict[float, str]) -> None:
    axes.xaxis.set_major_locator(FixedLocator(list(labels)))
    axes.xaxis.set_major_formatter(lambda tick, _: labels[tick])
    axes.xaxis.set_minor_locator(NullLocator())
