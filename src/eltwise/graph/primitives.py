"""The operations that formulas are made of, each with its derivative, stated once as graph.

A rule gets the arguments and then the result `y`, and gives one partial derivative per argument.
A partial of the form `where(condition, slope, 0)` also means that the argument is *selected
away* outside the condition: it then gets exactly zero, even from an infinite or NaN gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from eltwise.graph.dtypes import NUMBER, promote
from eltwise.graph.node import node
from eltwise.graph.symbol import Symbol, Value, apply, as_node, convert, where

Partials: TypeAlias = Callable[..., Sequence[Value]]

PRIMITIVES: dict[str, "Primitive"] = {}


class Primitive:
    """A differentiable operation. Calling it records a node.

    `from_output` restates the partials with `y` alone, where that is possible but less accurate.
    """

    def __init__(self, name: str, partials: Partials, from_output: Partials | None = None) -> None:
        self.name = name
        self.partials = partials
        self.from_output = from_output or partials
        PRIMITIVES[name] = self

    def __call__(self, *operands: Value) -> Symbol:
        return apply(self.name, *operands)


def with_slopes(value: Symbol, *slopes: tuple[Value, Value]) -> Symbol:
    """`value`, with its partial derivatives stated as (argument, slope) pairs.

    For a composite whose own derivative is better conditioned, or has its own slope at a kink.
    """
    pairs = [as_node(item) for pair in slopes for item in pair]
    return Symbol(node("with_slopes", (value.node, *pairs), value.dtype))


def shaped_like(value: Value, *others: Value) -> Symbol:
    """`value`, broadcast against the others, which it does not otherwise depend on."""
    item = as_node(value)
    return Symbol(node("shaped_like", (item, *map(as_node, others)), item.dtype))


def per_channel(weight: Symbol, x: Symbol) -> Symbol:
    """A 1-D weight lined up with axis 1 of x; a weight of any other rank as it is."""
    return Symbol(node("per_channel", (weight.node, x.node), weight.dtype))


def only_where(condition: Value, slope: Value = 1) -> Symbol:
    """A slope that applies under a condition; elsewhere the argument is selected away."""
    return where(condition, slope, 0)


def _extremum_partials(a_loses: Symbol, b_loses: Symbol, tie: Symbol) -> list[Value]:
    share = where(tie, 0.5, 1)
    return [only_where(~a_loses, share), only_where(~b_loses, share)]


def _flat(*arguments_and_result: Symbol) -> list[Value]:
    return [0] * (len(arguments_and_result) - 1)


# Arithmetic. `Symbol`'s operators record these by name.
Primitive("add", lambda a, b, y: [1, 1])
Primitive("sub", lambda a, b, y: [1, -1])
Primitive("mul", lambda a, b, y: [b, a])
Primitive("div", lambda a, b, y: [1 / b, -y / b])
Primitive("neg", lambda x, y: [-1])
Primitive("abs", lambda x, y: [only_where(y > 0, copysign(1, x))])
Primitive("where", lambda c, a, b, y: [0, only_where(c), only_where(~c)])
Primitive("convert", lambda x, y: [1])
Primitive("as_number", lambda x, y: [1])
Primitive("cast", lambda x, y: [1])
detach = Primitive("detach", _flat)
fma = Primitive("fma", lambda a, b, c, y: [b, a, 1])
sqrt = Primitive("sqrt", lambda x, y: [0.5 / abs(y)])  # abs: sqrt(-0.0) is -0.0
maximum = Primitive("maximum", lambda a, b, y: _extremum_partials(a < b, b < a, a == b))
minimum = Primitive("minimum", lambda a, b, y: _extremum_partials(a > b, b > a, a == b))
copysign: Primitive = Primitive(
    "copysign", lambda a, b, y: [only_where(a != 0, copysign(1, a) * copysign(1, b)), 0]
)
floor = Primitive("floor", _flat)
ceil = Primitive("ceil", _flat)
trunc = Primitive("trunc", _flat)
rint = Primitive("rint", _flat)  # halves go to the even neighbour
fmod = Primitive("fmod", lambda a, b, y: [1, rint((y - a) / b)])
Primitive("nextafter", lambda a, b, y: [only_where(a != b), 0])


def nextafter(start: Value, goal: Value) -> Symbol:
    """The node names the type whose steps it takes, which may be narrower than the compute type."""
    dtype = promote(as_node(start).dtype, as_node(goal).dtype)
    return apply("nextafter", start, goal, attr=None if dtype is NUMBER else dtype)


def bounded(x: Value, limit: float) -> Symbol:
    """x within ±limit, for use where a function has already reached its limit value.

    It keeps `inf * 0` out of the function and of all its derivatives. NaN passes through.
    """
    x = Symbol(as_node(x))
    return with_slopes(minimum(maximum(x, -limit), limit), (x, only_where(~(abs(x) > limit))))


def as_float(x: Value) -> Symbol:
    """x as a traced float, for code that needs `Symbol`'s operators on what may be a number."""
    return convert(x, apply("neg", x).dtype)


# Mathematical functions, within 3.5 ulp. Their kernels are in `backends/approx`.
exp = Primitive("exp", lambda x, y: [y])
exp2: Primitive = Primitive(
    "exp2",
    lambda x, y: [exp2(x - 1) * math.log(4)],  # y overflows before its slope does
    from_output=lambda x, y: [y * math.log(2)],
)
expm1 = Primitive("expm1", lambda x, y: [exp(x)], from_output=lambda x, y: [y + 1])
log = Primitive("log", lambda x, y: [1 / (x + 0)])  # -0.0 + 0 is 0.0
log2 = Primitive("log2", lambda x, y: [1 / math.log(2) / (x + 0)])
log10 = Primitive("log10", lambda x, y: [1 / math.log(10) / (x + 0)])
log1p = Primitive("log1p", lambda x, y: [1 / (1 + x)])
power = Primitive("pow", lambda a, b, y: _power_partials(a, b, y))
hypot = Primitive("hypot", lambda a, b, y: _direction(a, b))
sin: Primitive = Primitive("sin", lambda x, y: [cos(x)])
cos: Primitive = Primitive("cos", lambda x, y: [-sin(x)])
tan = Primitive("tan", lambda x, y: [fma(y, y, 1)])
asin = Primitive("asin", lambda x, y: [1 / sqrt(fma(-x, x, 1))])
acos = Primitive("acos", lambda x, y: [-1 / sqrt(fma(-x, x, 1))])
atan = Primitive("atan", lambda x, y: [1 / fma(x, x, 1)])
atan2 = Primitive("atan2", lambda a, b, y: _angle_partials(a, b))
sinh: Primitive = Primitive("sinh", lambda x, y: [cosh(x)])
cosh: Primitive = Primitive("cosh", lambda x, y: [sinh(x)])
asinh = Primitive("asinh", lambda x, y: [1 / where(abs(x) > 1e15, abs(x), sqrt(fma(x, x, 1)))])
acosh = Primitive("acosh", lambda x, y: [1 / where(x > 1e15, x, sqrt(fma(x, x, -1)))])
atanh = Primitive("atanh", lambda x, y: [1 / fma(-x, x, 1)])
tanh: Primitive = Primitive(
    "tanh",
    # Not 1 - y*y: y rounds to 1 long before the slope reaches zero.
    lambda x, y: [sech_squared(x)],
    from_output=lambda x, y: [(1 - y) * (1 + y)],
)
erf = Primitive("erf", lambda x, y: [2 / math.sqrt(math.pi) * gaussian(x)])
erfc = Primitive("erfc", lambda x, y: [-2 / math.sqrt(math.pi) * gaussian(x)])
# The addend keeps the square from being subnormal.
erfinv = Primitive("erfinv", lambda x, y: [math.sqrt(math.pi) / 2 * exp(fma(y, y, 1e-30))])
Primitive("integer_power", lambda x, y: [y.node.attr * integer_power(x, y.node.attr - 1)])


def integer_power(x: Symbol, exponent: int) -> Symbol:
    if exponent in (0, 1):
        return as_float(x) if exponent else shaped_like(convert(1, as_float(x).dtype), x)
    return apply("integer_power", x, attr=exponent)


def _power_partials(a: Symbol, b: Symbol, y: Symbol) -> list[Value]:
    # b - 1 would round away the digits of a small b, and the parity of a huge one.
    is_awkward = ((b > -1) & (b < 0.5)) | (abs(b) > 30000)
    divides = is_awkward & (a != 0) & (abs(a) < math.inf)
    by_base = b * power(a, where(divides, b, b - 1)) / where(divides, a, 1)
    return [
        only_where(divides | (b != 0), by_base),
        only_where((y != 0) & ((a != 0) | (b != 0)), y * log(a)),
    ]


def _direction(a: Symbol, b: Symbol) -> list[Value]:
    scale = where(abs(a) + abs(b) > 1, 0.5, 2.0**60)  # or the length may overflow or be subnormal
    a, b = scale * a, scale * b
    length = hypot(a, b)
    return [
        only_where(length != 0, where(abs(side) == math.inf, copysign(1, side), side / length))
        for side in (a, b)
    ]


def _angle_partials(a: Symbol, b: Symbol) -> list[Value]:
    length = hypot(a, b)  # whose square may overflow
    has_slope = (length != 0) & (length != math.inf)
    return [only_where(has_slope, side / length / length) for side in (b, -a)]


# Building blocks of activations. They are within the activation bound, which grows with the
# function's sensitivity to its argument, and so need less work than the functions above.
expm1_minus_x = Primitive("expm1_minus_x", lambda x, y: [expm1(x)])
sech_squared: Primitive = Primitive("sech_squared", lambda x, y: [-2 * y * tanh(x)])
# log(1 + exp(-|x|)), by which softplus exceeds relu.
softplus_excess = Primitive(
    "softplus_excess", lambda x, y: [where(x < 0, sigmoid(x), -sigmoid_complement(x))]
)
mish = Primitive("mish", lambda x, y: [mish_slope(x)])
mish_slope: Primitive = Primitive("mish_slope", lambda x, y: [_mish_curvature(x)])
tanhshrink = Primitive("tanhshrink", lambda x, y: [tanh(x) * tanh(x)])
GAUSSIAN_REACH = 40  # beyond it, a Gaussian has reached its limit in every type
# exp(-x²)
gaussian: Primitive = Primitive("gaussian", lambda x, y: [-2 * bounded(x, GAUSSIAN_REACH) * y])
bell = Primitive("bell", lambda x, y: [-bounded(x, GAUSSIAN_REACH) * y])  # exp(-x²/2)
normal_cdf = Primitive("normal_cdf", lambda x, y: [bell(x) * (1 / math.sqrt(2 * math.pi))])
sigmoid: Primitive = Primitive(
    "sigmoid",
    lambda x, y: [y * sigmoid_complement(x)],
    from_output=lambda x, y: [y * (1 - y)],
)
# 1 - sigmoid(x) without the cancellation; it shares its exponential with sigmoid(x).
sigmoid_complement: Primitive = Primitive("sigmoid_complement", lambda x, y: [-y * sigmoid(x)])
# value * sigmoid(x). It survives where sigmoid(x) alone underflows, and is 0 at x = -inf.
gate: Primitive = Primitive(
    "gate", lambda value, x, y: [sigmoid(x), gate(value * sigmoid_complement(x), x)]
)


def _mish_curvature(x: Symbol) -> Symbol:
    rising, falling = sigmoid(x), sigmoid_complement(x)
    divisor = fma(falling, falling, 1)
    tanh_part, sech_part = rising * (1 + falling) / divisor, 2 * falling / divisor
    bend = 2 + bounded(x, 1000) * (falling - 2 * tanh_part * rising)
    return gate(bend * sech_part * sech_part, x)
