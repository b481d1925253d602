"""dlprimitives' JSON to a model."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.dlprimitives.operators import FOREIGN, OPERATORS
from eltwise.formats.json_text import check_size, converted, parsed, report_unknown
from eltwise.formats.model import Model, Step
from eltwise.formats.reading import read_text, within

# dlprimitives allows these two in its JSON. Strings are matched so that they are passed over.
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*+[\]}])")

TypeName = Literal[
    "float", "float32", "half", "float16", "bfloat16",
    "int", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class Input(Struct):
    shape: Annotated[list[int | float], Meta(max_length=8)]
    name: str = "data"
    dtype: TypeName = "float"

    def __post_init__(self) -> None:
        if any(length < 0 or length % 1 for length in self.shape):  # to dlprimitives, 8.0 is 8
            raise ValueError("`shape` must hold whole numbers from 0 up")
        self.shape = list(map(int, self.shape))


class _Output(Struct):
    name: str
    loss_weight: float | None = None


class _Operator(Struct):
    name: str
    type: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    options: dict[str, Any] = {}
    params: tuple[str, ...] = ()
    frozen: bool = False


class _Network(Struct):
    inputs: list[Input]
    operators: list[dict[str, Any]]
    outputs: list[str | _Output]


def read(path: Path) -> Model:
    text = read_text(path)
    check_size(text)
    document = parsed(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)), dict[str, Any])
    name = path.stem
    if "type" in document and "operators" not in document:
        inputs = ["a", "b"] if document["type"] == "Elementwise" else ["x"]
        entry = {"name": name, "inputs": inputs, "outputs": ["y"]} | document
        step = _step(entry, 0, path)
        if step.op is not None:  # a layer has its op's names for them
            tensors = {key: document[key] for key in ("inputs", "outputs") if key in document}
            step.metadata["dlprimitives"]["tensors"] = tensors
        return Model.of_layer(step)
    if "operators" not in document:
        raise FormatError(
            "it is neither a dlprimitives network, which has `inputs`, `operators` and `outputs`, "
            "nor an operator, which has a `type`."
        )
    network = converted(document, _Network)
    limits.STEPS.check(len(network.operators))
    for entry in document["inputs"]:
        report_unknown(f"{path}: an input", entry, Input.__struct_fields__)
    for entry in document["outputs"]:
        if isinstance(entry, dict):
            report_unknown(f"{path}: an output", entry, _Output.__struct_fields__)
    steps = [_step(entry, position, path) for position, entry in enumerate(network.operators)]
    _check_names(network.inputs, steps)
    outputs = [_Output(item) if isinstance(item, str) else item for item in network.outputs]
    notes = {
        "inputs": [{"shape": item.shape, "dtype": item.dtype} for item in network.inputs],
        "loss_weights": {o.name: o.loss_weight for o in outputs if o.loss_weight is not None},
    }
    return Model(
        name,
        tuple(item.name for item in network.inputs),
        tuple(dict.fromkeys(item.name for item in outputs)),
        steps,
        metadata={"dlprimitives": notes},
    )


def _step(entry: dict[str, Any], position: int, path: Path) -> Step:
    place = f"operator {entry.get('name', position)!r:.200}"
    with within(place):
        operator = converted(entry, _Operator)
        report_unknown(f"{path}: {place}", entry, _Operator.__struct_fields__)
        name, kind = operator.name, operator.type
        inputs, outputs = operator.inputs, operator.outputs
        if kind not in OPERATORS:
            if kind not in FOREIGN:
                _refuse_if_misspelt(kind)
            return Step(name, kind, inputs, outputs)
        options = converted(operator.options, OPERATORS[kind])
        report_unknown(f"{path}: {place}", operator.options, options.__struct_fields__)
        if len(inputs) != (count := 2 if kind == "Elementwise" else 1) or len(outputs) != 1:
            raise FormatError(
                f"{kind} takes {count} of `inputs` and 1 of `outputs`, not {len(inputs)} and "
                f"{len(outputs)}."
            )
        notes = {"dlprimitives": {"type": kind, "options": structs.asdict(options)}}
        return Step(name, kind, inputs, outputs, *options.meaning(), metadata=notes)


def _refuse_if_misspelt(kind: str) -> None:
    """Any other unknown type may be a later operator, and counts as foreign."""
    for close in difflib.get_close_matches(kind[:100].capitalize(), OPERATORS, 1, cutoff=0.85):
        raise FormatError(f"there is no type {kind!r}. Did you mean {close!r}?")


def _check_names(inputs: Sequence[Input], steps: Sequence[Step]) -> None:
    tensors: set[str] = set()
    for item in inputs:
        if item.name in tensors:
            raise FormatError(f"it has two inputs called {item.name!r}.")
        tensors.add(item.name)
    operators: set[str] = set()
    for step in steps:
        if step.name in operators:
            raise FormatError(f"it has two operators called {step.name!r}.")
        operators.add(step.name)
        for name in sorted(tensors.intersection(step.outputs).difference(step.inputs)):
            raise FormatError(
                f"operator {step.name!r}: its output {name!r} exists already. A name can be "
                "reused only in place, by an operator that also reads it."
            )
        tensors.update(step.outputs)
