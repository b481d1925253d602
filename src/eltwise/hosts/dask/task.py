"""What a worker does with one chunk of each operand."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from eltwise.arrays.ndarray import NUMPY
from eltwise.arrays.program import Program
from eltwise.backends.cpu.runtime import LaunchHeader
from eltwise.calls.call import Call, Request
from eltwise.calls.dispatch import FORWARD, Args, Direction, Dispatcher, Kwargs
from eltwise.calls.executable import Executable, launches_of
from eltwise.calls.formula import Formula, frozen_formula
from eltwise.calls.numbering import Numbering
from eltwise.calls.numpy_route import NumPyRoute
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import STORED
from eltwise.graph.node import View, constant
from eltwise.hosts.flat import FlatGraph, KernelRoute
from eltwise.hosts.plans import Shapes
from eltwise.plan.layout import broadcast, dense
from eltwise.plan.nest import Assignment

# For each result: the name of its type, and the axes that are summed down to length 1.
Results = tuple[tuple[str, tuple[int, ...]], ...]
_PLAIN = (np.ndarray, np.memmap)
_MOST_THREADS = LaunchHeader._fields.index("most_threads")


@dataclass(frozen=True)
class Task:
    """Plain data, so that it pickles and tokenises by content, and no user's code has to travel."""

    graph: str
    numbers: tuple[float | None, ...]  # for each of the graph's leaves; None where a chunk goes
    results: Results
    is_backward: bool
    unknown: tuple[tuple[int, int], ...]  # each chunk and axis that Dask has no size for

    def __call__(self, *chunks: Any) -> Any:
        """A chunk beyond those that the graph reads only gives the shape."""
        self._check_unknown_sizes(chunks)
        others = [type(x) for x in chunks if type(x) not in _PLAIN and not np.isscalar(x)]
        remaining = iter(chunks) if others else map(np.asarray, chunks)
        inputs = tuple(next(remaining) if number is None else number for number in self.numbers)
        if not others:
            values = _kernels(self.graph, self.results).call((tuple(remaining), *inputs), {})
        elif self.is_backward:
            refuse_backward_on(others[0])
        else:
            found = zip(_on_any_arrays(self.graph).call(inputs, {}), self.results, strict=True)
            values = tuple(value.astype(dtype, copy=False) for value, (dtype, _) in found)
        return values if len(values) > 1 else values[0]

    def _check_unknown_sizes(self, chunks: tuple[Any, ...]) -> None:
        """They were planned as equal. One that turns out to be 1 must not broadcast."""
        sizes: dict[int, int] = {}
        for place, axis in self.unknown:
            if sizes.setdefault(axis, size := chunks[place].shape[axis]) != size:
                raise ArgumentError(
                    f"chunks of unknown size have {sizes[axis]} and {size} entries along axis "
                    f"{axis}. Call compute_chunk_sizes() first."
                )


def refuse_backward_on(kind: type) -> NoReturn:
    raise ArgumentTypeError(
        f"backward needs chunks that are plain NumPy arrays, and got a {kind.__name__}. Fill "
        "masked arrays first, with dask.array.ma.filled."
    )


@lru_cache(maxsize=256)
def _kernels(text: str, results: Results) -> Dispatcher:
    direction = Direction(partial(_plan, results), leading=("like",))
    return FlatGraph.parse(text).dispatcher(_WorkerRoute(NUMPY), direction)


@lru_cache(maxsize=256)
def _on_any_arrays(text: str) -> Dispatcher:
    graph = FlatGraph.parse(text)
    return Dispatcher(frozen_formula("formula", graph.outputs, graph.leaves), FORWARD, NumPyRoute())


def _plan(results: Results, formula: Formula, request: Request) -> Call:
    call = Call(formula, request)
    models = list(call.layouts.values())
    shapes = [item.shape for item in models] + [x.layout.shape for x in request.options["like"]]
    shape = broadcast(shapes)
    if shape is None:  # only where Dask was told wrong sizes
        raise ArgumentError(f"chunks of shapes {shapes} do not broadcast.")
    slots = []
    for value, (dtype, summed) in zip(values_only(call.outputs), results, strict=True):
        own = tuple(1 if axis in summed else extent for axis, extent in enumerate(shape))
        slots.append(call.allocate(dense(own, STORED[dtype], models)))
        if 0 in shape:
            call.assign(own, Assignment(View(slots[-1]), constant(0)))
        call.assign(shape, Assignment(View(slots[-1]), value))
    call.result = tuple(slots)
    return call


class _WorkerRoute(KernelRoute):
    """Dask shares out the cores and the memory. So a kernel keeps to its caller's thread, and its
    results stay out of the pool, where a chunk that Dask had spilled would go on taking memory."""

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        return dispatcher.run(self.library, key, args, kwargs, partial(self._compile, dispatcher))

    def _compile(self, dispatcher: Dispatcher, request: Request, operands: list[Any]) -> Executable:
        call = dispatcher.direction.plan(dispatcher.formula, request)
        launches = launches_of(call, call.loops())
        own = Numbering(call, [launch.nest for launch in launches], len(operands))
        loaded = [launch.load() for launch in launches]
        runs = [
            x.words(y, own.positions.__getitem__) for x, y in zip(launches, loaded, strict=True)
        ]
        for run in runs:
            run[_MOST_THREADS] = 1
        results = [call.layouts[slot] for slot in call.allocated]
        program = Program(own.result, own.constants, (), (), results, (), runs)
        words, referenced = program.assemble(Shapes())  # which leaves allocating to NumPy
        return Executable(words, own, self.library, (referenced, loaded))
