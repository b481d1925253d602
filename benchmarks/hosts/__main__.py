"""Ops on Dask's and JAX's arrays, against the same formula written with that library.

Each cell has our time, and how many times as fast that is.

python -m benchmarks.hosts [dask] [cluster] [jax] [calls] [--quick]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import dask
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client, LocalCluster

import eltwise as ew
from benchmarks.tables import table
from eltwise.cli.text import duration
from eltwise.cli.timing import interleave, keep_freed_memory

Row = dict[str, str]
WIDTH = 2048
_CHUNK_ROWS = 2048  # 16 MiB


class Formula(NamedTuple):
    """`value` and `gradients` take a NumPy-like library first, and `gradients` the grad last."""

    op: ew.Op
    has_rows: tuple[bool, ...]  # for each operand; one without is broadcast along them
    value: Callable[..., Any]
    gradients: Callable[..., Any] | None = None


def _sigmoid(xp: Any, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def _swiglu_gradients(xp: Any, gate: Any, up: Any, g: Any) -> Any:
    share = _sigmoid(xp, gate)
    return g * up * share * (1 + gate * (1 - share)), g * gate * share


def _snake(xp: Any, x: Any, alpha: Any) -> Any:
    return x + xp.sin(alpha * x) ** 2 / alpha


def _snake_gradients(xp: Any, x: Any, alpha: Any, g: Any) -> Any:
    swing = xp.sin(2 * alpha * x)
    return g * (1 + swing), (g * (x * swing - xp.sin(alpha * x) ** 2 / alpha) / alpha).sum(0)


def _bias_relu_gradients(xp: Any, x: Any, bias: Any, g: Any) -> Any:
    dx = xp.where(x + bias > 0, g, 0)
    return dx, dx.sum(0)


def _tanh_gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def _haversine(xp: Any, lat: Any, lon: Any) -> Any:
    chord = xp.sin((lat - 0.5) / 2) ** 2 + 0.877 * xp.cos(lat / 4) * xp.sin(lon / 2) ** 2
    return 12742 * xp.arcsin(xp.sqrt(chord) / 2)


FORMULAS = {
    "bias, ReLU": Formula(
        ew.fuse(lambda x, bias: ew.relu(x + bias)),
        (True, False),
        lambda xp, x, bias: xp.maximum(x + bias, 0),
        _bias_relu_gradients,
    ),
    "tanh GELU": Formula(ew.fuse(lambda x: ew.gelu(x, "tanh")), (True,), _tanh_gelu),
    "Mish": Formula(ew.mish, (True,), lambda xp, x: x * xp.tanh(xp.log1p(xp.exp(x)))),
    "SwiGLU": Formula(
        ew.swiglu, (True, True), lambda xp, a, b: a * _sigmoid(xp, a) * b, _swiglu_gradients
    ),
    "Snake, written out": Formula(
        ew.fuse(partial(_snake, np)), (True, False), _snake, _snake_gradients
    ),
    "Haversine, written out": Formula(ew.fuse(partial(_haversine, np)), (True, True), _haversine),
}
# Built-ins that JAX has too.
NAMESAKES = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "softplus": jax.nn.softplus,
    "elu": jax.nn.elu,
    "leaky_relu": jax.nn.leaky_relu,
}


def _operands(formula: Formula, rows: int) -> list[np.ndarray]:
    """The formula's, and then a grad."""
    rng = np.random.default_rng(0)
    return [
        rng.standard_normal((rows, WIDTH), "f") if has_rows else 1 + rng.random(WIDTH, "f")
        for has_rows in (*formula.has_rows, True)
    ]


def _check(ours: Any, theirs: Any) -> None:
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        expected = np.asarray(expected)
        np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max())


def _cell(ours: float, theirs: float) -> str:
    return f"{duration(ours)} ({theirs / ours:.2f}x)"


def _race(ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> str:
    """A star marks a timing that other processes disturbed."""
    _check(ours(), theirs())
    turns, disturbed = interleave({"ours": ours, "theirs": theirs}, rounds)
    return _cell(*map(statistics.median, turns.values())) + "*" * disturbed


def _on_dask(formula: Formula, *operands: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each pass, with our lazy results and those of dask.array."""
    *inputs, g = operands
    yield "Forward", [formula.op(*inputs)], [formula.value(da, *inputs)]
    if formula.gradients:
        yield "Backward", formula.op.backward(*inputs, grad=g), formula.gradients(da, *operands)


def threaded(is_quick: bool) -> Iterator[Row]:
    """Dask's threads, on 64 MiB operands in memory, in chunks of 16 MiB"""
    for name, formula in FORMULAS.items():
        arrays = _operands(formula, 64 if is_quick else 4 * _CHUNK_ROWS)
        operands = [da.from_array(x, (_CHUNK_ROWS, -1)[-x.ndim :]).persist() for x in arrays]
        row = {"Formula": name, "Forward": "", "Backward": ""}
        for column, *versions in _on_dask(formula, *operands):
            ours, theirs = (partial(dask.persist, *lazy) for lazy in versions)
            row[column] = _race(ours, theirs, 1 if is_quick else 9)
        yield row


def cluster(is_quick: bool) -> Iterator[Row]:
    """Two worker processes of 512 MiB each, on 4 GiB that is made and summed as it goes"""
    rows = 64 if is_quick else (4 << 30) // (4 * WIDTH)
    column = da.linspace(-1, 3, rows, chunks=_CHUNK_ROWS, dtype="f")[:, None]
    alpha = da.linspace(1, 2, WIDTH, dtype="f")
    x = column * alpha
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "512MiB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            host="127.0.0.1", dashboard_address=None, local_directory=folder, **workers
        ) as processes,
        Client(processes),
    ):
        row = {"Formula": "Snake, written out"}
        for column, *versions in _on_dask(FORMULAS[row["Formula"]], x, alpha, x):
            (ours, actual), (theirs, expected) = map(_summing, versions)
            _check(actual, expected)
            row[column] = _cell(ours, theirs)
        yield row | {"Making and summing alone": duration(_summing([x])[0])}


def _summing(arrays: list[Any]) -> tuple[float, Any]:
    """The seconds that it takes to sum these over their rows, and the sums."""
    arrays[0][: 4 * _CHUNK_ROWS].sum().compute()  # so that the workers have loaded the code
    start = perf_counter()
    sums = dask.compute(*(y.sum(0) if y.ndim == 2 else y for y in arrays))
    return perf_counter() - start, sums


def _with_gradients(function: Callable[..., Any], *operands: Any) -> Any:
    y, pullback = jax.vjp(function, *operands[:-1])
    return y, pullback(operands[-1])


def jitted(is_quick: bool) -> Iterator[Row]:
    """Under `jax.jit`, on 8 MiB operands"""
    namesakes = {
        name: Formula(getattr(ew, name), (True,), lambda _, x, function=function: function(x))
        for name, function in NAMESAKES.items()
    }
    for name, formula in FORMULAS.items() if is_quick else (FORMULAS | namesakes).items():
        operands = list(map(jnp.array, _operands(formula, 8 if is_quick else 1024)))
        forward = [formula.op, partial(formula.value, jnp)]
        row = {"Formula": name}
        for column, versions, args in (
            ("Forward", forward, operands[:-1]),
            ("With gradients", [partial(_with_gradients, f) for f in forward], operands),
        ):
            ours, theirs = (partial(_ready, jax.jit(function), *args) for function in versions)
            row[column] = _race(ours, theirs, 1 if is_quick else 15)
        yield row


def _ready(function: Callable[..., Any], *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


def small_calls(is_quick: bool) -> Iterator[Row]:
    """Snake on 1,000 elements, which shows the cost of a call. Dask only builds its graph"""
    x = np.linspace(1, 2, 1000, dtype="f")
    formula = FORMULAS["Snake, written out"]
    for name, library, array in (
        ("Series", np, pd.Series(x)),
        ("DataArray", np, xr.DataArray(x, {"time": np.arange(len(x))})),
        ("Dask", da, da.from_array(x, 100)),
        ("JAX, without jit", jnp, jnp.array(x)),
    ):
        versions = formula.op, partial(formula.value, library)
        ours, theirs = (partial(_ready, function, array, array) for function in versions)
        yield {"Array": name, "Forward": _race(ours, theirs, 1 if is_quick else 9)}


PARTS = {"dask": threaded, "cluster": cluster, "jax": jitted, "calls": small_calls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny arrays, to see that it runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()!r}")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every call is waited for
    keep_freed_memory()
    for name in options.parts or PARTS:
        print(f"{PARTS[name].__doc__}\n\n{table(list(PARTS[name](options.quick)))}\n", flush=True)


if __name__ == "__main__":
    main()
