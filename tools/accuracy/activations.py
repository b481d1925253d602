"""References for the activations, gated units and losses."""

import numpy as np

import eltwise as ew
from tools.accuracy import maths as m
from tools.accuracy.case import Case, Limit, magnified
from tools.accuracy.maths import constant, mp, sigmoid, where

_ROOT_HALF, _ROOT_TWO_OVER_PI = mp.sqrt(0.5), mp.sqrt(2 / mp.pi)
_POSITIVE, _PROBABILITY = (0, np.inf), (0, 1)


def _relu(x):
    return m.maximum(x, 0 * abs(m.sign(x)))


def _clip(x, low, high):
    return where(x < low, low, where(x > high, high, x))


def _self_gated_slope(logit, x_times_logit_slope):
    return m.gated(1 + m.gated(x_times_logit_slope, -logit), logit)


def _silu(x):
    return m.gated(x, x)


def _silu_slope(x):
    return _self_gated_slope(x, x)


def _normal_cdf(x):
    return m.erfc(x * -constant(_ROOT_HALF, x)) / 2


def _tanh_logit(x, weight=1):
    """Twice the argument of the tanh. With a weight of 3, x times the slope of that."""
    return constant(2 * _ROOT_TWO_OVER_PI, x) * x * (1 + weight * constant("0.044715", x) * x * x)


def _sigmoid_logit(x):
    return constant("1.702", x) * x


# By `approximate`: the value and the slope.
_GELUS = {
    "none": (
        lambda x: x * _normal_cdf(x),
        lambda x: _normal_cdf(x) + constant(_ROOT_TWO_OVER_PI / 2, x) * x * m.exp(-0.5 * x * x),
    ),
    "tanh": (
        lambda x: m.gated(x, _tanh_logit(x)),
        lambda x: _self_gated_slope(_tanh_logit(x), _tanh_logit(x, 3)),
    ),
    "sigmoid": (lambda x: m.gated(x, _sigmoid_logit(x)), lambda x: _silu_slope(_sigmoid_logit(x))),
}


def _softplus_excess(x):
    return m.log1p(m.exp(-abs(x)))


def _softplus(x):
    return _relu(x) + _softplus_excess(x)


def _softplus_slopes(x, beta):
    z = abs(beta * x)
    return sigmoid(beta * x), -(m.gated(z, -z) + _softplus_excess(z)) / beta / beta


def _mish_slope(x):
    return m.tanh(_softplus(x)) + m.gated(x, x) / m.cosh(_softplus(x)) ** 2


def _elu(x, alpha):
    return where(x > 0, x, alpha * m.expm1(x))


def _elu_slopes(x, alpha):
    return where(x > 0, 1, alpha * m.exp(x)), where(x > 0, 0, m.expm1(x))


def _selu_constants(x):
    return (
        constant("1.0507009873554804934193349852946", x),
        constant("1.6732632423543772848170429916717", x),
    )


def _celu_slopes(x, alpha):
    u = x / alpha
    near = -m.exp(u) * m.expm1_minus_x(-u)
    by_alpha = where(abs(u) < 1, near, m.exp(u) * (1 - u) - 1)
    return where(x > 0, 1, m.exp(u)), where(x > 0, 0, by_alpha)


def _leaky(x, slope):
    return where(x > 0, x, slope * x)


def _leaky_slopes(x, slope):
    return where(x > 0, 1, slope), where(x > 0, 0, x)


def _softshrink(x, lambd):
    return x - _clip(x, -lambd, lambd)


def _wave(x, alpha):
    return where(alpha == 0, x, m.sin(alpha * x) / alpha)


def _snake_slopes(x, alpha):
    wave, phase = _wave(x, alpha), alpha * x
    return (m.sin(phase) + m.cos(phase)) ** 2, wave * (2 * x * m.cos(phase) - wave)


def _snake_beta_slopes(x, alpha, beta):
    swing = m.sin(2 * alpha * x) / beta
    return 1 + alpha * swing, x * swing, -((m.sin(alpha * x) / beta) ** 2)


def _xielu(x, alpha_p, alpha_n, beta):
    near = alpha_n * m.expm1_minus_x(x) + beta * x
    far = alpha_n * m.expm1(x) + (beta - alpha_n) * x
    return where(x > 0, x * (alpha_p * x + beta), where(x > -1, near, far))


def _xielu_slopes(x, alpha_p, alpha_n, beta):
    by_x = where(x > 0, 2 * alpha_p * x, alpha_n * m.expm1(x)) + beta
    return by_x, where(x > 0, x * x, 0), where(x > 0, 0, m.expm1_minus_x(x)), x


def _moderate(*names):
    """Limits the last arguments, which are settings."""
    return Limit(
        f"{', '.join(f'`{name}`' for name in names)}: from 2⁻³⁰ to 2³⁰ in magnitude.",
        lambda info, *args: np.all([abs(np.log2(abs(a))) <= 30 for a in args[-len(names) :]], 0),
    )


def _gated_unit(name, value, slope, **options):
    return Case(
        name,
        lambda x, up: value(x) * up,
        lambda x, up: (slope(x) * up, value(x)),
        options,
        limits=() if name == "reglu" else (magnified("`|up|`", lambda x, up: up),),
    )


def _limited_swiglu_slopes(x, up, limit):
    gate, value = m.minimum(x, limit), _clip(up, -limit, limit)
    by_gate, by_value = _silu_slope(gate) * value, _silu(gate)
    by_limit = where(x > limit, by_gate, 0) + where(abs(up) > limit, m.sign(up) * by_value, 0)
    return where(x > limit, 0, by_gate), where(abs(up) > limit, 0, by_value), by_limit


def _floored_logs(x, min_log):
    return (where(log < min_log, min_log, log) for log in (m.log(x), m.log1p(-x)))


def _cross_entropy(x, target, min_log):
    if_one, if_zero = _floored_logs(x, min_log)
    return -target * if_one - (1 - target) * if_zero


def _cross_entropy_slopes(x, target, min_log):
    if_one, if_zero = _floored_logs(x, min_log)
    floored = if_one == min_log, if_zero == min_log
    spread = where(floored[0] | floored[1], constant("1e-12", x), x * (1 - x))
    by_floor = where(floored[0], -target, 0) + where(floored[1], target - 1, 0)
    return (x - target) / spread, if_zero - if_one, by_floor


def _is_clear_of_floor(info, x, target, min_log):
    """The slopes jump where a rounded logarithm meets the floor."""
    gaps = abs(np.array([np.log(x), np.log1p(-x)]) / min_log - 1)
    return (min_log < -1) & (gaps > 1e-5).all(axis=0)


def _combined(op, activation, value, slope):
    inner = {
        "sum": lambda a, b: (a / 2 + 2 * b, 0.5, 2),
        "prod": lambda a, b: (a * b, b, a),
        "max": lambda a, b: (m.maximum(a / 2, 2 * b), (a / 2 >= 2 * b) / 2, (a / 2 < 2 * b) * 2),
    }[op]
    return Case(
        "combine",
        lambda a, b: value(inner(a, b)[0]),
        lambda a, b: tuple(slope(inner(a, b)[0]) * partial for partial in inner(a, b)[1:]),
        {"op": op, "coeffs": (0.5, 2.0), "activation": activation},
        limits=(_moderate("a", "b"),),
    )


_PHASE = Limit(
    "`|alpha * x|` is below `1 / (16 eps)`: beyond, rounding the phase moves it too far round.",
    lambda info, x, alpha, *_: abs(alpha * x) < max(1 / (16 * float(info.eps)), 2**19),
)

ACTIVATIONS = [
    Case("relu", _relu, lambda x: x > 0),
    Case("relu6", lambda x: _clip(x, 0, 6), lambda x: (x > 0) & (x < 6)),
    Case("squared_relu", lambda x: _relu(x) ** 2, lambda x: 2 * _relu(x)),
    Case(
        "leaky_relu",
        lambda x: _leaky(x, 0.01),
        lambda x: _leaky_slopes(x, 0.01)[0],
    ),
    Case("leaky_relu", lambda x, negative_slope: _leaky(x, negative_slope), _leaky_slopes),
    Case("prelu", lambda x, weight: _leaky(x, weight), _leaky_slopes),
    Case("hardtanh", lambda x: _clip(x, -1, 1), lambda x: abs(x) < 1),
    Case(
        "hardtanh",
        lambda x, min_val, max_val: _clip(x, min_val, max_val),
        lambda x, low, high: ((x > low) & (x < high), x < low, x > high),
        limits=(Limit("", lambda info, x, low, high: low <= high),),
    ),
    Case(
        "hardsigmoid",
        lambda x: _clip(x + 3, 0, 6) / 6,
        lambda x: where(abs(x) < 3, 1, 0) / 6,
    ),
    Case(
        "hardswish",
        lambda x: x * (_clip(x + 3, 0, 6) / 6),
        lambda x: where(x <= -3, 0, where(x >= 3, 1, (2 * x + 3) / 6)),
    ),
    Case("hardshrink", lambda x: where(abs(x) <= 0.5, 0, x), lambda x: abs(x) > 0.5),
    Case(
        "hardshrink",
        lambda x, lambd: where(abs(x) <= lambd, 0, x),
        lambda x, lambd: (abs(x) > lambd, 0),
    ),
    Case("softshrink", lambda x: _softshrink(x, 0.5), lambda x: abs(x) > 0.5),
    Case(
        "softshrink",
        _softshrink,
        lambda x, lambd: (abs(x) > lambd, where(abs(x) > lambd, -m.sign(x), 0)),
        ranges={"lambd": _POSITIVE},
    ),
    Case(
        "threshold",
        lambda x, threshold, value: where(x <= threshold, value, x),
        lambda x, threshold, value: (x > threshold, 0, x <= threshold),
    ),
    Case("sigmoid", lambda x: sigmoid(x), lambda x: m.gated(sigmoid(-x), x)),
    Case("silu", _silu, _silu_slope),
    Case("gelu", *_GELUS["none"]),
    *(Case("gelu", *_GELUS[form], {"approximate": form}) for form in ("tanh", "sigmoid")),
    Case("softplus", _softplus, sigmoid),
    Case(
        "softplus",
        lambda x, beta: where(beta * x < 0, 0, x) + _softplus_excess(beta * x) / beta,
        _softplus_slopes,
        limits=(_moderate("beta"), magnified("`1 / beta²`", lambda x, beta: beta**-2)),
    ),
    Case("logsigmoid", lambda x: -_softplus(-x), lambda x: sigmoid(-x)),
    Case("mish", lambda x: x * m.tanh(_softplus(x)), _mish_slope),
    Case("elu", lambda x: _elu(x, 1), lambda x: _elu_slopes(x, 1)[0]),
    Case("elu", _elu, _elu_slopes, limits=(magnified("`|alpha|`", lambda x, alpha: alpha),)),
    Case(
        "selu",
        lambda x: _selu_constants(x)[0] * _elu(x, _selu_constants(x)[1]),
        lambda x: _selu_constants(x)[0] * _elu_slopes(x, _selu_constants(x)[1])[0],
    ),
    Case("celu", lambda x: _elu(x, 1), lambda x: _elu_slopes(x, 1)[0]),
    Case(
        "celu",
        lambda x, alpha: where(x > 0, x, alpha * m.expm1(x / alpha)),
        _celu_slopes,
        limits=(magnified("`alpha`", lambda x, alpha: alpha),),
        ranges={"alpha": (2.0**-14, np.inf)},
    ),
    Case("softsign", lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    Case("tanhshrink", lambda x: m.tanhshrink(x), lambda x: m.tanh(x) ** 2),
    Case(
        "snake",
        lambda x, alpha: x + m.sin(alpha * x) * _wave(x, alpha),
        _snake_slopes,
        limits=(_PHASE,),
        oscillates=True,
    ),
    Case(
        "snake_beta",
        lambda x, alpha, beta: x + m.sin(alpha * x) ** 2 / beta,
        _snake_beta_slopes,
        limits=(
            _PHASE,
            _moderate("alpha", "beta"),
        ),
        oscillates=True,
    ),
    Case(
        "xielu",
        lambda x: _xielu(x, 0.8, 0.8, 0.5),
        lambda x: _xielu_slopes(x, 0.8, 0.8, 0.5)[0],
    ),
    Case("xielu", _xielu, _xielu_slopes, limits=(_moderate("alpha_p", "alpha_n", "beta"),)),
    Case(
        "glu",
        lambda x, gate: m.gated(x, gate),
        lambda x, gate: (sigmoid(gate), m.gated(m.gated(x, -gate), gate)),
        limits=(magnified("`|x|`", lambda x, gate: x),),
    ),
    _gated_unit("swiglu", _silu, _silu_slope),
    Case(
        "swiglu",
        lambda x, up, limit: _silu(m.minimum(x, limit)) * _clip(up, -limit, limit),
        _limited_swiglu_slopes,
        limits=(magnified("`|up|`", lambda x, up, limit: np.minimum(abs(up), limit)),),
        ranges={"limit": (2.0**-10, np.inf)},
    ),
    _gated_unit("geglu", *_GELUS["none"]),
    _gated_unit("geglu", *_GELUS["tanh"], approximate="tanh"),
    _gated_unit("reglu", _relu, lambda x: where(x > 0, 1, 0)),
    _combined("sum", "relu", _relu, lambda z: where(z > 0, 1, 0)),
    _combined("max", "tanh", m.tanh, lambda z: 1 / m.cosh(z) ** 2),
    _combined("prod", "identity", lambda z: z, lambda z: 1),
    Case(
        "combine",
        lambda a, b, c1, c2: c1 * a + c2 * b,
        lambda a, b, c1, c2: (c1, c2, a, b),
        limits=(_moderate("a", "b", "c1", "c2"),),
        stand_in=ew.fuse(lambda a, b, c1, c2: ew.combine(a, b, coeffs=(c1, c2))),
    ),
    Case(
        "binary_cross_entropy",
        lambda x, target: _cross_entropy(x, target, -100),
        lambda x, target: _cross_entropy_slopes(x, target, -100)[:2],
        ranges={"x": _PROBABILITY, "target": _PROBABILITY},
    ),
    Case(
        "binary_cross_entropy",
        _cross_entropy,
        _cross_entropy_slopes,
        limits=(Limit("", _is_clear_of_floor),),
        ranges={"x": _PROBABILITY, "target": _PROBABILITY},
    ),
    Case(
        "binary_cross_entropy_with_logits",
        lambda x, target: target * _softplus(-x) + (1 - target) * _softplus(x),
        lambda x, target: (m.gated(1 - target, x) - m.gated(target, -x), -x),
        ranges={"target": _PROBABILITY},
    ),
]
