"""The memory that a call needs besides its operands and results."""

import re
import tracemalloc
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import eltwise as ew
from benchmarks.cell import Call, Cell, Options, Pass, Record, Spellings
from benchmarks.group import Group
from benchmarks.groups.layouts import layouts
from benchmarks.inputs import DTYPES, M, Shape, arrays, generator, normal, odd_shape
from benchmarks.interfaces import INTERFACES
from benchmarks.scores import Verdict, every_cell
from benchmarks.tables import table
from eltwise.cli.checking import as_arrays

_ELEMENTS = 8 * M
_SHARE, _ALWAYS_ALLOWED = 0.02, 10**6
_PROCESS = Path("/proc/self")
_NO_PEERS = Spellings()


def _summed_shapes(options: Options) -> dict[str, tuple[Shape, Shape]]:
    matrix = rows, columns = odd_shape(options, _ELEMENTS, 1024)
    images = odd_shape(options, _ELEMENTS, 64, 28, 28)
    long, few = odd_shape(options, _ELEMENTS, 3)
    wide, dozens = odd_shape(options, _ELEMENTS, 64)
    return {
        "everything": (matrix, ()),
        "many rows": (matrix, (columns,)),
        "many columns": (matrix, (rows, 1)),
        "dozens of long rows": ((dozens, wide), (wide,)),
        "3 long rows": ((few, long), (long,)),
        "3 columns": ((long, few), (long, 1)),
        "all but the channels": (images, (images[1], 1, 1)),
        "a batch of images": (images, images[1:]),
        "both ways": ((rows, 1), (columns,)),
    }


def cells(options: Options) -> Iterator[Cell]:
    for name, layout in layouts(options, _ELEMENTS).items():
        yield Cell(f"forward, {name}", ew.swiglu, spellings=_NO_PEERS, **layout)

    matrix = rows, columns = odd_shape(options, _ELEMENTS, 1024)
    mixed = [arrays((normal, matrix), dtype=dtype) for dtype in DTYPES[1:3]]
    yield Cell(
        "forward, mixed types", ew.swiglu, lambda rng: [draw(rng)[0] for draw in mixed], _NO_PEERS
    )
    packed = arrays((normal, (rows, 2 * columns)), (normal, matrix))
    yield Cell("backward, packed", ew.swiglu, packed, _NO_PEERS, passes=Pass.BACKWARD)
    for name, shapes in _summed_shapes(options).items():
        inputs = [(normal, shape) for shape in (*shapes, np.broadcast_shapes(*shapes))]
        for dtype in (DTYPES[0], DTYPES[2]):
            draw = arrays(*inputs, dtype=dtype)
            yield Cell(
                f"sum over {name}, {dtype}", ew.swiglu, draw, _NO_PEERS, passes=Pass.BACKWARD
            )


def measure(cell: Cell, options: Options, earlier: Record | None) -> Record:
    inputs = cell.draw(generator(options, cell.name))
    ours = INTERFACES[options.interface](cell, inputs)
    call = ours.preallocated or ours.allocating
    operands = [*cell.view(np, *inputs), *as_arrays(call())]
    return {
        "operands": sum(array.nbytes for array in operands),
        "temporary": max(_traced_peak(call), _resident_peak(call)),
    }


def _traced_peak(call: Call) -> int:
    ew.release_memory()  # a temporary taken from the pool would not show
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _resident_peak(call: Call) -> int:
    """Sees what native code allocates behind tracemalloc's back, on Linux."""

    def peak() -> int:
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())[1])

    ew.release_memory()
    try:
        (_PROCESS / "clear_refs").write_text("5")  # resets the peak
    except OSError:
        return 0
    before = peak()
    call()
    return peak() - before


def _allowed(record: Record) -> float:
    return max(_SHARE * record["operands"], _ALWAYS_ALLOWED)


def _kilobytes(count: float) -> str:
    return f"{count / 1000:,.0f} kB"


def paragraphs(records: Sequence[Record]) -> Iterator[str]:
    yield table(
        [
            {
                "Cell": record["cell"],
                "Operands": _kilobytes(record["operands"]),
                "Temporaries": _kilobytes(record["temporary"]),
                "Allowed": _kilobytes(_allowed(record)),
            }
            for record in records
        ]
    )


def verdicts(records: Sequence[Record]) -> Iterator[Verdict]:
    return every_cell(
        f"temporaries within {_SHARE:.0%} of the operands or 1 MB",
        records,
        lambda record: record["temporary"] <= _allowed(record),
        lambda record: _kilobytes(record["temporary"]),
    )


GROUP = Group(
    "`silu(a) * b` on about 8M elements, into preallocated results, with the pool emptied first. "
    "The figure is the larger of tracemalloc's peak and the growth of the peak resident size.",
    cells,
    verdicts,
    quick=r"^sum over (many|3 long) rows, float32$",
    measure=measure,
    paragraphs=paragraphs,
)
