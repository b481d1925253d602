"""From a file's text or bytes to a `Model` message, whichever of LBANN's messages it holds."""

import difflib
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.lbann import schema
from eltwise.formats.lbann.operators import OPERATORS


@dataclass
class Outline:
    """A field as the text spells it.

    protobuf either refuses every field that our part of the schema lacks, or skips them all in
    silence. We let it skip, and keep their names to tell a misspelling from a foreign layer.
    """

    name: str
    line: int
    fields: "list[Outline]" = field(default_factory=list)
    is_message: bool = False
    is_text: bool = False

    def named(self, name: str) -> "list[Outline]":
        return [item for item in self.fields if item.name == name and item.is_message]

    def descendants(self) -> "Iterator[Outline]":
        for item in self.fields:
            yield item
            yield from item.descendants()


class Parsed(NamedTuple):
    model: Any
    outlines: list[Outline]  # one for each layer; empty ones for a binary file
    is_fragment: bool  # layers or an operator with no model around them


def from_text(text: str) -> Parsed:
    text = io.StringIO(text, newline=None).read()  # any line ending ends a comment
    top = _outline(text.split("\n"))
    if top.named("model"):
        root, model = "LbannPB", top.named("model")[0]
    elif top.named("layer"):
        root, model = "Model", top
    elif top.named("parameters"):
        root, model = "Operator", _holding("layer", "operator_layer", "ops", inside=top)
    elif any(item.name in ("name", "parents", "operator_layer") for item in top.fields):
        root, model = "Layer", _holding("layer", inside=top)
    else:
        raise FormatError("it holds no LBANN `model`, `layer` or operator `parameters`.")
    for item in top.named("layer") if root == "LbannPB" else ():
        raise FormatError(f"line {item.line}: this `layer` is outside the `model`. Move it inside.")
    for item in model.fields:
        if item.name != "layer" and suggestion(item.name, ["layer"], 0.8):
            raise FormatError(f"line {item.line}: a model has no `{item.name}`. Write `layer`.")
    as_text = any(item.name == "scaling_factors" and item.is_text for item in top.descendants())
    message = schema.new(root, as_text)
    try:
        pool = schema.pool(as_text)
        text_format.Parse(text, message, descriptor_pool=pool, allow_unknown_field=True)
    except text_format.ParseError as error:
        raise FormatError(_complaint(error, model)) from error
    except ValueError as error:  # a number too large for an enum
        raise FormatError(f"{error}.") from error
    return Parsed(_as_model(message, as_text=as_text), model.named("layer"), root != "LbannPB")


def from_bytes(data: bytes) -> Parsed:
    """The wire format does not say which message it holds, but their fields tell them apart."""
    recognised = {
        "Operator": lambda message: schema.PACKAGE in message.parameters.type_url,
        "LbannPB": lambda message: message.model.layer,
        "Layer": lambda message: message.name or message.HasField("operator_layer"),
        "Model": lambda message: message.layer,
    }
    for root, is_recognised in recognised.items():
        message = schema.new(root)
        with suppress(DecodeError):
            message.ParseFromString(data)
            if is_recognised(message):  # type: ignore[no-untyped-call]
                model = _as_model(message)
                limits.STEPS.check(len(model.layer))
                return Parsed(model, [Outline("layer", 0)] * len(model.layer), root != "LbannPB")
    raise FormatError(
        "it is damaged, or is not a binary LBANN model, layer or operator. "
        "The name of a text file must end in .prototext."
    )


def _as_model(message: Any, *, as_text: bool = False) -> Any:
    root = message.DESCRIPTOR.name
    if root in ("LbannPB", "Model"):
        return message.model if root == "LbannPB" else message
    model = schema.new("Model", as_text)
    if root == "Layer":
        model.layer.append(message)
    else:
        model.layer.add(datatype=message.input_datatype).operator_layer.ops.append(message)
    return model


def _holding(*path: str, inside: Outline) -> Outline:
    fields = inside.fields
    for name in reversed(path):
        fields = [Outline(name, 1, fields, is_message=True)]
    return Outline("", 1, fields)


def _outline(lines: list[str]) -> Outline:
    line = 0

    def counted() -> Iterator[str]:
        nonlocal line
        for text in lines:
            line += 1
            yield text

    tokens = text_format.Tokenizer(counted())
    path = [Outline("", 1)]
    word = previous = ""
    layers = 0
    while token := tokens.token:
        fields = path[-1].fields
        if token == ":":
            fields.append(Outline(word, line))
        elif token in "{<":
            limits.NESTING.check(len(path))
            if previous not in (":", "[") or not fields:
                in_list = previous == "," and fields
                fields.append(Outline(fields[-1].name if in_list else word, line))
            fields[-1].is_message = True
            path.append(fields[-1])
            limits.STEPS.check(layers := layers + (fields[-1].name == "layer"))
        elif token in "}>":
            if len(path) == 1:
                raise FormatError(f"line {line}: this {token} closes nothing.")
            path.pop()
        elif token[0] in "'\"" and previous == ":":
            fields[-1].is_text = True
        elif token.isidentifier():
            word = token
        previous = token
        tokens.NextToken()
    if len(path) > 1:
        raise FormatError(
            f"it ends inside the `{path[-1].name}` that starts on line {path[-1].line}."
        )
    return path[0]


def _complaint(error: text_format.ParseError, model: Outline) -> str:
    line, text = error.GetLine(), str(error)
    if line is None and "not found in descriptor pool" in text:
        name = text.split()[1].rpartition(".")[2]
        line = next((item.line for item in model.descendants() if item.name == name), None)
        is_known = name.removesuffix("Operator") in OPERATORS and name not in OPERATORS
        text = f"write {schema.PACKAGE}.{name}." if is_known else unknown_operator(name)
    elif line is not None:
        text = text.rpartition("': ")[2] if "': " in text else text.partition(" : ")[2]
    return f"line {line}: {text[:300]}" if line else text[:300]


def unknown_operator(name: str) -> str:
    return f"LBANN has no {name!r}.{suggestion(name, [f'{n}Operator' for n in OPERATORS])}"


def suggestion(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(name, choices, 1, cutoff)
    return f" Did you mean `{close[0]}`?" if close else ""
