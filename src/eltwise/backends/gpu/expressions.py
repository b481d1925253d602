"""A lowered graph as a C function of one element."""

import itertools
import math
import struct
from collections.abc import Iterator, Mapping, Sequence

from eltwise.backends.approx.toolkit import Routine
from eltwise.graph.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from eltwise.graph.node import Node, topological

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "shl": "<<",
    "shr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}
_CONVERSIONS = {
    (FLOAT16, FLOAT32): "from_float16",
    (FLOAT32, FLOAT16): "to_float16",
}
_REINTERPRETATIONS = {"float": "as_float", "double": "as_double"}


def value_type(dtype: DType) -> str:
    """16-bit floats are only ever stored or converted, so they travel as their bits."""
    known = {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}.get(dtype)
    return known or f"{'i' if dtype.kind == 'int' else 'u'}{dtype.bits}"


def memory_type(dtype: DType) -> str:
    return "u8" if dtype is BOOL else value_type(dtype)


def is_given_number(item: Node) -> bool:
    """A number arrives in the type that it is used in, for a device may have no float64."""
    return item.op == "number" or (item.op == "convert" and item.args[0].op == "number")


def _operands(item: Node) -> Sequence[Node]:
    return () if is_given_number(item) else item.args


def numbers_in(roots: Sequence[Node]) -> list[Node]:
    return [item for item in topological(roots, _operands) if is_given_number(item)]


class Functions:
    """The functions of one kernel, and the tables that they read."""

    def __init__(self) -> None:
        self._definitions: list[str] = []
        self._tables: dict[tuple[int, ...], str] = {}
        self._serials = itertools.count()

    def __str__(self) -> str:
        return "\n".join(self._definitions)

    def define(self, name: str, parameters: Sequence[Node], results: Sequence[Node]) -> bool:
        """`name` returns a struct `name_t` of `y0`, `y1`, ...

        If rare inputs need a loop, this returns True. `name` then only sets `rare` for them, so
        that it has no branch, and `name_slowly` is right for every input.
        """
        is_looped = any(item.op == "repeat" for item in topological(results))
        fields = [f"{memory_type(item.dtype)} y{n};" for n, item in enumerate(results)]
        self._definitions.append(f"typedef struct {{ {' '.join(fields)} int rare; }} {name}_t;")
        given = {item: f"x{index}" for index, item in enumerate(parameters)}
        signature = ", ".join(f"{value_type(item.dtype)} {given[item]}" for item in parameters)
        for slowly in (False, True)[: 1 + is_looped]:
            names = dict(given)
            lines = [
                f"{name}_t result; result.rare = 0;",
                *self._statements(results, names, slowly),
                *(f"result.y{index} = {names[item]};" for index, item in enumerate(results)),
                "return result;",
            ]
            head = f"NOINLINE {name}_t {name}_slowly" if slowly else f"INLINE {name}_t {name}"
            body = "\n  ".join(lines)
            self._definitions.append(f"{head}({signature or 'void'}) {{\n  {body}\n}}")
        return is_looped

    def _statements(
        self, roots: Sequence[Node], names: dict[Node, str], slowly: bool
    ) -> Iterator[str]:
        for item in topological(roots, lambda item: () if item in names else item.args):
            if item in names:
                continue
            if item.op == "constant":
                names[item] = _literal(item.attr, item.dtype)
            elif item.op == "pick":
                names[item] = f"{names[item.args[0]]}_{item.attr}"
            elif item.op == "repeat":
                names[item] = f"v{next(self._serials)}"
                yield from self._repeat(item, names, slowly)
            else:
                value = self._expression(item, [names[arg] for arg in item.args])
                names[item] = f"v{next(self._serials)}"
                yield f"const {value_type(item.dtype)} {names[item]} = {value};"

    def _repeat(self, item: Node, names: Mapping[Node, str], slowly: bool) -> Iterator[str]:
        routine: Routine = item.attr
        needed, *start = item.args
        state = [f"{names[item]}_{index}" for index in range(len(start))]
        for name, value in zip(state, start, strict=True):
            yield f"{value_type(value.dtype)} {name} = {names[value]};"
        if not slowly:
            yield f"result.rare |= {names[needed]};"
            return
        terms = topological([routine.condition, *routine.step])
        inner = {term: f"{state[term.attr]}_old" for term in terms if term.op == "state"}
        yield "for (;;) {"
        for term, name in inner.items():
            yield f"const {value_type(term.dtype)} {name} = {state[term.attr]};"
        yield from self._statements([routine.condition], inner, slowly)
        yield f"if (!{inner[routine.condition]}) break;"
        yield from self._statements(routine.step, inner, slowly)
        yield from (f"{n} = {inner[value]};" for n, value in zip(state, routine.step, strict=True))
        yield "}"

    def _expression(self, item: Node, args: Sequence[str]) -> str:
        own, source = value_type(item.dtype), item.args[0].dtype
        match item.op:
            case "where":
                return "{} ? {} : {}".format(*args)
            case "neg":
                return f"-{args[0]}"
            case "not":
                return f"{'!' if source is BOOL else '~'}{args[0]}"
            case "convert":
                return f"{_CONVERSIONS.get((source, item.dtype), f'({own})')}({args[0]})"
            case "bitcast" if source in (FLOAT32, FLOAT64):
                return f"({own})as_{'uint' if source is FLOAT32 else 'ulong'}({args[0]})"
            case "bitcast":
                return f"{_REINTERPRETATIONS.get(own, f'({own})')}({args[0]})"
            case "lookup":
                return f"{self._table(item.attr, own)}[{args[0]}]"
            case _ if item.op in _OPERATORS:
                return f" {_OPERATORS[item.op]} ".join(args)
        return f"{'fabs' if item.op == 'abs' else item.op}({', '.join(args)})"

    def _table(self, values: tuple[int, ...], element: str) -> str:
        if values not in self._tables:
            name = self._tables[values] = f"table{len(self._tables)}"
            items = ", ".join(map(hex, values))
            self._definitions.insert(0, f"TABLE {element} {name}[] = {{{items}}};")
        return self._tables[values]


def _literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        return f"(({value_type(dtype)}){int(value) % (1 << dtype.bits):#x}u)"
    rounded = dtype.round(value)
    if math.isfinite(rounded):
        return f"({rounded!r}{'f' if dtype is FLOAT32 else ''})"
    code, name = (">f", "as_float") if dtype is FLOAT32 else (">d", "as_double")
    return f"{name}((u{dtype.bits})0x{struct.pack(code, rounded).hex()}u)"
