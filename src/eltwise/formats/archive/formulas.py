"""A formula out of an archive, which follows a saved graph where the original ran Python."""

import inspect
import keyword
from collections.abc import Mapping, Sequence
from typing import Any, cast

from eltwise.calls.formula import RESERVED
from eltwise.errors import ArgumentError, ArgumentTypeError, FormatError
from eltwise.formats.archive import schema
from eltwise.formats.reading import within
from eltwise.graph.dtypes import FLOAT32, NUMBER, STORED
from eltwise.graph.node import Node, View, array, node
from eltwise.graph.serial import Recipe, follow
from eltwise.graph.symbol import Symbol, as_node
from eltwise.graph.watch import Wrapper
from eltwise.layers.names import identifiers

Signature = tuple[schema.Kind, ...]


def stand_ins(signature: Sequence[schema.Kind]) -> list[Node]:
    """Arguments of which only the type is known, as when they come from an earlier layer."""
    return [
        node(
            "as_number" if kind == "number" else "argument",
            (array(View(slot), FLOAT32),),
            STORED.get(kind, NUMBER),
        )
        for slot, kind in enumerate(signature)
    ]


def recipe_in(graph: schema.Graph) -> Recipe:
    rows = tuple((item.name, item.operands, item.detail) for item in graph.operations)
    return Recipe(rows, (graph.results,) if isinstance(graph.results, int) else graph.results)


def graph_for(variants: Sequence[schema.Variant], signature: Signature) -> int | None:
    for variant in variants:
        if all(kind in kinds for kind, kinds in zip(signature, variant.types, strict=True)):
            return variant.graph
    return None


def check(formula: schema.Formula) -> None:
    """Follow every graph once, so that a fault shows on loading and not in some later call."""
    if not formula.variants:
        raise FormatError("it has no variants.")
    examples: dict[int, list[schema.Kind]] = {}
    for variant in formula.variants:
        if len(variant.types) != len(formula.variants[0].types) or not all(variant.types):
            raise FormatError("each variant needs one or more types for every argument.")
        if not 0 <= variant.graph < len(formula.graphs):
            raise FormatError(f"a variant refers to graph {variant.graph}, which it does not have.")
        if variant.graph not in examples:
            examples[variant.graph] = [kinds[0] for kinds in variant.types]
    counts = set()
    for position, signature in examples.items():
        with within(f"graph {position}"):
            counts.add(len(follow(recipe_in(formula.graphs[position]), stand_ins(signature))))
    if len(counts) > 1:
        raise FormatError("its graphs have different numbers of results.")


def can_name_setting(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name not in RESERVED


class SavedFormula(Wrapper):
    """Its `settings` are already part of its graphs, so it takes those values and no others."""

    def __init__(
        self, formula: schema.Formula, names: Sequence[str], settings: Mapping[str, Any]
    ) -> None:
        for name in settings:
            if name in names or not can_name_setting(name):
                raise FormatError(f"{name[:100]!r} cannot be the name of a setting.")
        if len(names) != (count := len(formula.variants[0].types)):
            raise FormatError(f"it has {len(names)} arguments, but its formula takes {count}.")
        self.formula = formula
        self.names = tuple(names)
        self._settings = settings
        if identifiers(names) == list(names):
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter(name, kind) for name in names]
        else:
            spare = identifiers([*names, *settings, "arrays"])[-1]
            parameters = [inspect.Parameter(spare, inspect.Parameter.VAR_POSITIONAL)]
        for name, value in settings.items():
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
            )
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, /, *values: Any, **settings: Any) -> Symbol | tuple[Symbol, ...]:
        for name, value in settings.items():
            if repr(value) != (saved := repr(self._settings[name])):  # == fails on NaN and -0.0
                raise ArgumentError(f"it was saved with {name}={saved}, and can take no other.")
        arguments = [as_node(value) for value in values]
        signature = tuple(map(_kind, arguments))
        position = graph_for(self.formula.variants, signature)
        if position is None:
            example = ", ".join(kinds[0] for kinds in self.formula.variants[0].types)
            raise ArgumentTypeError(
                f"it was not saved for arguments of the types ({', '.join(signature)}). Convert "
                f"them, for instance to ({example})."
            )
        graph = self.formula.graphs[position]
        results = tuple(map(Symbol, follow(recipe_in(graph), arguments)))
        return results[0] if isinstance(graph.results, int) else results

    def wrapped(self) -> tuple[object, ...]:
        return ()


def _kind(item: Node) -> schema.Kind:
    return "weak" if item.dtype is NUMBER and item.varies else cast(schema.Kind, item.dtype.name)
