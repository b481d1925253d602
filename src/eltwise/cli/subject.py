"""What a command works on: a formula, or the layer or network in a model file."""

import argparse
import difflib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from eltwise.arrays.ndarray import Array
from eltwise.cli.files import is_array_file
from eltwise.cli.text import listed
from eltwise.cli.values import Sources, Value, as_path
from eltwise.errors import ArgumentError, FormatError, ParseError
from eltwise.formats import load, load_regions, survey
from eltwise.formats.table import FORMATS
from eltwise.layers import Layer, Network
from eltwise.op import CATALOGUE, Op, parse


class Subject(NamedTuple):
    title: str  # a formula's text, or a model's name
    op: Op  # which takes the inputs, and then the parameters
    inputs: tuple[str, ...]
    parameters: Mapping[str, Array] = {}
    outputs: tuple[str, ...] = ()  # where they have names of their own

    def given(self, words: Sequence[str], sources: Sources) -> dict[str, Value]:
        """The values that these words of the command line name."""
        try:
            values = sources.assigned(words, self.inputs, self.parameters)
        except ArgumentError:
            self._refuse_if_misspelt()
            self._refuse_settings(words)
            raise
        if not values:
            self._refuse_if_misspelt()
        return values

    def _refuse_if_misspelt(self) -> None:
        """`gelo` is a formula too: that of one input, which it returns."""
        if self.inputs == (self.title,) and not self.outputs:
            for close in difflib.get_close_matches(self.title.lower(), CATALOGUE, 1, cutoff=0.7):
                raise ArgumentError(f"No built-in is called {self.title!r}. Did you mean {close}?")

    def _refuse_settings(self, words: Sequence[str]) -> None:
        """In `gelu approximate=tanh`, the second word belongs inside the call."""
        name = self.title.partition("(")[0]
        if name not in CATALOGUE or self.title != _plain_call(name):
            return
        for key, _, text in (word.partition("=") for word in words):
            if key in CATALOGUE[name].formula.named and key not in self.inputs:
                is_string = text.isalpha() and text not in ("True", "False", "None", "inf", "nan")
                value = key if is_array_file(text) else repr(text) if is_string else text
                call = _plain_call(name, f"{key}={value}")
                raise ArgumentError(f'Write {key} in the formula: "{call}".')

    def complete(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """Every argument of the op, in order."""
        if missing := [name for name in self.inputs if name not in given]:
            raise ArgumentError(
                f"No value is given for {listed(missing)}. Write {missing[0]}=array.npy or "
                f"{missing[0]}=0.5."
            )
        return {**dict.fromkeys(self.inputs, 0.0), **self.parameters, **given}

    def result_names(self, count: int) -> tuple[str, ...]:
        numbered = ("result",) if count == 1 else tuple(f"result_{n}" for n in range(count))
        return self.outputs or numbered


def declare_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="the model's, if its suffix misleads")


def declare_subject(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", metavar="FORMULA|FILE", help='such as "silu(gate) * up", gelu or block.onnx')
    declare_format(parser)
    add("--region", metavar="NAME", help="one element-wise part of a model, as `inspect` names it")


def read_subject(arguments: argparse.Namespace) -> Subject:
    text, format, region = arguments.subject, arguments.format, arguments.region
    if is_array_file(text) and not format:
        raise ArgumentError(f"A formula or a model file comes first, and then {text}.")
    if not (format or region or names_a_model(text)):
        try:
            return formula_subject(text)
        except ParseError:
            # For what may be a file's name, loading says which suffixes there are.
            if not (os.path.isfile(text) or re.fullmatch(r"[\w/.~-]+\.[A-Za-z]+", text)):
                raise
    path = as_path(text)
    return _model_subject(_region(path, format, region) if region else _whole(path, format))


def names_a_model(text: str) -> bool:
    """No formula ends as such a name does, since a formula has no attributes."""
    return any(text.strip().lower().endswith(entry.suffixes) for entry in FORMATS.values())


def formula_subject(text: str) -> Subject:
    """The bare name of a built-in stands for its call."""
    text = text.strip()
    if text in CATALOGUE:
        text = _plain_call(text)
    op = parse(text)
    if re.search(r"\^\s*-?[\d.]", text):
        raise ParseError("In a formula, ^ is exclusive or. For a power, write **.")
    return Subject(text, op, tuple(op.formula.named))


def _plain_call(name: str, *keywords: str) -> str:
    return f"{name}({', '.join([*CATALOGUE[name].formula.required, *keywords])})"


def _whole(path: Path, format: str | None) -> Layer | Network:
    try:
        return load(path, format=format, device="cpu")
    except FormatError as error:
        reason, advice, _ = str(error).rpartition(" load_regions gives")
        if not advice:
            raise
    regions = list(survey(path, format=format).regions)
    choice = f" Choose one of its regions with --region: {listed(regions)}." if regions else ""
    raise ArgumentError(reason + choice)


def _region(path: Path, format: str | None, name: str) -> Network:
    regions = load_regions(path, format=format, device="cpu")
    if name not in regions:
        raise ArgumentError(f"{path} has no region {name!r}. It has {listed(list(regions))}.")
    return regions[name]


def _model_subject(model: Layer | Network) -> Subject:
    outputs: tuple[str, ...] = ()
    if isinstance(model, Network):
        own = [item if isinstance(item, str) else f"{item[0]}_{item[1]}" for item in model.outputs]
        in_file = model.metadata.get("tensors", {}).get("outputs", ())
        outputs = tuple(in_file if len(in_file) == len(own) else own)  # they may have been changed
    return Subject(model.name, model.fused, model.inputs, model.numpy_parameters(), outputs)
