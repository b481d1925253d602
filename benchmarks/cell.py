"""What a benchmark is made of: cells of work, the contenders that do it, and groups of cells."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import eltwise as ew
from eltwise.cli.timing import Call

Draw = Callable[[np.random.Generator], Sequence[np.ndarray]]
Record = dict[str, Any]  # what was measured in one cell, as it is stored in JSON


class Pass(enum.Enum):
    """Which work is timed. Unless it is FORWARD, the last inputs are the results' gradients."""

    FORWARD = enum.auto()
    BACKWARD = enum.auto()
    BACKWARD_FROM_OUTPUT = enum.auto()  # the first input is the forward result
    BOTH = enum.auto()  # two calls, as in training, where the gradient is not known in advance


@dataclass(frozen=True)
class Spellings:
    """The same work in each peer's words: functions of the inputs, with `out=` where they can.

    For `Pass.BOTH` they give the forward formula, which the peer differentiates. numexpr's is the
    text of each result, with the inputs named a, b, c and d.
    """

    torch: Callable[..., Any] | None = None
    jax: Callable[..., Any] | None = None
    numpy: Callable[..., Any] | None = None
    numexpr: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class Cell:
    name: str
    op: ew.Op
    draw: Draw
    spellings: Spellings
    settings: Mapping[str, Any] = field(default_factory=dict)
    passes: Pass = Pass.FORWARD
    wrt: tuple[str, ...] | None = None  # for `Pass.BOTH`, the leading operands
    unread: tuple[int, ...] = ()  # operands that are passed but not needed, for the floor's sake
    results: int = 1  # of the forward formula
    # `view(library, *inputs)` gives the operands. It is timed only where a library has to copy.
    view: Callable[..., Sequence[Any]] = lambda library, *inputs: inputs
    # Compile Inductor's kernel for any length and only once, so that its cache serves every seed.
    spare_compiles: bool = False
    # Makes one more call to interleave with the contenders, from the interface and a generator.
    yardstick: Callable[..., Call] | None = None
    note: str = ""  # what the name does not tell

    def operands_and_grads(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        count = len(arrays) - (0 if self.passes is Pass.FORWARD else self.results)
        return arrays[:count], arrays[count:]

    def wanted(self, one_per_operand: Sequence[Any]) -> Sequence[Any]:
        """The entries for the operands whose gradient `Pass.BOTH` asks for."""
        return one_per_operand[: len(self.wrt)] if self.wrt else one_per_operand


@dataclass(frozen=True)
class Contender:
    """Calls that do a cell's work and return its results, in any nesting of tuples."""

    name: str
    allocating: Call
    preallocated: Call | None = None
    finish: Callable[[Any], Any] = lambda results: results  # before checking; it is not timed


@dataclass(frozen=True)
class Options:
    seed: int
    interface: str = "numpy"
    peers: tuple[str, ...] = ()
    rounds: int = 5
    is_quick: bool = False
    max_elements: int | None = None  # shrinks every cell, for testing the suite itself


def one_or_tuple(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)
