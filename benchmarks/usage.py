"""For each built-in: inputs within its domain, its settings, and the peers' way to write it.

A peer gets its native function where it has one, and otherwise the shortest formula, even if that
is less careful in the tails than ours.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
import torch
from torch.nn import functional

from benchmarks.cell import Spellings
from benchmarks.inputs import Domain, between, coin, either_sign, half_zeros, normal

Function = Callable[..., Any]
native = torch._C._nn  # what `torch.nn.functional` calls; only these take `out=`

POSITIVE = between(0.1, 10)
NONZERO = either_sign(between(0.5, 4))
UNIT = between(-0.99, 0.99)
PROBABILITY = between(0.01, 0.99)
SCALE = between(0.5, 2)
ONE, TWO = (normal,), (normal, normal)

GELU_LINEAR = math.sqrt(8 / math.pi)  # tanh-GELU is x * sigmoid(linear x + cubic x³)
GELU_CUBIC = 0.044715 * GELU_LINEAR


@dataclass(frozen=True)
class Usage:
    domains: tuple[Domain, ...]
    spellings: Spellings
    settings: Mapping[str, Any] = field(default_factory=dict)


def _use(domains: tuple[Domain, ...], *spellings: Any, **settings: Any) -> Usage:
    """The spellings are PyTorch's, JAX's, NumPy's and numexpr's."""
    return Usage(domains, Spellings(*spellings), settings)


def _namesakes(name: str) -> list[Function]:
    libraries = [(torch,), (jnp, jax.scipy.special), (np, scipy.special)]
    return [next(getattr(m, name) for m in modules if hasattr(m, name)) for modules in libraries]


def written(formula: Function) -> list[Function]:
    """A formula that takes the library first, and reads the same in all three."""
    return [partial(formula, library) for library in (torch, jnp, np)]


def _with_out(allocating: Function, preallocated: Function) -> Function:
    return lambda *args, out=None: (
        allocating(*args) if out is None else preallocated(*args, out=out)
    )


def np_sigmoid(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Several times faster than SciPy's `expit`, which is not vectorised."""
    y = np.negative(x, out=out)
    np.exp(y, out=y)
    y += 1
    return np.reciprocal(y, out=y)


def _np_gated(x: np.ndarray, logit: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    y = np_sigmoid(logit, out)
    y *= x
    return y


def _np_gelu(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.multiply(x, scipy.special.ndtr(x), out=out)


def _np_softplus(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out=out)


def _np_elu(x: np.ndarray, out: np.ndarray | None = None, alpha: float = 1) -> np.ndarray:
    below = np.expm1(np.minimum(x, 0))
    return np.add(np.maximum(x, 0), below if alpha == 1 else alpha * below, out=out)


def _np_hardsigmoid(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.clip(x * (1 / 6) + 0.5, 0, 1, out=out)


def xielu(library: Any, x: Any, alpha_p: Any = 0.8, alpha_n: Any = 0.8) -> Any:
    return library.where(x > 0, alpha_p * x * x, alpha_n * (library.expm1(x) - x)) + 0.5 * x


def _finite_or_zero(library: Any, x: Any) -> Any:
    return library.nan_to_num(x, nan=0.0, posinf=0.0, neginf=0.0)


_jax_gelu = partial(jax.nn.gelu, approximate=False)
_NE_SOFTPLUS = "(maximum(a, 0.0) + log1p(exp(-abs(a))))"
_NE_HARDSIGMOID = "minimum(maximum(a / 6.0 + 0.5, 0.0), 1.0)"

# Ops that every library has under our name, by their inputs, with numexpr's text where it has one.
_NAMESAKES: dict[tuple[Domain, ...], dict[str, str | None]] = {
    ONE: {
        **{
            name: f"{name}(a)"
            for name in (
                *("abs", "sign", "exp", "expm1", "floor", "ceil", "trunc", "round"),
                *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
                *("isnan", "isinf", "isfinite", "signbit"),
            )
        },
        "negative": "-a",
        "square": "a * a",
        "atan": "arctan(a)",
        "asinh": "arcsinh(a)",
        "exp2": "2.0 ** a",
        "erf": None,
        "erfc": None,
    },
    TWO: {
        **{name: f"{name}(a, b)" for name in ("copysign", "nextafter", "hypot")},
        **{name: f"{name}(a, b)" for name in ("maximum", "minimum")},
        "add": "a + b",
        "subtract": "a - b",
        "multiply": "a * b",
        "atan2": "arctan2(a, b)",
        "not_equal": "a != b",
        "less": "a < b",
        "less_equal": "a <= b",
        "greater": "a > b",
        "greater_equal": "a >= b",
        "fmax": None,
        "fmin": None,
        "logaddexp": None,
    },
    (POSITIVE,): {name: f"{name}(a)" for name in ("log", "log2", "log10", "log1p", "sqrt")},
    (UNIT,): {"asin": "arcsin(a)", "acos": "arccos(a)", "atanh": "arctanh(a)"},
    (between(1.1, 10),): {"acosh": "arccosh(a)"},
    (NONZERO,): {"reciprocal": "1.0 / a"},
    (normal, NONZERO): {
        "divide": "a / b",
        "fmod": "fmod(a, b)",
        "remainder": "a % b",
        "floor_divide": "floor(a / b)",
    },
    (POSITIVE, between(-3, 3)): {"pow": "a ** b"},
    (normal, POSITIVE): {"xlogy": "where(a == 0, 0.0, a * log(b))"},
    (half_zeros,): {"logical_not": "a == 0"},
    (half_zeros, half_zeros): {
        "logical_and": "(a != 0) & (b != 0)",
        "logical_or": "(a != 0) | (b != 0)",
        "logical_xor": "(a != 0) ^ (b != 0)",
    },
}

# Ours copies, so the peers must; their namesakes would return the input itself.
_COPY = _use(
    ONE,
    _with_out(torch.clone, lambda x, out: out.copy_(x)),
    jnp.copy,
    _with_out(np.copy, np.positive),
)

USAGE: dict[str, Usage] = {
    **{
        name: _use(domains, *_namesakes(name), text)
        for domains, texts in _NAMESAKES.items()
        for name, text in texts.items()
    },
    # Arithmetic and mathematics
    "equal": _use(TWO, torch.eq, jnp.equal, np.equal, "a == b"),  # torch.equal reduces
    "positive": _COPY,
    "detach": _COPY,
    "fma": _use(
        (normal,) * 3,
        lambda a, b, c, **out: torch.addcmul(c, a, b, **out),
        lambda a, b, c: a * b + c,
        lambda a, b, c, **out: np.add(a * b, c, **out),
        "a * b + c",
    ),
    "squared_difference": _use(
        TWO,
        partial(functional.mse_loss, reduction="none"),
        lambda a, b: jnp.square(a - b),
        lambda a, b, **out: np.square(a - b, **out),
        "(a - b) ** 2",
    ),
    "safe_divide": _use(
        (normal, NONZERO),
        *written(lambda xp, a, b: _finite_or_zero(xp, a / b)),
        "where(isfinite(a / b), a / b, 0.0)",
    ),
    "safe_reciprocal": _use(
        (NONZERO,),
        *written(lambda xp, x: _finite_or_zero(xp, xp.reciprocal(x))),
        "where(isfinite(1.0 / a), 1.0 / a, 0.0)",
    ),
    "rsqrt": _use(
        (POSITIVE,),
        torch.rsqrt,
        jax.lax.rsqrt,
        lambda x, **out: np.reciprocal(np.sqrt(x), **out),
        "1.0 / sqrt(a)",
    ),
    "erfinv": _use((UNIT,), torch.erfinv, jax.lax.erf_inv, scipy.special.erfinv),
    "round_away": _use(
        ONE,
        lambda x: x.abs().add_(0.5).floor_().copysign_(x),
        jax.lax.round,
        lambda x, **out: np.copysign(np.floor(np.abs(x) + 0.5), x, **out),
        "copysign(floor(abs(a) + 0.5), a)",
    ),
    # Choosing and limiting
    "where": _use((coin, normal, normal), *_namesakes("where"), "where(a, b, c)"),
    "select": _use(
        (half_zeros, normal, normal),
        lambda c, a, b, **out: torch.where(c.abs() < 1e-5, a, b, **out),
        *written(lambda xp, c, a, b: xp.where(abs(c) < 1e-5, a, b))[1:],
        "where(abs(a) < 1.0e-5, b, c)",
    ),
    "clamp": _use(
        ONE,
        *written(lambda xp, x, **out: xp.clip(x, -1.0, 2.0, **out)),
        "minimum(maximum(a, -1.0), 2.0)",
        min=-1.0,
        max=2.0,
    ),
    "combine": _use(
        TWO,
        lambda a, b, **out: torch.mul(a, 0.5, **out).add_(b, alpha=2.0).relu_(),
        lambda a, b: jax.nn.relu(0.5 * a + 2.0 * b),
        lambda a, b, **out: np.maximum(0.5 * a + 2.0 * b, 0, **out),
        "maximum(0.5 * a + 2.0 * b, 0.0)",
        coeffs=(0.5, 2.0),
        activation="relu",
    ),
    # Rectifiers
    "relu": _use(
        ONE,
        _with_out(torch.relu, partial(torch.clamp_min, min=0)),
        jax.nn.relu,
        lambda x, **out: np.maximum(x, 0, **out),
        "maximum(a, 0.0)",
    ),
    "relu6": _use(
        ONE,
        *written(lambda xp, x, **out: xp.clip(x, 0.0, 6.0, **out)),
        "minimum(maximum(a, 0.0), 6.0)",
    ),
    "hardtanh": _use(
        ONE,
        *written(lambda xp, x, **out: xp.clip(x, -1.0, 1.0, **out)),
        "minimum(maximum(a, -1.0), 1.0)",
    ),
    "squared_relu": _use(
        ONE,
        lambda x, **out: torch.clamp_min(x, 0, **out).square_(),
        lambda x: jnp.square(jax.nn.relu(x)),
        lambda x, **out: np.square(np.maximum(x, 0), **out),
        "maximum(a, 0.0) ** 2",
    ),
    "leaky_relu": _use(
        ONE,
        native.leaky_relu,
        jax.nn.leaky_relu,
        lambda x, **out: np.maximum(x, 0.01 * x, **out),
        "where(a > 0, a, 0.01 * a)",
    ),
    "prelu": _use(
        (normal, lambda rng, shape: rng.uniform(0.1, 0.3, 1)),
        torch.prelu,
        lambda x, weight: jnp.where(x > 0, x, weight * x),
        lambda x, weight, **out: np.maximum(x, weight * x, **out),
        "where(a > 0, a, b * a)",
    ),
    "hardsigmoid": _use(
        ONE, native.hardsigmoid, jax.nn.hard_sigmoid, _np_hardsigmoid, _NE_HARDSIGMOID
    ),
    "hardswish": _use(
        ONE,
        native.hardswish,
        jax.nn.hard_swish,
        lambda x, **out: np.multiply(x, _np_hardsigmoid(x), **out),
        f"a * {_NE_HARDSIGMOID}",
    ),
    "hardshrink": _use(
        ONE,
        torch.hardshrink,
        lambda x: jnp.where(abs(x) <= 0.5, 0, x),
        lambda x, **out: np.multiply(x, abs(x) > 0.5, **out),
        "where(abs(a) <= 0.5, 0.0, a)",
    ),
    "softshrink": _use(
        ONE,
        native.softshrink,
        lambda x: x - jnp.clip(x, -0.5, 0.5),
        lambda x, **out: np.subtract(x, np.clip(x, -0.5, 0.5), **out),
        "a - minimum(maximum(a, -0.5), 0.5)",
    ),
    "threshold": _use(
        ONE,
        lambda x, **out: torch.threshold(x, 0.5, -1.0, **out),
        *written(lambda xp, x: xp.where(x <= 0.5, -1.0, x))[1:],
        "where(a <= 0.5, -1.0, a)",
        threshold=0.5,
        value=-1.0,
    ),
    # Smooth activations
    "sigmoid": _use(ONE, torch.sigmoid, jax.nn.sigmoid, np_sigmoid, "1.0 / (1.0 + exp(-a))"),
    "silu": _use(
        ONE,
        native.silu,
        jax.nn.silu,
        lambda x, **out: _np_gated(x, x, **out),
        "a / (1.0 + exp(-a))",
    ),
    "gelu": _use(ONE, native.gelu, _jax_gelu, _np_gelu),
    "softplus": _use(ONE, native.softplus, jax.nn.softplus, _np_softplus, _NE_SOFTPLUS),
    "logsigmoid": _use(
        ONE,
        native.log_sigmoid,
        jax.nn.log_sigmoid,
        lambda x, **out: np.negative(_np_softplus(-x), **out),
        "minimum(a, 0.0) - log1p(exp(-abs(a)))",
    ),
    "mish": _use(
        ONE,
        native.mish,
        jax.nn.mish,
        lambda x, **out: np.multiply(x, np.tanh(_np_softplus(x)), **out),
        f"a * tanh{_NE_SOFTPLUS}",
    ),
    "elu": _use(ONE, native.elu, jax.nn.elu, _np_elu, "where(a > 0, a, expm1(a))"),
    "celu": _use(
        ONE, _with_out(torch.celu, native.elu), jax.nn.celu, _np_elu, "where(a > 0, a, expm1(a))"
    ),
    "selu": _use(
        ONE,
        lambda x, **out: native.elu(x, 1.6732632423543772, 1.0507009873554805, **out),
        jax.nn.selu,
        lambda x, **out: np.multiply(
            _np_elu(x, None, 1.6732632423543772), 1.0507009873554805, **out
        ),
        "where(a > 0, 1.0507009873554805 * a, 1.7580993408473766 * expm1(a))",
    ),
    "softsign": _use(
        ONE,
        lambda x, **out: torch.div(x, x.abs().add_(1), **out),
        jax.nn.soft_sign,
        lambda x, **out: np.divide(x, abs(x) + 1, **out),
        "a / (1.0 + abs(a))",
    ),
    "tanhshrink": _use(
        ONE, *written(lambda xp, x, **out: xp.subtract(x, xp.tanh(x), **out)), "a - tanh(a)"
    ),
    # Learnable activations
    "snake": _use(
        (normal, SCALE),
        *written(lambda xp, x, a, **out: xp.add(x, xp.sin(a * x) ** 2 / a, **out)),
        "a + sin(b * a) ** 2 / b",
    ),
    "snake_beta": _use(
        (normal, SCALE, SCALE),
        *written(lambda xp, x, a, b, **out: xp.add(x, xp.sin(a * x) ** 2 / b, **out)),
        "a + sin(b * a) ** 2 / c",
    ),
    "xielu": _use(
        ONE, *written(xielu), "where(a > 0, 0.8 * a * a, 0.8 * (expm1(a) - a)) + 0.5 * a"
    ),
    # Gated units
    "glu": _use(
        TWO,
        lambda x, gate, **out: torch.sigmoid(gate, **out).mul_(x),
        lambda x, gate: x * jax.nn.sigmoid(gate),
        _np_gated,
        "a / (1.0 + exp(-b))",
    ),
    "swiglu": _use(
        TWO,
        lambda x, up, **out: native.silu(x, **out).mul_(up),
        lambda x, up: jax.nn.silu(x) * up,
        lambda x, up, **out: _np_gated(x * up, x, **out),
        "a * b / (1.0 + exp(-a))",
    ),
    "geglu": _use(
        TWO,
        lambda x, up, **out: native.gelu(x, **out).mul_(up),
        lambda x, up: _jax_gelu(x) * up,
        lambda x, up, **out: np.multiply(_np_gelu(x), up, **out),
    ),
    "reglu": _use(
        TWO,
        lambda x, up, **out: torch.clamp_min(x, 0, **out).mul_(up),
        lambda x, up: jax.nn.relu(x) * up,
        lambda x, up, **out: np.multiply(np.maximum(x, 0), up, **out),
        "maximum(a, 0.0) * b",
    ),
    # Losses and scores
    "binary_cross_entropy": _use(
        (PROBABILITY, PROBABILITY),
        partial(functional.binary_cross_entropy, reduction="none"),
        *written(lambda xp, x, t: (t - 1) * xp.log1p(-x) - t * xp.log(x))[1:],
        "(b - 1.0) * log1p(-a) - b * log(a)",
    ),
    "binary_cross_entropy_with_logits": _use(
        (normal, PROBABILITY),
        partial(functional.binary_cross_entropy_with_logits, reduction="none"),
        lambda x, t: jax.nn.softplus(x) - x * t,
        lambda x, t, **out: np.subtract(_np_softplus(x), x * t, **out),
        f"{_NE_SOFTPLUS} - a * b",
    ),
    "boolean_accuracy": _use(
        (PROBABILITY, PROBABILITY),
        *written(lambda xp, x, t, **out: xp.logical_xor(x < 0.5, t >= 0.5, **out)),
        "(a < 0.5) ^ (b >= 0.5)",
    ),
    "boolean_false_negative": _use(
        (PROBABILITY, PROBABILITY),
        *written(lambda xp, x, t, **out: xp.bitwise_and(x < 0.5, t >= 0.5, **out)),
        "(a < 0.5) & (b >= 0.5)",
    ),
    "boolean_false_positive": _use(
        (PROBABILITY, PROBABILITY),
        *written(lambda xp, x, t, **out: xp.bitwise_and(x >= 0.5, t < 0.5, **out)),
        "(a >= 0.5) & (b < 0.5)",
    ),
}

GELU_TANH = _use(
    ONE,
    partial(native.gelu, approximate="tanh"),
    partial(jax.nn.gelu, approximate=True),
    lambda x, **out: _np_gated(x, x * (GELU_LINEAR + GELU_CUBIC * x * x), **out),
    f"a / (1.0 + exp(-a * ({GELU_LINEAR} + {GELU_CUBIC} * a * a)))",
    approximate="tanh",
)
GELU_SIGMOID = _use(
    ONE,
    lambda x, **out: torch.mul(x, 1.702, **out).sigmoid_().mul_(x),
    lambda x: x * jax.nn.sigmoid(1.702 * x),
    lambda x, **out: _np_gated(x, 1.702 * x, **out),
    "a / (1.0 + exp(-1.702 * a))",
    approximate="sigmoid",
)
