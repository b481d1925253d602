"""The five element-wise operators, with dlprimitives' defaults and its slopes at kinks."""

from typing import Literal

from msgspec import Struct

from eltwise.formats.model import Meaning
from eltwise.graph.primitives import as_float, detach, maximum, minimum, with_slopes
from eltwise.graph.symbol import Symbol, convert, where
from eltwise.op import CATALOGUE, fuse

ActivationName = Literal["identity", "relu", "relu6", "tanh", "sigmoid"]

FOREIGN = (
    *("BatchNorm", "Concat", "Convolution2D", "Flatten", "GlobalPooling", "InnerProduct"),
    *("Interpolation", "MSELoss", "NLLLoss", "Parameter", "Pooling2D", "Reduction", "Reshape"),
    *("Slice", "Softmax", "SoftmaxWithLoss", "Squeeze", "TransposedConvolution2D"),
)


@fuse
def step(x: Symbol, threshold: Symbol) -> Symbol:
    """1 if x > threshold, else 0, in the type of x. The slope is 0."""
    return convert(x > threshold, as_float(x).dtype)


@fuse
def rising_abs(x: Symbol) -> Symbol:
    """`|x|`. The slope at 0 is 1."""
    return with_slopes(abs(x), (x, where(x >= 0, 1, -1)))


@fuse
def crossed_hardtanh(x: Symbol, min_val: Symbol, max_val: Symbol) -> Symbol:
    """Hardtanh for min_val > max_val, which dlprimitives does not refuse: the lower bound wins."""
    return detach(maximum(min_val, minimum(max_val, x)))


class Elementwise(Struct):
    operation: Literal["sum", "prod", "max"] = "sum"
    coef1: float = 1.0
    coef2: float = 1.0
    activation: ActivationName = "identity"

    def meaning(self) -> Meaning:
        coeffs = (self.coef1, self.coef2)
        settings = {"op": self.operation, "coeffs": coeffs, "activation": self.activation}
        return Meaning(CATALOGUE["combine"], settings)


class Activation(Struct):
    activation: ActivationName = "identity"

    def meaning(self) -> Meaning:
        return Meaning(CATALOGUE[self.activation.replace("identity", "positive")], {})


class Threshold(Struct):
    threshold: float = 0.0

    def meaning(self) -> Meaning:
        return Meaning(step, {"threshold": self.threshold})


class Hardtanh(Struct):
    min_val: float = -1.0
    max_val: float = 1.0

    def meaning(self) -> Meaning:
        if self.min_val > self.max_val:
            return Meaning(crossed_hardtanh, {"min_val": self.min_val, "max_val": self.max_val})
        # Not our hardtanh, whose slope at a bound is 0.
        return Meaning(CATALOGUE["clamp"], {"min": self.min_val, "max": self.max_val})


class Abs(Struct):
    def meaning(self) -> Meaning:
        return Meaning(rising_abs, {})


Options = Elementwise | Activation | Threshold | Hardtanh | Abs
OPERATORS: dict[str, type[Options]] = {
    kind.__name__: kind for kind in (Elementwise, Activation, Threshold, Hardtanh, Abs)
}
