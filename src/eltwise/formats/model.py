"""A model as most formats see it: a flat list of steps that read and write named tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eltwise.layers import Layer, Network
from eltwise.layers.definition import Device
from eltwise.op import Op

# In a loaded network's metadata: the sources that the names of its file's outputs belong to.
LOADED_OUTPUTS = "loaded_outputs"


@dataclass(frozen=True, eq=False)
class Step:
    """One layer of a file. With an `op` it is element-wise; without, it is foreign.

    Names are the file's own, of any spelling. `inputs` go to the op's `arguments`: by default its
    first ones that are not in `settings` or `parameters`. `outputs` names each of its results.
    """

    name: str
    kind: str  # its type, in the file's words
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    op: Op | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)  # NumPy arrays
    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON values, under a format's name
    arguments: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """Steps in running order. One that writes a name already in use hides the earlier tensor.

    Every tensor that a step reads is among `inputs` or is written by an earlier step.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: Sequence[Step]
    is_layer: bool = False  # a lone operator, which is a `Layer` and not a `Network` of one
    metadata: Mapping[str, Any] = field(default_factory=dict)
    device: str = "cpu"  # where it goes unless the caller says otherwise
    is_wired: bool = True  # False if the file lists its layers without connecting them

    @classmethod
    def of_layer(cls, step: Step) -> "Model":
        return cls(step.name, step.inputs, step.outputs, [step], is_layer=True)


class Meaning(NamedTuple):
    """What one of a format's operators computes."""

    op: Op
    settings: dict[str, Any]


class Nested(NamedTuple):
    """What a reader gives for networks within networks, which no flat `Model` can describe."""

    make: Callable[[Device], Layer | Network]  # on a device
    device: str


class Names:
    """Hands out names that differ from each other, and from those taken at the start."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name
