"""PyTorch's and JAX's namesakes of the cases that both, or either, have."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.scipy import special as jax_special
from torch.nn import functional

from tools.accuracy.case import Case
from tools.accuracy.errors import Judge, Worst

VERSIONS = {"PyTorch": torch.__version__, "JAX": jax.__version__}

_JAX_SPELLINGS = {
    "logsigmoid": jax.nn.log_sigmoid,
    "softsign": jax.nn.soft_sign,
    "hardtanh": jax.nn.hard_tanh,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "rsqrt": jax.lax.rsqrt,
}


def _find(name: str, *modules):
    return next((getattr(module, name) for module in modules if hasattr(module, name)), None)


def torch_function(case: Case):
    """The namesake, taking the case's arguments by position; None if there is none."""
    is_unlike = case.name in ("select", "glu", "detach", "floor_divide")  # or has no derivative
    is_unlike |= "min_log" in case.arguments
    if is_unlike or case.options.get("approximate") == "sigmoid":
        return None
    special = {
        "prelu": lambda x, weight: functional.prelu(x[None], weight)[0],
        "where": lambda condition, x, other: torch.where(condition != 0, x, other),
        "pow": lambda x, exponent: x**exponent,
    }
    if case.name.startswith("binary_cross_entropy"):
        return lambda x, target: getattr(functional, case.name)(x, target, reduction="none")
    function = special.get(case.name) or _find(case.name, torch, functional)
    # PyTorch's activations take their settings only as numbers.
    is_activation = case.name not in special and hasattr(functional, case.name)
    if function is None or (is_activation and len(case.arguments) > 1):
        return None
    function = getattr(functional, case.name) if is_activation else function
    return lambda *args: function(*args, **case.options)


def _jax_function(case: Case):
    if case.name == "gelu":
        form = case.options.get("approximate")
        return None if form == "sigmoid" else lambda x: jax.nn.gelu(x, approximate=form == "tanh")
    return _JAX_SPELLINGS.get(case.name) or _find(case.name, jnp, jax.nn, jax_special)


def run_torch(function, args: list[np.ndarray]) -> list[np.ndarray]:
    tensors = [torch.tensor(arg, requires_grad=True) for arg in args]
    value = function(*tensors)
    slopes = torch.autograd.grad(value, tensors, torch.ones_like(value), materialize_grads=True)
    return [result.detach().numpy() for result in (value, *slopes)]


def _run_jax(function, args: list[np.ndarray]) -> list[np.ndarray]:
    with jax.enable_x64(True):
        value, pull_back = jax.vjp(function, *map(jnp.asarray, args))
        return [np.asarray(result) for result in (value, *pull_back(jnp.ones_like(value)))]


def measure_peers(case: Case, args: list[np.ndarray]) -> dict[str, list[Worst]]:
    """Left out: subnormal inputs, which JAX reads as zero, and kinks, where conventions differ."""
    if case.options.keys() - {"approximate"} or torch_function(case) is None:
        return {}
    tiny = np.finfo(args[0].dtype).tiny
    is_fair = np.all([(abs(arg) >= tiny) & (abs(arg) != 3) for arg in args], axis=0)
    args = [arg[is_fair] for arg in args]
    judge = Judge(case, args)
    peers = {"PyTorch": (run_torch, torch_function(case)), "JAX": (_run_jax, _jax_function(case))}
    return {name: judge.worst(run(op, args)) for name, (run, op) in peers.items() if op}
