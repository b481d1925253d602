"""Run in a fresh process: prints how long a library's import and first calls take, as JSON.

Only NumPy may be imported at the top, since everything after it is being timed.
"""

import importlib
import json
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

IMPORT, FIRST_CALL = "import", "first call in a process"
KERNELS = ("silu", "gelu", "gelu backward", "Snake", "Snake backward, summed")
Calls = dict[str, Callable[[], Any]]


def _snake(library: Any) -> Callable[..., Any]:
    return lambda x, alpha: x + library.sin(alpha * x) ** 2 / alpha


def _eltwise_calls(ew: Any, x: Any, alpha: Any, grad: Any) -> Calls:
    snake = ew.fuse(_snake(ew))
    return {
        FIRST_CALL: lambda: ew.add(x, grad),
        "silu": lambda: ew.silu(x),
        "gelu": lambda: ew.gelu(x),
        "gelu backward": lambda: ew.gelu.backward(x, grad=grad),
        "Snake": lambda: snake(x, alpha),
        "Snake backward, summed": lambda: snake.backward(x, alpha, grad=grad),
    }


def _inductor_calls(torch: Any, *inputs: np.ndarray) -> Calls:
    x, alpha, grad = map(torch.from_numpy, inputs)
    snake, functional = _snake(torch), torch.nn.functional
    formulas = {
        FIRST_CALL: lambda: x + grad,
        "silu": lambda: functional.silu(x),
        "gelu": lambda: functional.gelu(x),
        "gelu backward": lambda: torch.ops.aten.gelu_backward(grad, x),
        "Snake": lambda: snake(x, alpha),
        "Snake backward, summed": lambda: torch.func.vjp(snake, x, alpha)[1](grad),
    }
    return {
        name: lambda formula=formula: torch.compile(formula, fullgraph=True)()
        for name, formula in formulas.items()
    }


def _seconds(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def main(library: str, rows: str, columns: str) -> None:
    rng = np.random.default_rng(0)
    x, grad = rng.standard_normal((2, int(rows), int(columns)), np.float32)
    alpha = 1 + rng.random(int(columns), np.float32)
    seconds = {IMPORT: _seconds(lambda: importlib.import_module(library))}
    make_calls = {"eltwise": _eltwise_calls, "torch": _inductor_calls}[library]
    for name, call in make_calls(sys.modules[library], x, alpha, grad).items():
        seconds[name] = _seconds(call)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
