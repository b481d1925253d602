"""CUDA: `python -m benchmarks.cuda`. It needs only PyTorch, and CuPy for that interface's rows."""

import argparse
import json
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import eltwise as ew
from eltwise.cli.timing import Call, interleave

LARGE, SMALL = 1 << 26, 1 << 10
COMPILED = "torch.compile"


def swiglu(packed):
    gate, up = packed.chunk(2, -1)
    return functional.silu(gate) * up


class Work(NamedTuple):
    """A formula in PyTorch's words, which eltwise traces as it is."""

    formula: Callable[..., Any]
    shapes: Callable[[int, int], Sequence[tuple[int, ...]]]  # from rows and columns
    is_fused: bool = True


WORK = {
    "relu": Work(lambda x: torch.relu(x), lambda m, n: [(m, n)], is_fused=False),
    "gelu": Work(lambda x: functional.gelu(x), lambda m, n: [(m, n)], is_fused=False),
    "silu": Work(lambda x: functional.silu(x), lambda m, n: [(m, n)], is_fused=False),
    "bias-GELU": Work(
        lambda x, b: functional.gelu(x + b, approximate="tanh"), lambda m, n: [(m, n), (n,)]
    ),
    "SwiGLU, packed": Work(swiglu, lambda m, n: [(m, 2 * n)]),
    "Snake": Work(
        lambda x, a: x + torch.sin(a * x) ** 2 / a, lambda m, n: [(4, m // 4, n), (m // 4, 1)]
    ),
    "scaled tanh": Work(lambda x, s: torch.tanh(x * s) + x, lambda m, n: [(m, n), (1,)]),
}


def flat(results: Any) -> list[torch.Tensor]:
    return [results] if torch.is_tensor(results) else [t for item in results for t in flat(item)]


def step(function: Callable[..., Any], tensors: Sequence[torch.Tensor], grad: Any) -> Any:
    result = function(*tensors)
    return result, torch.autograd.grad(result, tensors, grad)


def check(
    name: str, results: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor], grad: torch.Tensor
) -> None:
    wide = [item.double().requires_grad_() for item in tensors]
    exact = flat(step(WORK[name].formula, wide, grad.double()))
    for found, expected in zip(results, exact, strict=True):
        # The terms of a sum may cancel by chance, and its error does not shrink with it.
        scale = max(expected.norm(), grad.double().norm())
        assert (found - expected).norm() <= 16 * torch.finfo(found.dtype).eps * scale, name


def measure(calls: dict[str, Call], device: torch.device, repeats: int) -> dict[str, float]:
    """Microseconds a call, over batches that end by waiting for the device."""

    def batch(call: Call) -> None:
        for _ in range(repeats):
            call()
        torch.get_device_module(device).synchronize()

    turns = interleave({name: partial(batch, call) for name, call in calls.items()}, 5).turns
    return {name: statistics.median(times) / repeats * 1e6 for name, times in turns.items()}


def cells(
    name: str, shape: tuple[int, int], dtype: torch.dtype, device: torch.device
) -> Iterator[dict]:
    work, is_large = WORK[name], shape[0] * shape[1] > 4 * SMALL
    op = ew.fuse(work.formula)
    torch._dynamo.reset()
    compiled = torch.compile(work.formula, fullgraph=True, dynamic=False)
    x, *others = (torch.randn(own, device=device, dtype=dtype) for own in work.shapes(*shape))
    tensors = [x, *(item.abs() + 0.5 for item in others)]
    leaves = [item.detach().requires_grad_() for item in tensors]
    grad = torch.randn_like(op(*tensors))
    check(name, flat(step(op, leaves, grad)), tensors, grad)

    functions = {"eltwise": op, "eager": work.formula, COMPILED: compiled}
    forward = {key: partial(function, *tensors) for key, function in functions.items()}
    both = {key: partial(step, function, leaves, grad) for key, function in functions.items()}
    if device.type == "cuda" and dtype is torch.float32 and find_spec("cupy"):
        forward["eltwise, CuPy"] = partial(op, *map(import_module("cupy").from_dlpack, tensors))
    forward["copy"] = both["copy"] = partial(torch.empty_like(x).copy_, x)
    inputs = sum(item.nbytes for item in tensors)
    for passes, calls, moved in (
        ("forward", forward, inputs + grad.nbytes),
        ("both", both, 3 * inputs + 2 * grad.nbytes),
    ):
        for call in calls.values():
            call()
        times = measure(calls, device, 10 if is_large else 100)
        ours = times["eltwise"]
        ratios = {
            "of the copy rate": moved / ours / (2 * x.nbytes / times["copy"]),
            "over eager": times["eager"] / ours,
            f"over {COMPILED}": times[COMPILED] / ours,
        }
        targets = (
            [0.85 if others and passes == "both" else 0.9, 2 * work.is_fused, 0.95]
            if is_large
            else [0, 0, 2]
        )
        missed = [key for key, least in zip(ratios, targets, strict=True) if ratios[key] < least]
        label = f"{name}, {str(dtype).removeprefix('torch.')} {tuple(x.shape)}, {passes}"
        yield {"cell": label, "microseconds": times, "ratios": ratios, "missed": missed}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"some of {list(WORK)}")
    parser.add_argument("--seed", type=int, help="repeats the shapes of a run")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--elements", type=int, default=LARGE)
    options = parser.parse_args(arguments)
    rng, records = np.random.default_rng(options.seed), []
    torch.manual_seed(rng.integers(1 << 32))
    print("| Cell | Ours | On CuPy | Of the copy rate | Over eager | Over torch.compile | Missed |")
    print("| --- " * 7 + "|")
    for name in options.work or WORK:
        # Models' rows hold whole vectors, and float32 takes an odd one too.
        columns = 8 * int(rng.integers(450, 560))
        for elements, row, dtype in (
            (options.elements, columns + 1, torch.float32),
            (options.elements, columns, torch.bfloat16),
            (SMALL, 96, torch.float32),
        ):
            for record in cells(name, (max(elements // row, 4), row), dtype, options.device):
                records.append(record)
                times = map(record["microseconds"].get, ("eltwise", "eltwise, CuPy"))
                columns_of_text = [
                    record["cell"],
                    *(f"{time:.1f} µs" if time else "" for time in times),
                    *(f"{ratio:.2f}" for ratio in record["ratios"].values()),
                    ", ".join(record["missed"]),
                ]
                print(f"| {' | '.join(columns_of_text)} |", flush=True)
                if options.json:
                    options.json.write_text(json.dumps(records, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
