"""A case: one variant of a built-in, its reference, and the inputs that its bound covers."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

import eltwise as ew
from eltwise.ops.define import BOUNDS, Bound


@dataclass(frozen=True)
class Limit:
    """A condition on the bound, with the words that the manual states it in."""

    text: str
    # Given the type's `finfo` and the arguments: where the bound applies.
    covers: Callable | None = None
    # Given the arguments: a factor that is applied after an underflow, and so magnifies it.
    factor: Callable | None = None


def magnified(by: str, factor: Callable) -> Limit:
    return Limit(f"The underflow allowance is multiplied by {by}, if that exceeds 1.", None, factor)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    value: Callable  # its parameters are named as the op's are
    slopes: Callable | None = None  # one for each argument; a boolean result has none
    options: Mapping = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()
    # Where an argument must lie for the op to mean anything, such as a probability.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # The slope has double zeros, so sensitivity is the change over a whole ulp.
    oscillates: bool = False
    stand_in: Callable | None = None  # an op to run in place of the built-in

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.value).parameters)

    @property
    def label(self) -> str:
        settings = [f"{name}={value!r}".replace("'", '"') for name, value in self.options.items()]
        return f"{self.name}({', '.join([*self.arguments, *settings])})"

    @property
    def op(self) -> ew.Op:
        return self.stand_in or getattr(ew, self.name)

    @property
    def bounds(self) -> list[Bound]:
        """For the value, and then for each slope."""
        return [BOUNDS[self.name]] + [Bound.ACTIVATION] * len(self.arguments) * bool(self.slopes)

    def unlimited(self) -> "Case":
        """With only the limits that say where the op is defined, which have no text."""
        return replace(self, limits=tuple(limit for limit in self.limits if not limit.text))

    def reference(self, *args) -> list:
        """The value and then each slope, on float64 arrays or mpmath numbers."""
        with np.errstate(all="ignore"):
            slopes = self.slopes(*args) if self.slopes else ()
            return [self.value(*args), *(slopes if isinstance(slopes, tuple) else [slopes])]

    def run(self, *args: np.ndarray) -> list[np.ndarray]:
        """What eltwise gives for the same."""
        named = dict(zip(self.arguments, args, strict=True), **self.options)
        value = self.op(**named)
        if not self.slopes:
            return [value]
        return [value, *self.op.backward(**named, grad=np.ones_like(value), wrt=self.arguments)]
