"""A text formula in another library's own functions, so that the two can be timed side by side.

Replaying our graph instead would burden the other library with our care for the tails.
"""

import ast
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from eltwise.errors import ParseError
from eltwise.graph.parse import TextFormula
from eltwise.op import CATALOGUE

Function = Callable[..., Any]

# Where a library keeps the namesakes of our built-ins. The first module that has a name wins.
_MODULES = {
    "torch": ("torch.nn.functional", "torch"),
    "jax": ("jax.numpy", "jax.nn", "jax.scipy.special"),
    "numpy": ("numpy", "scipy.special"),
}
_OTHER_NAMES = {
    "torch": {"equal": "eq"},
    "jax": {"clamp": "clip", "logsigmoid": "log_sigmoid", "softsign": "soft_sign"},
    "numpy": {"clamp": "clip"},
}
_FALSE_FRIENDS = {"glu", "select", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_NEED_TENSORS = {"maximum", "minimum", "fmax", "fmin", "atan2", "hypot", "logaddexp"}
# For a library that lacks the name. The arguments are in order of appearance.
_DEFINITIONS = {
    "binary_cross_entropy": "(log1p(-x) - log(x)) * target - log1p(-x)",
    "binary_cross_entropy_with_logits": "softplus(x) - x * target",
    "elu": "where(x > 0, x, expm1(x))",
    "fma": "x * other + addend",
    "geglu": "gelu(x) * up",
    "gelu": "0.5 * x * (1 + erf(0.7071067811865476 * x))",
    "glu": "x * sigmoid(gate)",
    "hardsigmoid": "clamp(x / 6 + 0.5, 0, 1)",
    "hardswish": "x * hardsigmoid(x)",
    "leaky_relu": "maximum(x, 0.01 * x)",
    "logsigmoid": "-softplus(-x)",
    "mish": "x * tanh(softplus(x))",
    "reglu": "relu(x) * up",
    "relu": "maximum(x, 0)",
    "relu6": "clamp(x, 0, 6)",
    "rsqrt": "1 / sqrt(x)",
    "sigmoid": "1 / (1 + exp(-x))",
    "silu": "x / (1 + exp(-x))",
    "snake": "x + sin(alpha * x) ** 2 / alpha",
    "softplus": "maximum(x, 0) + log1p(exp(-abs(x)))",
    "softsign": "x / (1 + abs(x))",
    "squared_difference": "(x - other) ** 2",
    "squared_relu": "relu(x) ** 2",
    "swiglu": "silu(x) * up",
    "tanhshrink": "x - tanh(x)",
}
_GATED = {"glu", "geglu", "reglu", "swiglu"}  # which also take their two inputs packed
_LARGEST_WHOLE_POWER = 8


def translate(text: str, library: str) -> Function:
    """The formula as a function of the arrays of "torch", "jax" or "numpy".

    Raises `ParseError` if the library lacks one of its functions.
    """
    return _Translation(text, _Vocabulary(library)).evaluate


class _Translation(TextFormula):
    """The language of `parse`, on values that stay as they are instead of being traced."""

    def evaluate(self, *args: Any) -> Any:
        values = dict(zip(self._names, args, strict=True))
        results = tuple(output(values) for output in self._outputs)
        return results if self._returns_tuple else results[0]

    def _value(self, tree: ast.expr, depth: int) -> Function:
        evaluate = super()._value(tree, depth)
        if isinstance(tree, ast.Name) and (name := tree.id) in self._names:
            return lambda values: values[name]
        return evaluate

    def _number(self, tree: ast.expr, literal: float) -> Function:
        number = float(literal)  # 9.0 ** 9.0 ** 9.0 overflows at once, where integers would not
        return lambda _: number

    def _operator(self, op: ast.AST) -> Function:
        return _power if isinstance(op, ast.Pow) else super()._operator(op)


def _power(base: Any, exponent: Any) -> Any:
    """JAX multiplies only if the exponent is an integer."""
    if isinstance(exponent, float) and abs(exponent) <= _LARGEST_WHOLE_POWER and exponent % 1 == 0:
        return base ** int(exponent)
    return base**exponent


class _Vocabulary(Mapping[str, Function]):
    """Each built-in's counterpart in a library."""

    def __init__(self, library: str) -> None:
        self._library = library
        names = [name for name in _MODULES[library] if _is_installed(name)]
        self._modules = list(map(importlib.import_module, names))

    def __iter__(self) -> Iterator[str]:
        return iter(CATALOGUE)

    def __len__(self) -> int:
        return len(CATALOGUE)

    def __getitem__(self, name: str) -> Function:
        ours, theirs = CATALOGUE[name], self._counterpart(name)

        def call(*args: Any, **settings: Any) -> Any:
            of_numbers = all(isinstance(arg, float) for arg in args)  # as in sqrt(2 / pi)
            return float(ours(*args, **settings)) if of_numbers else theirs(*args, **settings)

        return call

    def _counterpart(self, name: str) -> Function:
        other = _OTHER_NAMES[self._library].get(name, name)
        found = [getattr(module, other) for module in self._modules if hasattr(module, other)]
        if name in _FALSE_FRIENDS or not found:
            if name not in _DEFINITIONS:
                raise ParseError(f"it has no {name}")
            return self._defined(name)
        function: Function = found[0]
        if (self._library, name) == ("jax", "gelu"):
            return lambda x, approximate="none": function(x, approximate != "none")
        if self._library == "torch" and name in _NEED_TENSORS:
            return partial(_on_tensors, self._modules[-1].scalar_tensor, function)
        return function

    def _defined(self, name: str) -> Function:
        definition = _Translation(_DEFINITIONS[name], self)
        count, evaluate = len(definition.__signature__.parameters), definition.evaluate

        def call(*args: Any, **settings: Any) -> Any:
            if name in _GATED and len(args) == 1:
                half = args[0].shape[-1] // 2
                args = args[0][..., :half], args[0][..., half:]
            if settings or len(args) != count:
                raise ParseError(f"it has no {name} with these settings")
            return evaluate(*args)

        return call


def _on_tensors(scalar_tensor: Function, function: Function, *args: Any) -> Any:
    return function(*(scalar_tensor(arg) if isinstance(arg, float) else arg for arg in args))


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None
