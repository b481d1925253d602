"""Pieces that the pages share."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.accuracy.results import EXHAUSTIVE, error_of

DOCS = Path(__file__).parents[2] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def number(error: float) -> str:
    """Rounded up, so that a figure is never better than the measurement."""
    if error < 100:
        return f"{math.ceil(round(error * 10, 6)) / 10:g}"
    return f"{error:.0e}".replace("e+0", "e").replace("e+", "e") if error < 1e30 else "∞"


def worst_errors(measured: dict, *keys: str) -> tuple[float, float]:
    """The worst error of the value, and of any slope, under these keys."""
    keys += (EXHAUSTIVE,) * ("float32" in keys)
    rows = [list(map(error_of, measured[key])) for key in keys if key in measured]
    return max(row[0] for row in rows), max(max(row[1:], default=0) for row in rows)
