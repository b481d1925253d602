"""Keeps the benchmark suite working. Nothing here depends on a time, or runs Inductor."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import scores
from benchmarks.cell import Options, Spellings
from benchmarks.comparison import checked_calls
from benchmarks.groups import GROUPS
from benchmarks.groups.builtins import forward_cell
from benchmarks.inputs import DTYPES, M, odd_shape
from benchmarks.interfaces import through_numpy
from eltwise.op import CATALOGUE

SMALL = Options(seed=0, max_elements=2000)


def faults(cell, rng, peers=("eager", "numpy", "numexpr")):
    return checked_calls(cell, cell.draw(rng), through_numpy, peers)[1]


def run(*arguments):
    """In a process of its own, since the suite changes the settings of every library."""
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_op_has_a_cell_in_every_type():
    cells = {cell.name for cell in GROUPS["catalogue"].cells(SMALL)}
    assert cells == {f"{name} {dtype}" for name in CATALOGUE for dtype in DTYPES}


@pytest.mark.parametrize(
    ("group", "ending"),
    [
        ("builtins", " 1K"),
        ("fused", " 1M"),
        ("catalogue", " float32"),
        ("layouts", ""),
        ("random", "64K"),
    ],
)
def test_the_peers_do_the_same_work_as_we_do(group, ending, rng):
    cells = [cell for cell in GROUPS[group].cells(SMALL) if cell.name.endswith(ending)]
    assert cells
    assert {cell.name: found for cell in cells if (found := faults(cell, rng))} == {}


@pytest.mark.parametrize(
    "wrong", [lambda x: 1.01 * np.tanh(x), lambda x: np.tanh(x[1:]), lambda x: x * np.nan]
)
def test_a_peer_that_does_other_work_is_caught(wrong, rng):
    cell = replace(forward_cell("tanh", (99,)), spellings=Spellings(numpy=wrong))
    assert faults(cell, rng, ["numpy"])


def test_shapes_are_odd_and_follow_the_seed():
    shapes = [odd_shape(Options(seed), M, 1024) for seed in (1, 1, 2)]
    assert shapes[0] == shapes[1] != shapes[2]
    assert all(length % 2 for shape in shapes for length in shape)


@pytest.mark.parametrize(
    ("peer", "floor", "met"), [(0.96, 0.1, True), (0.94, 0.1, False), (0.5, 0.86, True)]
)
def test_a_cell_passes_within_the_noise_or_at_the_floor(peer, floor, met):
    record = {"cell": "c", "ours": 1, "peers": {"slow": 9, "fast": peer}, "floor": floor}
    assert [verdict.met for verdict in scores.none_below(1, [record])] == [met]


def test_every_group_runs_and_its_times_can_be_reused(tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    small = ("--max-elements", SMALL.max_elements)
    report = run("--quick", *small, "--json", first, "--peers", "eager", "jax", "numpy")
    assert all(f"## {name.capitalize()}" in report for name in GROUPS)

    report = run("fused", *small, "--json", second, "--ours-only", first)
    assert "times are from an earlier run" in report
    before, after = (
        [r["peers"] for r in json.loads(path.read_text())["records"] if r["group"] == "fused"]
        for path in (first, second)
    )
    assert before == after != []
