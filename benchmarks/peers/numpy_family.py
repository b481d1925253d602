"""NumPy with SciPy, and numexpr."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numexpr
import numpy as np

from benchmarks.cell import Cell, Contender
from benchmarks.peers.out import writing_into
from eltwise.cli.checking import flatten

Arrays = Sequence[np.ndarray]

_DECIMAL = re.compile(r"\d+\.\d+(?:e-?\d+)?")


def plain_numpy(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    if cell.spellings.numpy is None:
        return
    call = partial(cell.spellings.numpy, *cell.view(np, *inputs))
    into = writing_into(call, [np.zeros_like(array) for array in expected])
    dtype = expected[0].dtype
    if flatten(call())[0].dtype == dtype:
        yield Contender("NumPy", call, into)
    else:  # SciPy has no 16-bit loops, and a Python number widens bfloat16
        yield Contender("NumPy", lambda: call().astype(dtype), into)


def compiled_numexpr(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    dtype = inputs[-1].dtype
    if cell.spellings.numexpr is None or dtype not in (np.float32, np.float64):
        return
    operands = dict(zip("abcd", cell.view(np, *inputs), strict=False))
    programs = [_program(text, operands, dtype) for text in flatten(cell.spellings.numexpr)]
    buffers = [np.zeros_like(array) for array in expected]
    pairs = list(zip(programs, buffers, strict=True))
    # It computes some functions only in float64, so even its allocating call names the result.
    yield Contender(
        "numexpr",
        lambda: [program(out=np.empty_like(buffer)) for program, buffer in pairs],
        lambda: [program(out=buffer) for program, buffer in pairs],
    )


def _program(text: str, operands: dict[str, np.ndarray], dtype: np.dtype) -> Callable[..., Any]:
    """Compiled ahead, with decimals as typed operands: a literal would make it all float64."""
    values = dict(operands)

    def as_operand(decimal: re.Match[str]) -> str:
        name = f"k{len(values)}"
        values[name] = np.array(float(decimal[0]), dtype)
        return name

    text = _DECIMAL.sub(as_operand, text)
    used = {name: value for name, value in values.items() if re.search(rf"\b{name}\b", text)}
    signature = [(name, numexpr.necompiler.getType(value)) for name, value in used.items()]
    program = numexpr.NumExpr(text, signature)
    return partial(program, *used.values(), casting="same_kind", ex_uses_vml=False)
