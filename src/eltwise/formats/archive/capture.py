"""Turns a formula into graphs that stand in for it, whatever the types of its arguments.

Most formulas need one graph, since a recipe leaves types to promotion. But Python can read a type
(`x.dtype.eps`), and its graph does not show that it did. So the formula is traced with every pair
of arguments in every pair of types, and with all mixtures of the types that its own code reads.
Where one graph does not give the very same nodes for all of them, the types are divided, and each
part is tried in the same way.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

import msgspec

from eltwise.errors import FormatError, ParseError
from eltwise.formats import limits
from eltwise.formats.archive import schema
from eltwise.formats.archive.formulas import Signature, graph_for, recipe_in, stand_ins
from eltwise.formats.archive.schema import Kind
from eltwise.graph.node import Node, leaves
from eltwise.graph.serial import follow, recipe_of
from eltwise.graph.symbol import TYPE_WATCHERS, Symbol
from eltwise.graph.trace import trace

# float64 comes first: it rounds no constant, so its graph is the likeliest to fit the others.
_KINDS: tuple[Kind, ...] = get_args(Kind)
_FLOATS = _KINDS[:4]
_SPARE_TRACES = 343  # all there are for three arguments, and floats of any type for four
_MOST_IN_FULL = 3  # arguments, for which every combination of float types is traced
_GRAPHS_TRIED = 8  # before a trace gets a graph of its own

_Box = tuple[tuple[Kind, ...], ...]  # some types for each argument, in every combination


def captured(name: str, function: Callable[..., Any], inputs: int, count: int) -> schema.Formula:
    """`function` takes `count` traced arrays: a layer's inputs, and then its parameters."""
    study = _Study(name, function, count)
    every, floats = (_KINDS,) * count, study.usual_types
    bases = study.contexts(floats)
    mixed = [one[:inputs] + other[inputs:] for one, other in itertools.permutations(bases, 2)]
    all_floats = itertools.product(*floats) if count <= _MOST_IN_FULL else ()
    promised = dict.fromkeys([*study.probes(every), *mixed, *all_floats])
    for signature in promised:
        study.traced(signature)

    study.most_traces = len(study.traces) + _SPARE_TRACES
    usual, variants = list(study.cover(floats)), list(study.cover(every))
    if study.has_given_up:
        variants = usual + variants
    for signature in list(study.traces):
        found = graph_for(variants, signature)
        is_wanted = signature in promised if found is None else not study.fits(found, signature)
        if is_wanted and (graph := study.graph(signature)) is not None:
            variants.insert(0, schema.Variant([[kind] for kind in signature], graph))

    used = {old: new for new, old in enumerate(sorted({variant.graph for variant in variants}))}
    variants = [schema.Variant(variant.types, used[variant.graph]) for variant in variants]
    return schema.Formula(name, [study.graphs[old] for old in used], variants)


class _Traced(NamedTuple):
    graph: schema.Graph
    outputs: tuple[Node, ...]


class _Study:
    """A formula's traces, and the distinct graphs among them. None stands for a refusal."""

    def __init__(self, name: str, function: Callable[..., Any], count: int) -> None:
        self._name = name
        self._function = function
        self._first_error: Exception | None = None
        self._positions: dict[bytes, int] = {}
        self._verdicts: dict[tuple[int, Signature], bool] = {}
        self._read: set[int] = set()  # the arguments whose types the formula's own code reads
        self.traces: dict[Signature, _Traced | None] = {}
        self.graphs: list[schema.Graph] = []
        self.most_traces = 0
        self.has_given_up = False
        self.usual_types = self._usual_types(count)

    def _usual_types(self, count: int) -> _Box:
        """Floats, but for the fewest arguments that must be conditions."""
        choices = (itertools.combinations(range(count), size) for size in range(count + 1))
        for masks in itertools.islice(itertools.chain.from_iterable(choices), _SPARE_TRACES):
            box: _Box = tuple(("bool",) if index in masks else _FLOATS for index in range(count))
            if any(self.traced(tuple(own[i % len(own)] for own in box)) for i in range(4)):
                return box
        raise FormatError(f"its formula cannot be traced: {self._first_error}")

    def contexts(self, box: _Box) -> list[Signature]:
        """For each type, the signature that has it wherever the box and the conditions allow."""

        def nearest(kind: Kind, own: tuple[Kind, ...], usual: tuple[Kind, ...]) -> Kind:
            wanted = kind if usual is _FLOATS else usual[0]
            return wanted if wanted in own else own[0]

        pairs = list(zip(box, self.usual_types, strict=True))
        return list(dict.fromkeys(tuple(nearest(k, *pair) for pair in pairs) for k in _KINDS))

    def probes(self, box: _Box) -> list[Signature]:
        contexts = self.contexts(box)
        return contexts + [
            _with(context, position, kind)
            for context in contexts
            for position, own in enumerate(box)
            for kind in own
        ]

    def _mixtures(self, box: _Box) -> Iterator[Signature]:
        """Every combination of the types that are read, since Python may branch on any one."""
        context = self.contexts(box)[0]
        return itertools.product(
            *(own if n in self._read else context[n : n + 1] for n, own in enumerate(box))
        )

    def cover(self, box: _Box) -> Iterator[schema.Variant]:
        """Variants for the box, or for as much of it as the spare traces reach."""
        known = len(self._read)
        mixtures = itertools.islice(self._mixtures(box), self.most_traces + 1)
        probes = [*self.probes(box), *mixtures]
        if len(self.traces.keys() | probes) > self.most_traces:
            self.has_given_up = True
            return
        graph = self.graph(probes[0])
        if not all(self.fits(graph, signature) for signature in probes):
            for part in self._divided(box):
                yield from self.cover(part)
        elif len(self._read) > known:  # some mixture has led it to read another type
            yield from self.cover(box)
        elif graph is not None:
            yield schema.Variant([list(own) for own in box], graph)

    def _divided(self, box: _Box) -> list[_Box]:
        """Along the first argument whose types the formula tells apart."""
        contexts = self.contexts(box)

        def are_alike(position: int, one: Kind, other: Kind) -> bool:
            return all(
                self.fits(self.graph(_with(item, position, one)), _with(item, position, other))
                for item in contexts
            )

        for position, own in enumerate(box):
            groups: dict[Kind, list[Kind]] = {}
            for kind in own:
                first = next((key for key in groups if are_alike(position, key, kind)), kind)
                groups.setdefault(first, []).append(kind)
            if len(groups) > 1:
                return [_with(box, position, tuple(group)) for group in groups.values()]
        position = max(range(len(box)), key=lambda index: len(box[index]))
        return [_with(box, position, (kind,)) for kind in box[position]]

    def graph(self, signature: Signature) -> int | None:
        """The position of a graph that is right for these types, which is added if it is new."""
        traced = self.traced(signature)
        if traced is None:
            return None
        for position in range(min(len(self.graphs), _GRAPHS_TRIED)):
            if self.fits(position, signature):
                return position
        # By its text, since 0.0 == -0.0.
        position = self._positions.setdefault(msgspec.json.encode(traced.graph), len(self.graphs))
        if position == len(self.graphs):
            self.graphs.append(traced.graph)
        return position

    def fits(self, position: int | None, signature: Signature) -> bool:
        traced = self.traced(signature)
        if position is None or traced is None:
            return position is None and traced is None
        if (position, signature) not in self._verdicts:
            self._verdicts[position, signature] = _gives(self.graphs[position], signature, traced)
        return self._verdicts[position, signature]

    def traced(self, signature: Signature) -> _Traced | None:
        if signature not in self.traces:
            self.traces[signature] = self._trace(stand_ins(signature))
        return self.traces[signature]

    def _trace(self, arguments: list[Node]) -> _Traced | None:
        names = {leaf: f"argument {leaf.attr.slot}" for leaf in leaves(arguments, "array")}
        TYPE_WATCHERS.append(self._note_read)
        try:
            result = trace(self._name, lambda: self._function(*map(Symbol, arguments)), names)
        except Exception as error:  # noqa: BLE001 - a formula may refuse types in any way it likes
            self._first_error = self._first_error or error
            return None
        finally:
            TYPE_WATCHERS.remove(self._note_read)
        recipe = recipe_of(result.outputs, arguments)
        limits.NODES.check(len(recipe.rows))
        results = recipe.results if result.returns_tuple else recipe.results[0]
        graph = schema.Graph([schema.Operation(*row) for row in recipe.rows], results)
        # Followed again, since a trace may hold terms that tracing had no chance to simplify.
        return _Traced(graph, follow(recipe, arguments))

    def _note_read(self, value: Node) -> None:
        """eltwise's own code follows promotion, for which pairs of types are enough."""
        reader = sys._getframe(2).f_globals.get("__name__", "")
        if not reader.startswith("eltwise."):
            self._read.update(leaf.attr.slot for leaf in leaves([value], "array"))


def _gives(graph: schema.Graph, signature: Signature, traced: _Traced) -> bool:
    if type(graph.results) is not type(traced.graph.results):
        return False
    try:
        return follow(recipe_in(graph), stand_ins(signature)) == traced.outputs
    except ParseError:  # it needs a condition where these types give none
        return False


def _with(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
