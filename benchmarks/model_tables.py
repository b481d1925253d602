"""The report on the records of `benchmarks.models`."""

from collections.abc import Callable, Iterator, Sequence

from benchmarks.cell import Record
from benchmarks.tables import duration, table

EAGER, OURS, INDUCTOR, NO_SNAKE = "Eager", "eltwise", "Inductor", "Snake deleted"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def _each(values: Record, show: Callable[[float], str], title: str, *names: str) -> dict[str, str]:
    return {title.format(name): show(values[name]) if name in values else "–" for name in names}


def _brief_row(record: Record) -> dict[str, str]:
    seconds, saved = record["seconds"], record["saved bytes"]
    ratios = {name: time / seconds[OURS] for name, time in seconds.items()}
    return {
        "Model": record["cell"],
        "Ours": duration(seconds[OURS]),
        **_each(ratios, "{:.2f}x".format, "{} over ours", EAGER, INDUCTOR),
        "Saved for backward": _megabytes(saved[OURS]),
        "Less than eager": f"{1 - saved[OURS] / saved[EAGER]:.0%}",
    }


def _full_row(record: Record) -> dict[str, str]:
    return {
        **_brief_row(record),
        **_each(record["saved bytes"], _megabytes, "{} saves", EAGER, INDUCTOR),
        **_each(record["first step"], duration, "{}, first step", OURS, INDUCTOR),
        "Disturbed": "yes" if record["disturbed"] else "no",
    }


def _snake_notes(records: Sequence[Record]) -> Iterator[str]:
    for name, seconds in ((record["cell"], record["seconds"]) for record in records):
        if NO_SNAKE in seconds:
            share = (seconds[EAGER] - seconds[OURS]) / (seconds[EAGER] - seconds[NO_SNAKE])
            yield (
                f"{name}: with Snake deleted, an eager step takes {duration(seconds[NO_SNAKE])} "
                f"({seconds[EAGER] / seconds[NO_SNAKE]:.2f}x). The backend gains **{share:.0%}** "
                "of that."
            )


def brief(records: Sequence[Record]) -> list[str]:
    return [table(list(map(_brief_row, records))), *_snake_notes(records)]


def full(records: Sequence[Record]) -> list[str]:
    return [table(list(map(_full_row, records))), *_snake_notes(records)]
