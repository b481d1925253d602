"""The figures that follow from a compared cell's times, and how targets are judged on them."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.cell import Record
from benchmarks.comparison import PREALLOCATED, YARDSTICK

NOISE = 0.05
AT_THE_FLOOR = 0.85  # of its rate; nobody beats memory


class Verdict(NamedTuple):
    target: str
    found: str
    met: bool


def fastest_peer(record: Record, preallocated: bool = False) -> tuple[str, float]:
    """With `preallocated`, a peer counts with the better of its two calls."""
    times = record["peers"].items()
    entries = [entry for entry in times if preallocated or not entry[0].endswith(PREALLOCATED)]
    return min(entries, key=lambda entry: entry[1], default=("none", float("nan")))


def our_seconds(record: Record, preallocated: bool = False) -> float:
    return record["ours preallocated" if preallocated else "ours"]


def ratio(record: Record, preallocated: bool = False) -> float:
    return fastest_peer(record, preallocated)[1] / our_seconds(record, preallocated)


def floor_share(record: Record, preallocated: bool = False) -> float:
    return record["floor"] / our_seconds(record, preallocated)


def over_yardstick(record: Record) -> float:
    return record["ours"] / record[YARDSTICK]


def mean_ratio(records: Sequence[Record], preallocated: bool = False) -> float:
    return statistics.geometric_mean(ratio(record, preallocated) for record in records)


def every_cell(
    target: str,
    records: Sequence[Record],
    passes: Callable[[Record], bool],
    figure: Callable[[Record], str],
) -> Iterator[Verdict]:
    """The verdict on a target for single cells, unless none of them was run."""
    if records:
        missed = [
            f"{record['cell']} ({figure(record)})" for record in records if not passes(record)
        ]
        found = f"{len(records) - len(missed)} of {len(records)}"
        yield Verdict(target, f"{found}; not {'; '.join(missed)}" if missed else found, not missed)


def mean_at_least(least: float, records: Sequence[Record]) -> Iterator[Verdict]:
    mean = mean_ratio(records)
    yield Verdict(f"geometric mean at least {least}x", f"{mean:.2f}x", mean >= least)


def none_below(least: float, records: Sequence[Record], which: str = "cell") -> Iterator[Verdict]:
    return every_cell(
        f"no {which} below {least}x",
        records,
        lambda record: ratio(record) >= least * (1 - NOISE) or floor_share(record) >= AT_THE_FLOOR,
        lambda record: f"{ratio(record):.2f}x",
    )


def near_yardstick(most: float, yardstick: str, records: Sequence[Record]) -> Iterator[Verdict]:
    return every_cell(
        f"at most {most}x the time of {yardstick}",
        records,
        lambda record: over_yardstick(record) <= most,
        lambda record: f"{over_yardstick(record):.2f}x",
    )
