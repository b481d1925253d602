"""How a built-in is declared, and small pieces that several of them share."""

import enum
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from eltwise.errors import ArgumentError
from eltwise.graph.primitives import as_float, with_slopes
from eltwise.graph.symbol import NUMPY_NAMES, Symbol, Value, as_node, convert, where
from eltwise.op import CATALOGUE, Op

if TYPE_CHECKING:
    from eltwise.op import OpOf, Parameters

Choice = TypeVar("Choice")


class Bound(enum.Enum):
    """The largest error of a value: `ulps * ulp(f(x)) + sensitivity * |f'(x)| * ulp(x)`.

    Every derivative is held to `ACTIVATION`.
    """

    EXACT = (0.5, 0)  # correctly rounded
    FUNCTION = (3.5, 0)
    ACTIVATION = (4, 4)

    def __init__(self, ulps: float, sensitivity: float) -> None:
        self.ulps = ulps
        self.sensitivity = sensitivity


# Read by the accuracy tests and by the reference page.
BOUNDS: dict[str, Bound] = {}
# Any error is allowed below this many times the compute type's smallest normal number.
UNDERFLOW_ALLOWANCE = 64


def builtin(
    bound: Bound,
    *numpy_names: str,
    static: tuple[str, ...] = (),
) -> "Callable[[Callable[Parameters, Any]], OpOf[Parameters]]":
    """Add a formula to the catalogue. `np.<its name>` and `np.<each other name>` trace as it.

    A parameter annotated `Symbol` is always traced; anything but an array or a number is refused.
    """

    def define(function: Callable[..., Any]) -> Any:
        name = function.__name__
        op = CATALOGUE[name] = Op(function, name, static)
        BOUNDS[name] = bound
        NUMPY_NAMES.update(dict.fromkeys((name, *numpy_names), op))
        return op

    return define


def choose(setting: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    if not isinstance(value, str | None) or value not in choices:
        found = "a number or an array" if isinstance(value, Symbol) else repr(value)
        raise ArgumentError(f"`{setting}` is {found}. Choose {' or '.join(map(repr, choices))}.")
    return choices[value]


def known_number(value: Value) -> float | None:
    """The value of a number that is written in a formula; None for anything else."""
    item = as_node(value)
    return item.attr if item.op == "constant" else None


def scaled(factor: Symbol, x: Symbol, sign: int = 0) -> Symbol:
    """factor * x, where a factor of 0 gives 0 even for an infinite x, which is the limit.

    It takes less work with a `sign`, which says that the result is used only for such an x.
    """
    x = as_float(x)
    if sign:
        limit = convert(where(factor == 0, sign, sign * math.inf), x.dtype)
        finite = where(limit < x if sign > 0 else limit > x, limit, x)
    else:
        finite = where((factor == 0) & (abs(x) == math.inf), 0, x)
    return with_slopes(factor * finite, (factor, x), (x, as_float(factor)))
