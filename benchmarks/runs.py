"""A run as it is stored: the machine, the options, and a record for each cell."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.cell import Record

Run = dict[str, Any]


def save(run: Run, path: Path) -> None:
    path.write_text(json.dumps(run) + "\n")


def load(path: Path) -> Run:
    return {"cpu": "native"} | json.loads(path.read_text())


def combined(paths: Sequence[Path]) -> Run:
    """Saved runs as one. Where a cell is in several, the last counts."""
    runs = list(map(load, paths))
    if len({(run["seed"], run["interface"], run["cpu"]) for run in runs}) > 1:
        sys.exit("These runs differ in their seed, interface or --cpu, so they cannot be combined.")
    records = {(r["group"], r["cell"]): r for run in runs for r in run["records"]}
    return runs[-1] | {
        "caveats": sorted({caveat for run in runs for caveat in run["caveats"]}),
        "cells": {name: count for run in runs for name, count in run["cells"].items()},
        "records": list(records.values()),
    }


def in_folder(folder: Path) -> list[Run]:
    """Oldest first, so that a cell that was run again counts with its later time."""
    return [load(path) for path in sorted(folder.glob("*.json"), key=lambda p: p.stat().st_mtime)]


def records_of(
    runs: Sequence[Run], group: str, interface: str = "numpy", cpu: str = "native"
) -> list[Record]:
    by_cell = {
        record["cell"]: record
        for run in runs
        if (run["interface"], run["cpu"]) == (interface, cpu)
        for record in run["records"]
        if record["group"] == group
    }
    return list(by_cell.values())
