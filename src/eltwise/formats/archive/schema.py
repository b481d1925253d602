"""What `model.json` holds. Files outlive releases: a field may be added, but never changed."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from eltwise.errors import FormatError
from eltwise.formats import limits

VERSION = 1
MANIFEST = "model.json"
PARAMETERS = "parameters.safetensors"
_FLOAT = "$float"

# "number" is a scalar that takes the type of what it meets, and "weak" an array that does.
Kind = Literal["float64", "float32", "float16", "bfloat16", "bool", "weak", "number"]
Source = str | tuple[str, int]


class _Entry(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A field that this release does not know may change the meaning, so it is an error."""


class Operation(_Entry, array_like=True):
    name: str
    operands: tuple[int, ...]
    detail: Any = None


class Graph(_Entry):
    operations: list[Operation]
    results: int | tuple[int, ...]


class Variant(_Entry):
    types: list[list[Kind]]  # for each argument, those for which the graph is right
    graph: int


class Formula(_Entry):
    name: str
    graphs: list[Graph]
    variants: list[Variant]


class Layer(_Entry, tag="layer"):
    name: str
    op: str | int  # a built-in's name, or a position among the formulas
    inputs: list[str]
    settings: dict[str, Any] = {}
    parameters: dict[str, str] = {}  # to the names of tensors
    metadata: dict[str, Any] = {}


class Step(_Entry):
    component: "Layer | Network"
    sources: list[Source]


class Network(_Entry, tag="network"):
    name: str
    inputs: list[str]
    steps: list[Step]
    outputs: list[Source]
    metadata: dict[str, Any] = {}


class Header(Struct):
    """The part that every version shares."""

    format: Literal["eltwise"]
    version: int


class Manifest(_Entry):
    format: Literal["eltwise"]
    version: int
    component: Layer | Network
    formulas: list[Formula] = []
    device: str = "cpu"


def to_json(value: Any, depth: int = 0) -> Any:
    """Settings or metadata as JSON values. An infinity or a NaN becomes `{"$float": "inf"}`."""
    limits.NESTING.check(depth)
    match value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value:
        case float(number):
            return float(number) if math.isfinite(number) else {_FLOAT: str(number)}
        case None | bool() | int() | str() as plain if type(plain) in (type(None), bool, int, str):
            return plain
        case list() | tuple():
            return [to_json(item, depth + 1) for item in value]
        case Mapping() if all(type(key) is str and key != _FLOAT for key in value):
            return {key: to_json(item, depth + 1) for key, item in value.items()}
    raise FormatError(
        f"a {type(value).__name__} cannot be saved there. Use numbers, strings, booleans, None, "
        f"lists, and dictionaries whose keys are strings other than {_FLOAT!r}."
    )


def from_json(value: Any, sequence: type = list, depth: int = 0) -> Any:
    limits.NESTING.check(depth)
    match value:
        case {"$float": "inf" | "-inf" | "nan" as word} if len(value) == 1:
            return float(word)
        case list():
            return sequence(from_json(item, sequence, depth + 1) for item in value)
        case dict():
            return {key: from_json(item, sequence, depth + 1) for key, item in value.items()}
    return value
