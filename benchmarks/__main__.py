"""The command line."""

import argparse
import os
import random
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from benchmarks import machine, runs
from benchmarks.cell import Options
from benchmarks.comparison import compare, warm_inductor
from benchmarks.groups import GROUPS
from benchmarks.instruction_sets import ENVIRONMENTS
from benchmarks.interfaces import INTERFACES
from benchmarks.peers import PEERS
from benchmarks.report import disagreements, report
from benchmarks.runs import Run


def main(argv: Sequence[str]) -> int:
    """Print the report. The status is 1 if results disagreed; a missed target is no error."""
    arguments = _parse(argv)
    if not ENVIRONMENTS[arguments.cpu].items() <= os.environ.items():
        command = [sys.executable, "-m", "benchmarks", *argv]
        return subprocess.call(command, env=os.environ | ENVIRONMENTS[arguments.cpu])
    run = runs.combined(arguments.report) if arguments.report else _run(arguments)
    print("\n".join(disagreements(run["records"])) if arguments.warm else report(run))
    return int(any(record.get("faults") for record in run["records"]))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time eltwise beside its peers, and print Markdown."
    )
    add = parser.add_argument
    files = {"type": Path, "nargs": "+", "metavar": "FILE"}
    add("groups", nargs="*", metavar="group", help=f"any of {', '.join(GROUPS)} (default: all)")
    add("--seed", type=int, help="repeat a run's shapes and data (default: fresh ones)")
    add("--only", default="", metavar="PATTERN", help="a regular expression for cells' names")
    add("--quick", action="store_true", help="a few cells of each group, in about a minute")
    add("--json", type=Path, metavar="FILE", help="save every contender's times, after each cell")
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="leave the others out")
    add("--interface", choices=INTERFACES, default="numpy", help="what runs our side")
    add("--cpu", choices=ENVIRONMENTS, default="native", help="hold us and every peer to this")
    add("--warm", action="store_true", help="time nothing; fill Inductor's cache for this --seed")
    add("--ours-only", **files, help="for tuning: take the seed and peers' times from saved runs")
    add("--report", **files, help="run nothing, and report on saved runs with one seed together")
    add("--max-elements", type=int, metavar="N", help="shrink the cells, to test the suite itself")
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}. Choose among {', '.join(GROUPS)}.")
    return arguments


def _run(arguments: argparse.Namespace) -> Run:
    seed, earlier = arguments.seed, {}
    if arguments.ours_only:
        saved = runs.combined(arguments.ours_only)
        if seed not in (None, saved["seed"]):
            sys.exit(
                f"The saved run has seed {saved['seed']}, so its shapes are not seed {seed}'s."
            )
        seed, earlier = saved["seed"], {(r["group"], r["cell"]): r for r in saved["records"]}
    options = Options(
        seed=random.randrange(10**6) if seed is None else seed,
        interface=arguments.interface,
        peers=tuple(arguments.peers),
        is_quick=arguments.quick,
        rounds=3 if arguments.quick else Options.rounds,
        max_elements=arguments.max_elements,
    )
    cells = {name: list(GROUPS[name].cells(options)) for name in arguments.groups or GROUPS}
    chosen = [
        (name, cell)
        for name in cells
        for cell in cells[name]
        if re.search(arguments.only, cell.name)
        and (not arguments.quick or re.search(GROUPS[name].quick, cell.name))
        and (not arguments.ours_only or (name, cell.name) in earlier)
    ]
    if not chosen:
        sys.exit("No cell is left to run. Check --only, --quick and --ours-only.")

    machine.prepare()
    run = {
        "machine": machine.description(),
        "seed": options.seed,
        "interface": options.interface,
        "cpu": arguments.cpu,
        "caveats": _caveats(arguments),
        "cells": {name: len(cells[name]) for name in cells},
        "records": [],
    }
    for name, cell in (progress := tqdm(chosen, unit="cell", leave=False, disable=None)):
        progress.set_description(f"{name}: {cell.name}")
        if arguments.warm:
            record = warm_inductor(cell, options) if GROUPS[name].measure is compare else {}
        else:
            record = GROUPS[name].measure(cell, options, earlier.get((name, cell.name)))
        run["records"].append({"group": name, "cell": cell.name, **record})
        if arguments.json and not arguments.warm:
            runs.save(run, arguments.json)
    return run


def _caveats(arguments: argparse.Namespace) -> list[str]:
    absent = [peer for peer in PEERS if peer not in arguments.peers]
    reasons = {
        "the peers' times are from an earlier run": arguments.ours_only,
        f"{', '.join(absent)} did not take part": absent,
        "this is a quick run": arguments.quick,
        "the cells were shrunk": arguments.max_elements,
    }
    return [f"Not for publication: {reason}." for reason, holds in reasons.items() if holds]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
