"""LLVM's vector types and instructions for the operations of a lowered graph."""

import struct
from collections.abc import Sequence

from eltwise.backends.cpu import avx512
from eltwise.backends.cpu.ir import Function, Value
from eltwise.backends.cpu.routines import Routines
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from eltwise.graph.node import Node

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"abs": "fabs", "rint": "roundeven"} | {
    name: name for name in ("sqrt", "fma", "copysign", "floor", "ceil", "trunc")
}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


def element_type(dtype: DType) -> str:
    """16-bit floats are only ever stored or converted, so they travel as their bits."""
    return {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"i{dtype.bits}"


def mangled(vector_type: str) -> str:
    """A vector type as it is spelt in an intrinsic's name."""
    lanes, _, element = vector_type.strip("<>").split(" ")
    return f"v{lanes}{_MANGLED.get(element, element)}"


class Vectors:
    """Emits operations on vectors of one length into a function."""

    def __init__(self, function: Function, lanes: int) -> None:
        self.function = function
        self.lanes = lanes
        self._routines = Routines(self)

    def inside(self, function: Function) -> "Vectors":
        return Vectors(function, self.lanes)

    def type(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def constant(self, value: float, dtype: DType) -> Value:
        element = element_type(dtype)
        if dtype.is_float:
            text = "0x" + struct.pack(">d", dtype.round(value)).hex()
        else:
            half = 1 << (dtype.bits - 1)
            text = str((int(value) + half) % (2 * half) - half)
        return Value(self.function, self.type(element), f"splat ({element} {text})")

    def integers(self, values: Sequence[int], element: str = "i32") -> Value:
        items = ", ".join(f"{element} {value}" for value in values)
        return Value(self.function, f"<{len(values)} x {element}>", f"<{items}>")

    def shuffle(self, vector: Value, picks: Sequence[int], second: str = "poison") -> Value:
        return self.function.emit(
            f"<{len(picks)} x {vector.element}>",
            f"shufflevector {vector}, {vector.type} {second}, {self.integers(picks)}",
        )

    def splat(self, scalar: Value) -> Value:
        type = self.type(scalar.type)
        first = self.function.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.shuffle(first, [0] * self.lanes)

    def from_lanes(self, scalars: Sequence[Value]) -> Value:
        vector = Value(self.function, self.type(scalars[0].type), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.function.emit(
                vector.type, f"insertelement {vector}, {scalar}, i32 {lane}"
            )
        return vector

    def lane(self, vector: Value, index: Value | int) -> Value:
        position = self.function.word(index)
        return self.function.emit(vector.element, f"extractelement {vector}, {position}")

    def add(self, a: Value, b: Value) -> Value:
        return self.function.emit(a.type, f"fadd {a}, {b.text}")

    def widen(self, vector: Value) -> Value:
        return vector if vector.element == "double" else vector.cast("fpext", self.type("double"))

    def any(self, mask: Value) -> Value:
        return mask.cast("bitcast", f"i{self.lanes}").ne(0)

    def gather(self, base: Value, offsets: Value, element: str, mask: Value | None) -> Value:
        """Elements at byte offsets from a base; 0 in the lanes that are masked off."""
        type = self.type(element)
        pointers = self.pointers(base, offsets)
        return self.function.call(
            f"llvm.masked.gather.{mangled(type)}.{mangled(pointers.type)}",
            type,
            pointers,
            Value(self.function, "i32", "1"),
            mask or self.constant(True, BOOL),
            Value(self.function, type, "zeroinitializer"),
        )

    def pointers(self, base: Value, offsets: Value) -> Value:
        return self.function.emit(self.type("ptr"), f"getelementptr i8, {base}, {offsets}")

    def compute(self, item: Node, copies: Sequence[Sequence[Value]]) -> list[Value]:
        """Emit a node for each set of arguments, back to back so that their latencies overlap."""
        if item.op == "repeat":
            return self._routines.repeat(item, copies)
        return [self._operation(item, *args) for args in copies]

    def _operation(self, item: Node, *args: Value) -> Value:
        function, op = self.function, item.op
        type = self.type(element_type(item.dtype))
        if op == "constant":
            return self.constant(item.attr, item.dtype)
        first, source = args[0], item.args[0].dtype
        signed = "s" if source.kind == "int" else "u"
        match op:
            case "where":
                return first.select(args[1], args[2])
            case "convert":
                return self._convert(first, source, item.dtype)
            case "bitcast":
                return first.cast("bitcast", type)
            case "not":
                return ~first
            case "neg" if source.is_float:
                return function.emit(type, f"fneg {first}")
            case "pick":
                return self._routines.pick(first, item.attr)
            case "lookup":
                return self._lookup(item.attr, first, item.dtype)
            case _ if op in avx512.INSTRUCTIONS:
                return avx512.by_register(op, first, self.lanes, self.shuffle)
            case _ if op in _INTRINSICS:
                return function.call(f"llvm.{_INTRINSICS[op]}.{mangled(type)}", type, *args)
            case _ if op in _FLOAT_PREDICATES and source.is_float:
                opcode = f"fcmp {_FLOAT_PREDICATES[op]}"
            case "lt" | "le":
                opcode = f"icmp {signed}{op}"
            case "eq" | "ne":
                opcode = f"icmp {op}"
            case "shr":
                opcode = "ashr" if signed == "s" else "lshr"
            case _:
                opcode = _FLOAT_OPCODES[op] if source.is_float else op
        return function.emit(type, f"{opcode} {first}, {args[1].text}")

    def _convert(self, value: Value, source: DType, dtype: DType) -> Value:
        type = self.type(element_type(dtype))
        if source is BFLOAT16:  # into the upper half of each lane
            picks = [pick for lane in range(self.lanes) for pick in (self.lanes, lane)]
            return self.shuffle(value, picks, "zeroinitializer").cast("bitcast", type)
        if source is FLOAT16:
            return value.cast("bitcast", self.type("half")).cast("fpext", type)
        if dtype is FLOAT16:
            return value.cast("fptrunc", self.type("half")).cast("bitcast", type)
        if source.is_float and dtype.is_float:
            return value.cast("fpext" if dtype.bits > source.bits else "fptrunc", type)
        if source.is_float:  # out of range is poison; a lane that is selected away may hold that
            return self.function.emit(type, f"freeze {value.cast('fptosi', type)}")
        if dtype.is_float:
            return value.cast("sitofp" if source.kind == "int" else "uitofp", type)
        if source is BOOL or dtype.bits > source.bits:
            return value.cast("sext" if source.kind == "int" else "zext", type)
        return value.cast("trunc", type) if dtype.bits < source.bits else value

    def _lookup(self, table: tuple[int, ...], index: Value, dtype: DType) -> Value:
        element = element_type(dtype)
        items = ", ".join(f"{element} u0x{value:x}" for value in table)
        name = f"table{hash(table) % (1 << 64)}"
        definition = f"private constant [{len(table)} x {element}] [{items}]"
        base = self.function.module.data(self.function, name, definition)
        return self.gather(base, index * dtype.size, element, None)
