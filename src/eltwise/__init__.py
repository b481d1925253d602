"""Fused, differentiable element-wise operators, compiled in milliseconds without a C compiler."""

import importlib
from typing import TYPE_CHECKING

from eltwise.arrays.pool import release_memory
from eltwise.errors import (
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    EltwiseError,
    FormatError,
    ParseError,
    TraceError,
)
from eltwise.op import Op, fuse, grad, parse
from eltwise.ops.arithmetic import (
    abs,
    add,
    copysign,
    detach,
    divide,
    floor_divide,
    fma,
    fmax,
    fmin,
    fmod,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    reciprocal,
    remainder,
    safe_divide,
    safe_reciprocal,
    sign,
    square,
    squared_difference,
    subtract,
)
from eltwise.ops.combine import combine
from eltwise.ops.exponential import (
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    pow,
    rsqrt,
    sqrt,
    xlogy,
)
from eltwise.ops.gated import geglu, glu, reglu, swiglu
from eltwise.ops.learnable import snake, snake_beta, xielu
from eltwise.ops.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
)
from eltwise.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    boolean_accuracy,
    boolean_false_negative,
    boolean_false_positive,
)
from eltwise.ops.rectifiers import (
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    prelu,
    relu,
    relu6,
    softshrink,
    squared_relu,
    threshold,
)
from eltwise.ops.rounding import ceil, floor, round, round_away, trunc
from eltwise.ops.selection import clamp, select, where
from eltwise.ops.smooth import (
    celu,
    elu,
    gelu,
    logsigmoid,
    mish,
    selu,
    sigmoid,
    silu,
    softplus,
    softsign,
    tanhshrink,
)
from eltwise.ops.special import erf, erfc, erfinv
from eltwise.ops.trigonometric import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
    tanh,
)
from eltwise.ops.views import split
from eltwise.settings import devices, get_num_threads, set_num_threads

if TYPE_CHECKING:
    from eltwise.formats import load, load_regions, save
    from eltwise.layers import Context, Layer, Network
    from eltwise.layers.errors import (
        AlreadyBuiltError,
        ContextError,
        DuplicateNameError,
        LifecycleError,
        ModeError,
        NotBuiltError,
        WrongDeviceError,
    )

__version__ = "0.2.0"
clip = clamp  # the array API's name

__all__ = [
    "AlreadyBuiltError",
    "ArgumentError",
    "ArgumentTypeError",
    "Context",
    "ContextError",
    "DeviceError",
    "DuplicateNameError",
    "EltwiseError",
    "FormatError",
    "Layer",
    "LifecycleError",
    "ModeError",
    "Network",
    "NotBuiltError",
    "Op",
    "ParseError",
    "TraceError",
    "WrongDeviceError",
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "boolean_accuracy",
    "boolean_false_negative",
    "boolean_false_positive",
    "ceil",
    "celu",
    "clamp",
    "clip",
    "combine",
    "copysign",
    "cos",
    "cosh",
    "detach",
    "devices",
    "divide",
    "elu",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fma",
    "fmax",
    "fmin",
    "fmod",
    "fuse",
    "geglu",
    "gelu",
    "get_num_threads",
    "glu",
    "grad",
    "greater",
    "greater_equal",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hypot",
    "isfinite",
    "isinf",
    "isnan",
    "leaky_relu",
    "less",
    "less_equal",
    "load",
    "load_regions",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsigmoid",
    "maximum",
    "minimum",
    "mish",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "parse",
    "positive",
    "pow",
    "prelu",
    "reciprocal",
    "reglu",
    "release_memory",
    "relu",
    "relu6",
    "remainder",
    "round",
    "round_away",
    "rsqrt",
    "safe_divide",
    "safe_reciprocal",
    "save",
    "select",
    "selu",
    "set_num_threads",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "snake",
    "snake_beta",
    "softplus",
    "softshrink",
    "softsign",
    "split",
    "sqrt",
    "square",
    "squared_difference",
    "squared_relu",
    "subtract",
    "swiglu",
    "tan",
    "tanh",
    "tanhshrink",
    "threshold",
    "trunc",
    "where",
    "xielu",
    "xlogy",
]

# Imported on first use, so that a program that needs only ops does not wait for them.
_ON_DEMAND = {
    "eltwise.formats": ("load", "load_regions", "save"),
    "eltwise.layers": ("Context", "Layer", "Network"),
    "eltwise.layers.errors": (
        "AlreadyBuiltError",
        "ContextError",
        "DuplicateNameError",
        "LifecycleError",
        "ModeError",
        "NotBuiltError",
        "WrongDeviceError",
    ),
}

if not TYPE_CHECKING:  # or every misspelt name would type-check

    def __getattr__(name):
        if name == "nn":  # which imports PyTorch
            return importlib.import_module("eltwise.nn")
        for module, names in _ON_DEMAND.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(module), name)
                return globals()[name]
        raise AttributeError(f"module 'eltwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
