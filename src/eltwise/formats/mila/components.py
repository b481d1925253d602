"""Mila's element-wise components, and its names for devices and types."""

from typing import Any, Literal

from msgspec import Struct

from eltwise.errors import FormatError
from eltwise.formats.model import Meaning
from eltwise.graph.dtypes import stored_type
from eltwise.op import CATALOGUE

VERSION = 1
DEVICES = {"CPU": "cpu", "CUDA": "cuda:0", "Metal": "metal:0", "ROCm": "rocm:0"}
# The rest are 8 bits or fewer, or integers.
PRECISIONS = {"float32": 0, "float16": 1, "bfloat16": 2}
# Mila leaves the connections to the code of a subclass, which may save files of its own.
WIRING = "network/eltwise.json"
ACTIVATIONS = {
    "None": "positive",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "LeakyReLU": "leaky_relu",
    "Mish": "mish",
}
_APPROXIMATIONS = {0: "Exact", 1: "Tanh", 2: "Sigmoid"}


class Wiring(Struct, forbid_unknown_fields=True):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: list[tuple[str, tuple[str, ...], str]]  # a component, its inputs and its output


class Gelu(Struct):
    approximation_method: int | str = 1

    def meaning(self) -> Meaning:
        method = self.approximation_method
        method = _APPROXIMATIONS.get(method, method) if isinstance(method, int) else method
        if method != "Tanh":
            raise FormatError(f"`approximation_method` is {method!r}, and Mila has only Tanh (1).")
        return Meaning(CATALOGUE["gelu"], {"approximate": "tanh"})


class Swiglu(Struct):
    def meaning(self) -> Meaning:
        return Meaning(CATALOGUE["swiglu"], {})


class Residual(Struct):
    scaling_factor: float = 1.0
    connection_type: Literal[0, "Addition"] = 0

    def meaning(self) -> Meaning:
        if not self.scaling_factor > 0:
            raise FormatError(f"`scaling_factor` is {self.scaling_factor}, and must be positive.")
        return Meaning(
            CATALOGUE["add"], {} if self.scaling_factor == 1 else {"alpha": self.scaling_factor}
        )


class Activation(Struct):
    activation_type: str = "GELU"
    leaky_relu_alpha: float = 0.01
    gelu_approximation: str = "Tanh"  # which Mila stores and ignores

    def meaning(self) -> Meaning:
        if self.activation_type not in ACTIVATIONS:
            raise FormatError(
                f"its function is {self.activation_type!r}. Choose among {', '.join(ACTIVATIONS)}."
            )
        settings: dict[str, dict[str, Any]] = {
            "GELU": {"approximate": "tanh"},
            "LeakyReLU": {"negative_slope": self.leaky_relu_alpha},
        }
        return Meaning(
            CATALOGUE[ACTIVATIONS[self.activation_type]], settings.get(self.activation_type, {})
        )


Config = Gelu | Swiglu | Residual | Activation
COMPONENTS: dict[str, type[Config]] = {
    kind.__name__: kind for kind in (Gelu, Swiglu, Residual, Activation)
}


def precision_of(dtype: Any) -> int:
    stored = stored_type(dtype)
    if stored is None or stored.name not in PRECISIONS:
        raise FormatError(
            f"Mila computes in {', '.join(PRECISIONS)}, and not in {stored or dtype}."
        )
    return PRECISIONS[stored.name]
