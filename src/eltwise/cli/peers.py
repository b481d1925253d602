"""The contenders of `eltwise bench`. Each gives its forward call, and a training step if any."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.calls.formula import leaves_of
from eltwise.cli.subject import Subject
from eltwise.cli.timing import Call
from eltwise.cli.translation import translate
from eltwise.cli.values import Value, is_float_array
from eltwise.errors import ArgumentError
from eltwise.op import Op
from eltwise.settings import get_num_threads


class Problem(NamedTuple):
    text: str
    op: Op
    values: Sequence[Value]
    wanted: Sequence[int]  # the places of the float arrays; none if there is no gradient to time
    grads: Sequence[Array]

    @classmethod
    def of(cls, subject: Subject, named: dict[str, Value]) -> "Problem":
        values = list(named.values())
        results = [np.asarray(result) for result in leaves_of(subject.op(*values))]
        wanted = [place for place, value in enumerate(values) if is_float_array(value)]
        rng = np.random.default_rng(1)
        grads = [np.asarray(rng.standard_normal(item.shape), item.dtype) for item in results]
        has_gradient = all(map(is_float_array, results))
        return cls(subject.title, subject.op, values, wanted if has_gradient else [], grads)

    def calls(self, forward: Call, step: Call) -> list[Call]:
        return [forward, step] if self.wanted else [forward]


def ours(problem: Problem) -> list[Call]:
    op = problem.op
    names = tuple(op.formula.named[place] for place in problem.wanted)
    forward = partial(op, *problem.values)
    backward = partial(op.backward, *problem.values, grad=tuple(problem.grads), wrt=names)
    return problem.calls(forward, lambda: (forward(), backward()))


def _numpy(problem: Problem) -> list[Call]:
    return [partial(translate(problem.text, "numpy"), *problem.values)]


def configure_pytorch() -> None:
    import torch._inductor.config

    # A pool of compiling processes would start up while something else is being timed.
    torch._inductor.config.compile_threads = 1


def _on_tensors(function: Callable[..., Any], problem: Problem) -> list[Call]:
    import torch

    def tensor(value: Value) -> Any:  # copied by PyTorch, and so aligned as its own are
        if isinstance(value, float):
            return value
        raw = np.asarray(value, value.dtype.newbyteorder("=")).view(f"i{value.itemsize}")
        return torch.from_numpy(raw).view(getattr(torch, value.dtype.name)).clone()

    torch.set_num_threads(get_num_threads())
    plain, watched = list(map(tensor, problem.values)), list(map(tensor, problem.values))
    leaves = [watched[place].requires_grad_() for place in problem.wanted]
    grads = list(map(tensor, problem.grads))

    def step() -> Any:
        results = function(*watched)
        return results, torch.autograd.grad(results, leaves, grads, materialize_grads=True)

    return problem.calls(partial(function, *plain), step)


def _ours_on_tensors(problem: Problem) -> list[Call]:
    return _on_tensors(problem.op, problem)


def _eager(problem: Problem) -> list[Call]:
    return _on_tensors(translate(problem.text, "torch"), problem)


def _inductor(problem: Problem) -> list[Call]:
    import torch

    configure_pytorch()
    function = translate(problem.text, "torch")
    return _on_tensors(torch.compile(function, fullgraph=True, dynamic=False), problem)


def configure_jax() -> None:
    jax = importlib.import_module("jax")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Every call is waited for, so handing it to another thread would only add latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _jax(problem: Problem) -> list[Call]:
    import jax

    configure_jax()
    function = translate(problem.text, "jax")
    values = [v if isinstance(v, float) else jax.numpy.array(v) for v in problem.values]
    grads = [jax.numpy.array(grad) for grad in problem.grads]

    def gradients(values: list[Any], grads: list[Any]) -> list[Any]:
        def of_wanted(*arrays: Any) -> list[Any]:
            replaced = dict(enumerate(values)) | dict(zip(problem.wanted, arrays, strict=True))
            return leaves_of(function(*replaced.values()))

        return list(jax.vjp(of_wanted, *(values[place] for place in problem.wanted))[1](grads))

    def ready(compiled: Callable[..., Any], *args: Any) -> Any:
        return [result.block_until_ready() for result in compiled(*args)]

    forward = partial(ready, jax.jit(lambda *values: leaves_of(function(*values))), *values)
    backward = partial(ready, jax.jit(gradients), values, grads)
    return problem.calls(forward, lambda: (forward(), backward()))


Enter = Callable[[Problem], list[Call]]
# What `--peers` takes: the package that each needs, and who then enters.
PEERS: dict[str, tuple[str, dict[str, Enter]]] = {
    "numpy": ("numpy", {"NumPy": _numpy}),
    "eager": ("torch", {"eltwise on tensors": _ours_on_tensors, "PyTorch eager": _eager}),
    "inductor": ("torch", {"eltwise on tensors": _ours_on_tensors, "torch.compile": _inductor}),
    "jax": ("jax", {"jax.jit": _jax}),
}


def entrants(asked: Sequence[str] | None) -> dict[str, Enter]:
    found: dict[str, Enter] = {}
    for peer in asked or PEERS:
        package, own = PEERS[peer]
        if importlib.util.find_spec(package):
            found |= own
        elif asked:
            raise ArgumentError(f"The peer {peer} needs {package}, which is not installed.")
    return dict(sorted(found.items(), key=lambda item: item[1] is not _ours_on_tensors))
