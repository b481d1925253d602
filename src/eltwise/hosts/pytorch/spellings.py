"""What PyTorch's functions and tensor methods mean on traced values."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from eltwise.graph import primitives as prim
from eltwise.graph.symbol import NUMPY_NAMES, Symbol, UntraceableError, as_node, where
from eltwise.op import CATALOGUE
from eltwise.ops.define import known_number
from eltwise.ops.selection import clamp_like_hosts
from eltwise.ops.views import split

Function = Callable[..., Any]
_NAMESPACES = (torch, torch.special, torch.nn.functional, torch._C._nn, torch.Tensor)
_ALIASES = {
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "clamp": "clip",
    "divide": "div true_divide",
    "equal": "eq",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "logsigmoid": "log_sigmoid",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "positive": "clone",
    "sigmoid": "expit",
    "subtract": "sub",
    "trunc": "fix",
}
_OTHER_MEANING = ("equal", "select")  # a reduction, and indexing
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")


def _refuse(action: str, remedy: str = "Do that outside the formula.") -> UntraceableError:
    return UntraceableError(action, remedy)


def _extremum(name: str) -> Function:
    def extremum(x: Any, other: Any = None, **reduction: Any) -> Any:
        if reduction or other is None or isinstance(other, int):
            raise _refuse(f"takes the {name} along an axis")
        return CATALOGUE[name](x, other)

    return extremum


def _softplus(x: Symbol, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    """From 20 up, the threshold is only PyTorch's way around overflow."""
    smooth = CATALOGUE["softplus"](x, beta)
    return (
        smooth if (known_number(threshold) or 0) >= 20 else where(x * beta > threshold, x, smooth)
    )


def _to(x: Symbol, *args: Any, **kwargs: Any) -> Symbol:
    (target, *others) = [*args, *kwargs.values()] or [None]
    if others or isinstance(target, str | torch.device | None):
        raise _refuse(
            "moves or rearranges a traced value", "Only its type can change in a formula."
        )
    dtype = target.dtype if isinstance(target, Symbol) else target
    return x if x.dtype == dtype else x.astype(dtype)  # the very same tensor, if nothing changes


def _dropout(x: Symbol, p: float = 0.5, training: bool = True, *, train: bool = True) -> Symbol:
    if training and train and p != 0:
        raise _refuse("uses dropout", "Draw the mask outside the formula and pass it in.")
    return x


def _unreduced(name: str) -> Function:
    def loss(
        x: Any, target: Any, weight: Any = None, reduction: str = "mean", **others: Any
    ) -> Any:
        if reduction != "none" or any(value is not None for value in others.values()):
            raise _refuse(
                f"reduces or reweights {name}", 'Pass reduction="none", and no pos_weight.'
            )
        value = CATALOGUE[name](x, target)
        return value if weight is None else weight * value

    return loss


def _lerp(start: Symbol, end: Any, weight: Any) -> Symbol:
    near_end = abs(prim.as_float(weight)) >= 0.5  # exact at both ends
    return where(near_end, end - (end - start) * (1 - weight), start + weight * (end - start))


def _logit(x: Symbol, eps: Any = None) -> Symbol:
    x = x if eps is None else CATALOGUE["clamp"](x, eps, 1 - eps)
    return prim.log(x / (1 - x))


def _filled(value: float | None) -> Function:
    def filled(x: Symbol, fill_value: Any = value, *, dtype: Any = None) -> Any:
        return NUMPY_NAMES["full_like"](x, fill_value, dtype)

    return filled


def _own_definitions() -> dict[str, Function]:
    """Where PyTorch has no namesake in the catalogue, or one with other arguments."""
    casts = {
        "float": "float32",
        "double": "float64",
        "half": "float16",
        "bfloat16": "bfloat16",
        "bool": "bool",
    }
    return {
        "max": _extremum("maximum"),
        "min": _extremum("minimum"),
        "softplus": _softplus,
        "glu": lambda x, dim=-1: CATALOGUE["glu"](x, dim=dim),
        "sign": lambda x: where(x != x, 0, CATALOGUE["sign"](x)),
        "clamp": clamp_like_hosts,
        "clip": clamp_like_hosts,
        "clamp_min": lambda x, min: clamp_like_hosts(x, min=min),
        "clamp_max": lambda x, max: clamp_like_hosts(x, max=max),
        "rsub": lambda x, other, *, alpha=1: other - alpha * x,
        "addcmul": lambda x, tensor1, tensor2, *, value=1: x + value * tensor1 * tensor2,
        "addcdiv": lambda x, tensor1, tensor2, *, value=1: x + value * tensor1 / tensor2,
        "lerp": _lerp,
        "logit": _logit,
        "frac": lambda x: x - prim.trunc(x),
        "ndtr": lambda x: 0.5 * prim.erfc(x * -math.sqrt(0.5)),
        "masked_fill": lambda x, mask, value: where(mask, value, x),
        "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: NUMPY_NAMES["nan_to_num"](
            x, True, nan or 0.0, posinf, neginf
        ),
        "chunk": lambda x, chunks, dim=0: split(x, chunks, axis=dim),
        "dropout": _dropout,
        "contiguous": lambda x: x,
        "detach": lambda x: x.views([CATALOGUE["detach"](x)])[0],
        "zeros_like": _filled(0),
        "ones_like": _filled(1),
        "full_like": _filled(None),
        **dict.fromkeys(("to", "type", "type_as"), _to),
        **{
            name: lambda x, dtype=dtype: _to(x, getattr(torch, dtype))
            for name, dtype in casts.items()
        },
        **{name: NUMPY_NAMES[name] for name in ("heaviside", "deg2rad", "rad2deg")},
        **{f"bitwise_{name}": NUMPY_NAMES[f"bitwise_{name}"] for name in ("and", "or", "xor")},
        "bitwise_not": operator.invert,
        **{name: _unreduced(name) for name in CATALOGUE if name.startswith("binary_cross_entropy")},
    }


def _adapted(function: Function, *, in_place: bool = False) -> Function:
    """PyTorch calls the first argument `input` (second in `where`), and can work in place."""
    is_where = function is CATALOGUE["where"]

    def call(*args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        if "input" in kwargs:
            front = (kwargs.pop("condition"),) if is_where and "condition" in kwargs else ()
            args = (*front, *args, kwargs.pop("input"))
        result = function(
            *(Symbol(as_node(x)) if torch.is_tensor(x) else x for x in args), **kwargs
        )
        if not (in_place or inplace):
            return result
        if not isinstance(args[0], Symbol):
            raise _refuse("writes a traced value into a tensor", "Return the value instead.")
        return args[0].update(result)

    return call


def table() -> dict[object, Function]:
    """By function, and for methods by name."""
    meanings: dict[str, Function] = {
        k: op for k, op in CATALOGUE.items() if k not in _OTHER_MEANING
    }
    for name, aliases in _ALIASES.items():
        meanings |= dict.fromkeys(aliases.split(), CATALOGUE[name])
    meanings |= _own_definitions()

    spellings: dict[object, Function] = {}
    for name, meaning in meanings.items():
        for spelling in (name, name + "_"):
            adapted = _adapted(meaning, in_place=spelling != name)
            found = (getattr(namespace, spelling, None) for namespace in _NAMESPACES)
            spellings |= dict.fromkeys(filter(inspect.isroutine, found), adapted)
            if hasattr(torch.Tensor, spelling):
                spellings[spelling] = adapted
    spellings["where"] = spellings[torch.Tensor.where] = lambda x, condition, other: where(
        condition, x, other
    )
    for name in _OPERATORS:  # with a constant tensor on the left
        spellings[getattr(torch.Tensor, f"__{name}__")] = _adapted(getattr(operator, f"__{name}__"))
    return spellings
