"""The wait before the first result: importing, compiling, and loading from the disk cache."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import eltwise
from benchmarks import first_calls
from benchmarks.cell import Options, Record
from benchmarks.first_calls import FIRST_CALL, IMPORT, KERNELS
from benchmarks.group import Group
from benchmarks.inputs import K, odd_shape
from benchmarks.scores import Verdict, every_cell
from benchmarks.tables import duration, table

_CACHE_VARIABLES = {"eltwise": "ELTWISE_CACHE_DIR", "torch": "TORCHINDUCTOR_CACHE_DIR"}


class Step(NamedTuple):
    name: str


def cells(options: Options) -> Iterator[Step]:
    return map(Step, (IMPORT, FIRST_CALL, *KERNELS))


def measure(step: Step, options: Options, earlier: Record | None) -> Record:
    def medians(library: str, repeats: int) -> Record:
        pairs = [_new_then_cached(library, options, repeat) for repeat in range(repeats)]
        return {
            state: statistics.median(pair[state][step.name] for pair in pairs) for state in pairs[0]
        }

    if earlier:
        inductor = earlier["inductor"]
    elif "inductor" in options.peers and not options.is_quick:  # it takes half a minute
        inductor = medians("torch", 1)
    else:
        inductor = None
    return {"ours": medians("eltwise", options.rounds), "inductor": inductor}


def compile_bytecode() -> None:
    """Installing a package does this, and a checkout may not have been installed."""
    compileall.compile_dir(Path(eltwise.__file__).parent, quiet=1)


@cache  # one process times every step
def _new_then_cached(library: str, options: Options, repeat: int) -> Record:
    shape = odd_shape(options, 64 * K, 256)
    command = [sys.executable, "-P", first_calls.__file__, library, *map(str, shape)]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {_CACHE_VARIABLES[library]: folder}
        compile_bytecode()
        return {
            state: json.loads(subprocess.check_output(command, env=environment))
            for state in ("new", "cached")
        }


def _speedup(record: Record, state: str = "new") -> float:
    return record["inductor"][state] / record["ours"][state]


def paragraphs(records: Sequence[Record]) -> Iterator[str]:
    def row(record: Record) -> dict[str, str]:
        columns = {"Step": record["cell"]}
        for state in ("new", "cached"):
            columns[f"Ours, {state}"] = duration(record["ours"][state])
            if record["inductor"]:
                columns[f"Inductor, {state}"] = duration(record["inductor"][state])
                columns[f"Ratio, {state}"] = f"{_speedup(record, state):.0f}x"
        return columns

    yield table([row(record) for record in records])


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    def within(what: str, most: float, state: str, steps: Sequence[Record]) -> Iterator[Verdict]:
        return every_cell(
            f"{what} in at most {duration(most)}",
            steps,
            lambda record: record["ours"][state] <= most,
            lambda record: duration(record["ours"][state]),
        )

    kernels = [record for record in records if record["cell"] in KERNELS]
    yield from within("import", 0.1, "new", [r for r in records if r["cell"] == IMPORT])
    yield from within("a new kernel", 0.05, "new", kernels)
    yield from every_cell(
        "a new kernel 20x faster than Inductor's",
        [record for record in kernels if record["inductor"]],
        lambda record: _speedup(record) >= 20,
        lambda record: f"{_speedup(record):.0f}x",
    )
    yield from within("a kernel from the disk cache", 0.005, "cached", kernels)


GROUP = Group(
    "Fresh processes that have imported NumPy, first with an empty disk cache (new) and then with "
    "the one that this filled (cached). The first call, an addition, pays for what is done once in "
    "a process; each later step is one more kernel, from tracing to its result on 64K elements. "
    "Ours are medians over several processes, and Inductor's are from one.",
    cells,
    verdicts,
    quick="",
    measure=measure,
    paragraphs=paragraphs,
)
