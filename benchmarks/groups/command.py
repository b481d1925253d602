"""`eltwise run` from files to a file, beside a NumPy script that does the same."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import eltwise
from benchmarks.cell import Options, Record
from benchmarks.group import Group
from benchmarks.groups.start import compile_bytecode
from benchmarks.inputs import K, M, generator, normal, odd_shape
from benchmarks.tables import duration, table
from eltwise.cli.checking import difference
from eltwise.cli.timing import interleave

_ROUNDS = 3
_SCRIPT = """
import os, sys, numpy as np
gate, up = np.load("gate.npy", "r"), np.load("up.npy", "r")
share = np.negative(gate); np.exp(share, out=share); share += 1; np.reciprocal(share, out=share)
silu = gate * share
with open(sys.argv[1], "wb") as file:
    if sys.argv[1].endswith(".npz"):
        np.savez(file, silu * up, (share + silu * (1 - share)) * up, silu)
    else:
        np.save(file, np.multiply(silu, up, out=silu))
    file.flush(); os.fsync(file.fileno())
"""


class Task(NamedTuple):
    name: str
    elements: int
    with_gradients: bool = False


def cells(options: Options) -> list[Task]:
    return [
        Task("1K to .npy", K),
        Task("32M to .npy", 32 * M),
        Task("32M with gradients to .npz", 32 * M, with_gradients=True),
    ]


def measure(task: Task, options: Options, earlier: Record | None) -> Record:
    rng, shape = generator(options, task.name), odd_shape(options, task.elements)
    suffix = ".npz" if task.with_gradients else ".npy"
    run = ["-m", "eltwise", "run", "silu(gate) * up", "gate.npy", "up.npy"]
    commands = {"ours": [*run, *["--grad"] * task.with_gradients, "-o"], "numpy": ["-c", _SCRIPT]}
    environment = os.environ | {"PYTHONPATH": str(Path(eltwise.__file__).parent.parent)}
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("gate", "up"):
            np.save(Path(folder, name), normal(rng, shape))
        python = partial(subprocess.check_output, cwd=folder, env=environment)
        calls = {
            name: partial(python, [sys.executable, *words, name + suffix])
            for name, words in commands.items()
        }
        for call in calls.values():
            call()
        found = [np.load(Path(folder, name + suffix)) for name in calls]
        ours, theirs = (list(item.values()) if task.with_gradients else [item] for item in found)
        fault = difference(theirs, ours)
        turns, disturbed = interleave(calls, _ROUNDS)
    seconds = {name: statistics.median(times) for name, times in turns.items()}
    return {**seconds, "faults": [f"NumPy {fault}"] if fault else [], "disturbed": disturbed}


def paragraphs(records: Sequence[Record]) -> Iterator[str]:
    yield table(
        [
            {
                "Elements and output": record["cell"],
                "`eltwise run`": duration(record["ours"]),
                "NumPy script": duration(record["numpy"]),
                "Ratio": f"{record['numpy'] / record['ours']:.2f}x",
            }
            for record in records
        ]
    )


GROUP = Group(
    "`silu(gate) * up` on two float32 .npy files, as a whole process with a warm kernel cache. "
    "Both sides map their inputs, and wait for the output to reach the disk.",
    cells,
    lambda records: (),
    quick=r"^1K",
    measure=measure,
    paragraphs=paragraphs,
)
