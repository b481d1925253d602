"""Copies a run's figures into the manual, and redraws its chart.

Only what stands between `<!-- bench: NAME -->` and `<!-- end -->` is rewritten.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import chart, model_tables, runs
from benchmarks.cell import Record
from benchmarks.groups import GROUPS
from benchmarks.headline import WORK, comparisons
from benchmarks.matrix import DEFAULT_FOLDER, MODELS
from benchmarks.report import disagreements
from benchmarks.runs import Run, records_of
from benchmarks.scores import NOISE, fastest_peer, floor_share, mean_ratio, over_yardstick, ratio
from benchmarks.tables import duration, table

ROOT = Path(__file__).parent.parent
PAGES = ("README.md", "docs/performance.md")
CHART = "docs/images/speed.png"
_TOLERATED_DISTURBED = 0.1  # of a run's cells
_BLOCK = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Runs = Sequence[Run]
Section = Callable[[Runs], Iterable[str]]  # its paragraphs, or none if its part was not run


def _table_if_any(rows: Sequence[dict[str, str]]) -> list[str]:
    return [table(rows)] if rows else []


def _times(figure: float) -> str:
    return f"{figure:.2f}x"


def _machine(runs: Runs) -> Iterator[str]:
    native = [run for run in runs if run["cpu"] == "native"]
    yield from (f"{machine}." for machine in sorted({run["machine"] for run in native}))
    if seeds := sorted({run["seed"] for run in runs if "seed" in run}):
        yield f"These figures are for `--seed {' and '.join(map(str, seeds))}`."


def _headline(runs: Runs) -> list[str]:
    return _table_if_any(
        [
            {"Work": work.title, "Cases": str(len(cells)), "Speed-up": f"{mean_ratio(cells):.1f}x"}
            for work, cells in comparisons(runs)
            if work.short_title
        ]
    )


def _summary(runs: Runs) -> list[str]:
    def row(title: str, records: Sequence[Record]) -> dict[str, str]:
        worst = min(records, key=ratio)
        return {
            "Work": title,
            "Cells": str(len(records)),
            "Geometric mean": f"**{_times(mean_ratio(records))}**",
            "Preallocated": _times(mean_ratio(records, preallocated=True)),
            "Worst cell": f"{_times(ratio(worst))}, {worst['cell']}",
        }

    return _table_if_any([row(work.title, records) for work, records in comparisons(runs)])


def _targets(runs: Runs) -> list[str]:
    compared = [(w.title, w.group, w.interface) for w in WORK if w.short_title]
    alone = [
        ("A small call, NumPy", "call", "numpy"),
        ("A small call, PyTorch", "call", "pytorch"),
        *((name.capitalize(), name, "numpy") for name in ("values", "start", "memory", "growth")),
    ]
    rows = []
    for title, group, interface in (*compared, *alone):
        if records := records_of(runs, group, interface):
            for target, found, met in GROUPS[group].verdicts(records):
                verdict = "met" if met else "**missed**"
                brief = found if found.count(";") <= 3 else found.partition(";")[0]
                rows.append({"Work": title, "Target": target, "Found": brief, "Verdict": verdict})
    return _table_if_any(rows)


def _losses(runs: Runs) -> Iterator[str]:
    cells = [(work, record) for work, records in comparisons(runs) for record in records]
    losing = sorted((cell for cell in cells if ratio(cell[1]) < 1), key=lambda cell: ratio(cell[1]))
    rows = [
        {
            "Work": work.title,
            "Cell": record["cell"],
            "Ours": duration(record["ours"]),
            "Fastest peer": _peer_text(record),
            "Ratio": _times(ratio(record)),
            "Of the floor's rate": f"{floor_share(record):.0%}",
        }
        for work, record in losing
        if ratio(record) < 1 - NOISE
    ]
    if cells:
        yield (
            f"A peer was faster in {len(losing)} of the {len(cells)} cells, and by more than "
            f"{NOISE:.0%} in {len(rows)}."
        )
    yield from _table_if_any(rows)


def _peer_text(record: Record) -> str:
    peer, seconds = fastest_peer(record)
    return f"{duration(seconds)}, {peer}"


def _builtins(runs: Runs) -> list[str]:
    rows: dict[str, dict[str, str]] = {}
    for record in records_of(runs, "builtins"):
        op, _, size = record["cell"].rpartition(" ")
        row = rows.setdefault(op, {"Op": op})
        row[size] = f"{duration(record['ours'])}, {ratio(record):.1f}x"
        if size == "32M":
            row["32M, preallocated"] = f"{ratio(record, preallocated=True):.1f}x"
    return _table_if_any(list(rows.values()))


def _on_tensors(runs: Runs, group: str) -> dict[str, Record]:
    return {record["cell"]: record for record in records_of(runs, group, "pytorch")}


def _fused(runs: Runs) -> list[str]:
    autograd = {cell: _times(ratio(record)) for cell, record in _on_tensors(runs, "fused").items()}
    return _table_if_any(
        [
            {
                "Formula": record["cell"],
                "Ours": duration(record["ours"]),
                "Fastest peer": fastest_peer(record)[0],
                "Ratio": _times(ratio(record)),
                "Preallocated": _times(ratio(record, preallocated=True)),
                "Ratio, ours through autograd": autograd.get(record["cell"], "–"),
            }
            for record in records_of(runs, "fused")
        ]
    )


def _means_by_last_word(group: str, heading: str) -> Section:
    def section(runs: Runs) -> list[str]:
        kinds = defaultdict(list)
        for record in records_of(runs, group):
            kinds[record["cell"].rpartition(" ")[2]].append(record)
        rows = [
            {heading: title, **{k: _times(mean_ratio(v, flag)) for k, v in kinds.items()}}
            for title, flag in (("Geometric mean", False), ("Preallocated", True))
        ]
        return _table_if_any(rows if kinds else [])

    return section


def _call(runs: Runs) -> list[str]:
    def columns(record: Record | None, host: str, yardstick: str) -> dict[str, str]:
        figures = (duration(record["ours"]), _times(over_yardstick(record))) if record else "––"
        return dict(zip((host, f"Over `{yardstick}`"), figures, strict=True))

    tensors = _on_tensors(runs, "call")
    return _table_if_any(
        [
            {
                "Call": record["cell"],
                **columns(record, "NumPy", "np.tanh"),
                **columns(tensors.get(record["cell"]), "PyTorch", "torch.relu"),
            }
            for record in records_of(runs, "call")
        ]
    )


def _as_reported(group: str) -> Section:
    def section(runs: Runs) -> Iterable[str]:
        records = records_of(runs, group)
        return GROUPS[group].paragraphs(records) if records else ()

    return section


def _models(runs: Runs) -> list[str]:
    records = records_of(runs, MODELS, "pytorch")
    return model_tables.brief(records) if records else []


SECTIONS: dict[str, Section] = {
    "machine": _machine,
    "headline": _headline,
    "summary": _summary,
    "targets": _targets,
    "losses": _losses,
    "builtins": _builtins,
    "fused": _fused,
    "random": _means_by_last_word("random", "Elements"),
    "catalogue": _means_by_last_word("catalogue", "Type"),
    "call": _call,
    "start": _as_reported("start"),
    "growth": _as_reported("growth"),
    "command": _as_reported("command"),
    "models": _models,
}


def rewritten(text: str, runs: Runs) -> str:
    def block(match: re.Match[str]) -> str:
        opening, name, closing = match.groups()
        if paragraphs := list(SECTIONS[name](runs)):
            return "\n".join([opening, "\n\n".join(paragraphs), "", closing])
        print(f"Nothing was run for `{name}`, so it stays as it was.", file=sys.stderr)
        return match[0]

    return _BLOCK.sub(block, text)


def _disturbed(run: Run) -> list[str]:
    return [
        f"{record['cell']} ({record['group']}, {run['interface']}, {run['cpu']})"
        for record in run["records"]
        if record.get("disturbed")
    ]


def objections(runs: Runs) -> Iterator[str]:
    """Why the figures may not be published."""
    for run in runs:
        yield from run["caveats"]
        yield from disagreements(run["records"])
        if len(cells := _disturbed(run)) > _TOLERATED_DISTURBED * len(run["records"]):
            yield f"Other processes ran during {len(cells)} cells, such as {cells[0]}."
    totals = {name: count for run in runs for name, count in run.get("cells", {}).items()}
    for work, records in comparisons(runs):
        if work.short_title and len(records) < totals[work.group]:
            yield f"{work.title}: only {len(records)} of {totals[work.group]} cells were run."


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.page", description=__doc__)
    where = "what `benchmarks.matrix` filled (default: %(default)s)"
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER, help=where)
    parser.add_argument("--force", action="store_true", help="even if the run has flaws")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (found := runs.in_folder(folder)):
        sys.exit(f"There are no runs in {folder}. Make them with `python -m benchmarks.matrix`.")
    if reasons := sorted(set(objections(found))):
        print(*reasons, sep="\n", file=sys.stderr)
        if not arguments.force:
            sys.exit("Nothing was rewritten. Run those parts again, or pass --force.")
    for page in (ROOT / name for name in PAGES):
        page.write_text(rewritten(page.read_text("utf-8"), found), "utf-8")
    chart.draw(found, ROOT / CHART)
    for cell in (cell for run in found for cell in _disturbed(run)):
        print(f"Other processes ran during {cell}.", file=sys.stderr)


if __name__ == "__main__":
    main()
