"""OpenCL, beside PyOpenCL's own kernels on the same device: `python -m benchmarks.opencl`."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl.array as device_array
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import eltwise as ew
from eltwise.arrays.places import place_named
from eltwise.cli.timing import Call, interleave

SIZES = {"1K": 1 << 10, "1M": 1 << 20, "16M": 1 << 24}
_CDF, _BELL = "0.5f * erfc(-0.70710678f * z)", "0.39894228f * exp(-0.5f * z * z)"
# Ours, and in OpenCL C the value and the slope in z.
ACTIVATIONS = {
    "relu": (ew.relu, "z < 0 ? 0 : z", "z > 0"),
    "silu": (ew.silu, "z / (1 + exp(-z))", "s = 1 / (1 + exp(-z)), s * (1 + z * (1 - s))"),
    "gelu": (ew.gelu, f"z * {_CDF}", f"{_CDF} + z * {_BELL}"),
}
# PyOpenCL cannot sum along an axis, so the peer has the plain kernel for that: a thread a column.
_COLUMN_SUM = "float t = 0; for (long row = 0; row < rows; row++) t += terms[row * n + i]; y[i] = t"
Cell = tuple[str, float, Call, Call]  # with its target, our call and the peer's


def cells(name: str, x: Any, g: Any, bias: Any, scale: Any) -> Iterator[Cell]:
    op, value, slope = ACTIVATIONS[name]
    rows, columns = x.shape
    operands = "float *y, const float *x, const float *g, const float *b, int columns"

    def peer(code: str, parameter: Any = bias, more: str = "") -> Any:
        kernel = ElementwiseKernel(x.context, operands + more, f"float s, z; {code}")

        def call(*outputs: Any) -> Any:
            kernel(y := x._new_like_me(), x, g, parameter, columns, *outputs)
            return y

        return call

    add_columns = ElementwiseKernel(
        x.context, "float *y, const float *terms, long rows", _COLUMN_SUM
    )
    biased = peer(f"z = x[i] + b[(uint)i % columns]; y[i] = g[i] * ({slope})")
    scaled = peer(
        f"z = x[i] * b[0]; s = g[i] * ({slope}); y[i] = s * b[0]; terms[i] = s * x[i]",
        scale,
        ", float *terms",
    )

    def with_bias() -> Any:
        add_columns(total := bias._new_like_me(), dx := biased(), rows)
        return dx, total

    def with_scale() -> Any:
        return scaled(terms := x._new_like_me()), device_array.sum(terms)

    yield f"{name} forward", 1, partial(op, x), peer(f"z = x[i]; y[i] = {value}")
    backward = peer(f"z = x[i]; y[i] = g[i] * ({slope})")
    yield f"{name} backward", 1, partial(op.backward, x, grad=g), backward
    ours = partial(ew.fuse(lambda x, bias: op(x + bias)).backward, x, bias, grad=g)
    yield f"{name} backward, column sum", 2, ours, with_bias
    ours = partial(ew.fuse(lambda x, scale: op(x * scale)).backward, x, scale, grad=g)
    yield f"{name} backward, scalar sum", 2, ours, with_scale


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl:0")
    parser.add_argument("--seed", type=int, help="repeats the shapes of a run")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--ops", nargs="+", choices=ACTIVATIONS, default=ACTIVATIONS)
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(options.seed)
    queue = place_named(options.device).upload(np.zeros(1)).queue
    pool = MemoryPool(ImmediateAllocator(queue))  # for both sides

    def finished(call: Call) -> list[Any]:
        results = call()
        queue.finish()
        return list(results) if isinstance(results, tuple) else [results]

    print(f"{queue.device.name}\n\n| Cell | Ours | PyOpenCL | Ratio | Target |")
    print("| --- " * 5 + "|")
    for size in options.sizes:
        columns = int(min(SIZES[size] // 10, 1024) * rng.uniform(0.9, 1.1)) | 1
        shape = SIZES[size] // columns, columns
        values = (rng.standard_normal(own, np.float32) for own in (shape, shape, (columns,), (1,)))
        arrays = [device_array.to_device(queue, item, pool) for item in values]
        for name in options.ops:
            for label, target, *pair in cells(name, *arrays):
                calls = {
                    side: partial(finished, call) for side, call in zip("ab", pair, strict=True)
                }
                for a, b in zip(*(call() for call in calls.values()), strict=True):
                    np.testing.assert_allclose(
                        a.get().ravel(), b.get().ravel(), 1e-3, 1e-5 * shape[0]
                    )
                ours, theirs = map(statistics.median, interleave(calls, 5).turns.values())
                verdict = f"{target}x: {'met' if theirs / ours >= 0.95 * target else 'missed'}"
                times = f"{ours * 1e6:,.0f} µs | {theirs * 1e6:,.0f} µs"
                print(
                    f"| {label} {size} | {times} | {theirs / ours:.1f}x | {verdict} |", flush=True
                )


if __name__ == "__main__":
    main()
