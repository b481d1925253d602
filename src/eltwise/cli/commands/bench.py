"""Time a formula beside NumPy, PyTorch, torch.compile and JAX, where they are installed.

  eltwise bench "silu(gate) * up"
  eltwise bench snake --shape x=32x64x1000 --shape alpha=64x1 --peers eager jax

Each peer gets the formula in its own functions. Results are compared before anything is timed.
"""

import argparse
import statistics
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.backends.cpu.target import host
from eltwise.calls.formula import leaves_of
from eltwise.cli import peers
from eltwise.cli.checking import as_arrays, difference
from eltwise.cli.progress import progress
from eltwise.cli.subject import Subject, formula_subject, names_a_model
from eltwise.cli.text import columns, counted, duration, printable
from eltwise.cli.timing import Call, interleave, keep_freed_memory
from eltwise.cli.values import Sources, Value, declare_inputs, declare_stand_ins, stand_ins
from eltwise.errors import ArgumentError
from eltwise.plan.layout import Shape
from eltwise.settings import get_num_threads

_ROUNDS = 5
_OURS = "eltwise"
_Draw = Callable[[Shape], object]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("formula", metavar="FORMULA", help='such as "silu(gate) * up", or gelu')
    declare_inputs(parser)
    declare_stand_ins(parser, (1000, 1000))
    parser.add_argument("--peers", nargs="+", choices=peers.PEERS, help="default: all installed")


def execute(arguments: argparse.Namespace) -> None:
    if names_a_model(arguments.formula):
        raise ArgumentError("bench takes a formula, since the peers cannot read a model file.")
    subject = formula_subject(arguments.formula)
    values, notes = _inputs(arguments, subject)
    problem = peers.Problem.of(subject, values)
    for name, value in values.items():
        print(f"{name}:", value if isinstance(value, float) else f"{value.dtype} {value.shape}")
    print(f"{host()}, {counted(get_num_threads(), 'thread')}\n", flush=True)

    keep_freed_memory()
    ours = peers.ours(problem)
    expected = [as_arrays(call()) for call in ours]
    entrants = {_OURS: ours}
    chosen = peers.entrants(arguments.peers)
    with progress(len(chosen), "peer") as advance:
        for name, enter in chosen.items():
            try:
                entrants[name] = enter(problem)
                notes += _disagreements(name, entrants[name], expected)
            except Exception as error:  # noqa: BLE001 - a peer's failure is one of the findings
                entrants.pop(name, None)
                notes.append(f"{name} is left out: {textwrap.shorten(str(error), 120)}")
            advance(1)
    print(_table(entrants, notes), *map(printable, notes), sep="\n")


def _inputs(arguments: argparse.Namespace, subject: Subject) -> tuple[dict[str, Value], list[str]]:
    """Random where none is given, and inside the formula's domain if that is easily done."""
    given = subject.given(arguments.inputs, Sources())
    # Copied, so that no contender waits for the disk.
    given = {name: v if isinstance(v, float) else np.array(v) for name, v in given.items()}
    rng = np.random.default_rng(0)
    ranges: dict[str, _Draw] = {
        "normal": rng.standard_normal,
        "between 0.1 and 0.9": partial(rng.uniform, 0.1, 0.9),
        "between 1.1 and 3": partial(rng.uniform, 1.1, 3),
    }
    for words, draw in ranges.items():
        make = partial(_drawn, draw)
        values = subject.complete(given | stand_ins(arguments, subject.inputs, given, make))
        if all(isinstance(value, float) or not value.size for value in values.values()):
            raise ArgumentError("There is no array to time. Leave an input without a value.")
        if not any(np.isnan(result).any() for result in leaves_of(subject.op(*values.values()))):
            return values, [f"The random inputs are {words}."] * (words != "normal")
    return values, []


def _drawn(draw: _Draw, shape: Shape, dtype: np.dtype) -> Array:
    return np.asarray(draw(shape), dtype)


@np.errstate(all="ignore")
def _disagreements(name: str, calls: Sequence[Call], expected: Sequence[list[Array]]) -> list[str]:
    faults = (difference(call(), arrays) for call, arrays in zip(calls, expected, strict=False))
    return [f"{name} {fault}." for fault in faults if fault][:1]


@np.errstate(all="ignore")
def _table(entrants: Mapping[str, Sequence[Call]], notes: list[str]) -> str:
    rows = {name: [name] for name in ("", *entrants)}
    is_disturbed = False
    for step, title in enumerate(("forward", "forward and backward")[: len(entrants[_OURS])]):
        calls = {name: own[step] for name, own in entrants.items() if step < len(own)}
        timing = interleave(calls, _ROUNDS)
        is_disturbed |= timing.disturbed
        seconds = {name: statistics.median(turns) for name, turns in timing.turns.items()}
        rows[""].append(title)
        for name in entrants:
            time = seconds.get(name)
            cell = f"{duration(time):>8} {time / seconds[_OURS]:6.2f}x" if time else f"{'-':>8}"
            rows[name].append(cell)
    if is_disturbed:
        notes.append("Other processes ran meanwhile, so these times may mislead.")
    return columns(list(rows.values()))
