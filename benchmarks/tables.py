"""Markdown tables, and the one that groups of compared cells share."""

import math
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.cell import Record
from benchmarks.scores import (
    fastest_peer,
    floor_share,
    mean_ratio,
    our_seconds,
    over_yardstick,
    ratio,
)
from eltwise.cli.text import duration


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "0-d"


def table(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comparison_table(records: Sequence[Record], yardstick: str | None = None) -> Iterator[str]:
    yield table([_row(record, yardstick) for record in records])
    for title, preallocated in (("Allocation included", False), ("Preallocated", True)):
        worst, name = min((ratio(record, preallocated), record["cell"]) for record in records)
        yield (
            f"{title}: geometric mean **{mean_ratio(records, preallocated):.2f}x** over "
            f"{len(records)} cells; worst {worst:.2f}x ({name})."
        )


def _row(record: Record, yardstick: str | None) -> dict[str, str]:
    row = {"Cell": record["cell"], "Shape": shape_text(max(record["shapes"], key=math.prod))}
    for suffix, preallocated in (("", False), (", out", True)):
        peer, seconds = fastest_peer(record, preallocated)
        row["Ours" + suffix] = duration(our_seconds(record, preallocated))
        row["Fastest peer" + suffix] = f"{duration(seconds)} {peer}"
        row["Ratio" + suffix] = f"{ratio(record, preallocated):.2f}x"
        row["Of floor" + suffix] = f"{floor_share(record, preallocated):.0%}"
    if yardstick:
        row[f"Time over {yardstick}"] = f"{over_yardstick(record):.2f}x"
    return row
