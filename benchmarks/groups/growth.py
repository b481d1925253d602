"""Whether the time grows in proportion: with the arrays, and with the formula."""

import ast
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple
from unittest import mock

import numpy as np

import eltwise as ew
from benchmarks.cell import Call, Options, Record
from benchmarks.formulas import random_formula
from benchmarks.group import Group
from benchmarks.groups.fused import snake
from benchmarks.inputs import K, M, Shape, generator, normal, odd_shape
from benchmarks.scores import Verdict, every_cell
from benchmarks.tables import duration, table
from eltwise.cli.timing import interleave

SIZES = {"32M": 32 * M, "100M": 100 * M, "320M": 320 * M}
NODES = (250, 500, 1000, 2000)
_FLAT, _LINEAR = 1.25, 1.5  # how much the cost of one element, or of one node, may grow
_STEP_INPUTS = 4


class Series(NamedTuple):
    name: str
    costs: Callable[[Options], Record]


def _filled(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Random values that repeat, since drawing so many would take longer than the timing."""
    return np.resize(normal(rng, (min(M, math.prod(shape)),)), shape)


def _gelu(x: np.ndarray, out: np.ndarray) -> Call:
    return partial(ew.gelu, x, out=out)


def _gelu_allocating(x: np.ndarray, out: np.ndarray) -> Call:
    return partial(ew.gelu, x)


def _snake_backward(x: np.ndarray, out: np.ndarray) -> Call:
    alpha = np.linspace(0.5, 2, x.shape[-1], dtype=x.dtype)
    return partial(snake.backward, x, alpha, grad=x, out=(out, None))


def _per_element(make_call: Callable[..., Call], options: Options) -> Record:
    """The smaller arrays are the leading rows of the largest."""
    shapes = {size: odd_shape(options, elements, 1024) for size, elements in SIZES.items()}
    columns = shapes["32M"][1]
    rows = {size: math.prod(shape) // columns | 1 for size, shape in shapes.items()}
    x = _filled(generator(options, "growth"), (max(rows.values()), columns))
    out = np.empty_like(x)
    calls = {size: make_call(x[:count], out[:count]) for size, count in rows.items()}
    for call in calls.values():
        call()
    turns, disturbed = interleave(calls, options.rounds)
    ew.release_memory()
    costs = {size: statistics.median(turns[size]) / (rows[size] * columns) for size in calls}
    return {"unit": "element", "costs": costs, "disturbed": disturbed}


def _chain(rng: np.random.Generator, nodes: int) -> tuple[ew.Op, int]:
    """Random formulas that each feed the next, so that nothing repeats, and their operations."""
    steps, count = [], 0
    while count < nodes:
        text = random_formula(rng, _STEP_INPUTS, unary=3, repeats=1)
        count += sum(isinstance(item, ast.Call | ast.BinOp) for item in ast.walk(ast.parse(text)))
        steps.append(ew.parse(text))

    def chain(x, *others):
        for step in steps:
            x = step(x, *others)
        return x

    return ew.fuse(chain), count


def _per_node(is_backward: bool, options: Options) -> Record:
    rng = generator(options, f"growth {is_backward}")
    grad, *inputs = normal(rng, (1 + _STEP_INPUTS, K + 1))
    ew.add(grad, grad)  # what a process does once is not a formula's cost
    costs = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, ELTWISE_CACHE_DIR=folder),
    ):
        for nodes in NODES:
            op, count = _chain(rng, nodes // 50 if options.max_elements else nodes)
            start = perf_counter()
            op.backward(*inputs, grad=grad) if is_backward else op(*inputs)
            costs[f"{nodes:,}"] = (perf_counter() - start) / count
    return {"unit": "node", "costs": costs}


def cells(options: Options) -> Iterator[Series]:
    yield Series("gelu, preallocated", partial(_per_element, _gelu))
    yield Series("gelu, allocation included", partial(_per_element, _gelu_allocating))
    yield Series("Snake backward, summed", partial(_per_element, _snake_backward))
    yield Series("compiling the value", partial(_per_node, False))
    yield Series("compiling the gradients", partial(_per_node, True))


def _growth(record: Record) -> float:
    first, *_, last = record["costs"].values()
    return last / first


def _of_unit(unit: str, records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record["unit"] == unit]


def paragraphs(records: Sequence[Record]) -> Iterator[str]:
    for unit, show in (("element", lambda cost: f"{cost * 1e9:.3f} ns"), ("node", duration)):
        rows = [
            {
                f"Time for each {unit}": record["cell"],
                **{f"{size} {unit}s": show(cost) for size, cost in record["costs"].items()},
                "Last over first": f"{_growth(record):.2f}x",
            }
            for record in _of_unit(unit, records)
        ]
        if rows:
            yield table(rows)


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    for unit, most in (("element", _FLAT), ("node", _LINEAR)):
        yield from every_cell(
            f"the time for each {unit} grows by at most {most}x",
            _of_unit(unit, records),
            lambda record, most=most: _growth(record) <= most,
            lambda record: f"{_growth(record):.2f}x",
        )


GROUP = Group(
    "float32, without peers. A node is one operation as written, such as `*` or `gelu`, in a chain "
    "of random formulas; its time runs from tracing to the first result, with an empty disk cache.",
    cells,
    verdicts,
    quick=r"^compiling the value$",
    measure=lambda series, options, earlier: series.costs(options),
    paragraphs=paragraphs,
)
