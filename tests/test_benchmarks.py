"""Keeps the benchmark suite working. Nothing here depends on a time, or runs Inductor."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import chart, page, runs, scores
from benchmarks.cell import Options, Spellings
from benchmarks.comparison import checked_calls
from benchmarks.groups import GROUPS
from benchmarks.groups.builtins import forward_cell
from benchmarks.inputs import DTYPES, M, odd_shape
from benchmarks.instruction_sets import ENVIRONMENTS
from benchmarks.interfaces import through_numpy
from eltwise.backends.cpu.target import x86_levels
from eltwise.op import CATALOGUE
from tests.helpers import run_python

SMALL = Options(seed=0, max_elements=2000)
SHRUNK = ("--max-elements", SMALL.max_elements)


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


def test_random_formulas_follow_the_seed_and_read_every_input():
    def drawn(seed):
        return {cell.name: cell for cell in GROUPS["random"].cells(Options(seed))}

    first, again, other = drawn(1), drawn(1), drawn(2)
    for name, cell in first.items():
        assert cell.note == again[name].note != other[name].note
        assert len(cell.op.formula.named) == int(name[0])


@pytest.fixture(scope="module")
def quick_run(tmp_path_factory):
    """The report of a tiny run of every group, and its JSON."""
    path = tmp_path_factory.mktemp("bench") / "quick.json"
    return run("--quick", *SHRUNK, "--json", path, "--peers", "eager", "jax", "numpy"), path


def test_every_group_runs(quick_run):
    assert all(f"## {name.capitalize()}" in quick_run[0] for name in GROUPS)


def test_the_peers_times_can_be_reused(quick_run, tmp_path):
    first, second = quick_run[1], tmp_path / "second.json"
    report = run("fused", *SHRUNK, "--json", second, "--ours-only", first)
    assert "times are from an earlier run" in report
    before, after = (
        [record["peers"] for record in runs.records_of([runs.load(path)], "fused")]
        for path in (first, second)
    )
    assert before == after != []


def test_only_the_marked_parts_of_the_page_are_rewritten(quick_run, tmp_path):
    found = [runs.load(quick_run[1])]
    before = (page.ROOT / "docs/performance.md").read_text(encoding="utf-8")
    after = page.rewritten(before, found)

    (record,) = runs.records_of(found, "fused")
    ratio = min(time for name, time in record["peers"].items() if "(out)" not in name)
    assert f"| Fused formulas | 1 | **{ratio / record['ours']:.2f}x** |" in after
    generated = re.compile(r"<!-- bench:.*?<!-- end -->", re.DOTALL)
    assert generated.split(after) == generated.split(before)
    assert page.rewritten(after, found) == after
    assert chart.draw(found, tmp_path / "speed.png")


def test_a_quick_or_partial_run_is_not_published(quick_run):
    objections = list(page.objections([runs.load(quick_run[1])]))
    assert "Not for publication: this is a quick run." in objections
    assert "Fused formulas: only 1 of 18 cells were run." in objections


@pytest.mark.skipif("avx2" not in x86_levels(), reason="this processor has no AVX2")
def test_the_libraries_can_be_held_to_avx2():
    code = """
        import torch
        from numpy.lib.introspect import opt_func_info
        from eltwise.backends.cpu.target import host
        numpy = opt_func_info("^tanh$", "float32")["tanh"]["ff"]["current"]
        print(host().vector_bytes, torch.backends.cpu.get_cpu_capability(), numpy)
    """
    assert run_python(code, **ENVIRONMENTS["avx2"]) == "32 AVX2 X86_V3"
