"""Writes LLVM IR as text, with Python's operators and `with` blocks for control flow.

`llvmlite.ir` would spend longer building a kernel than LLVM spends compiling it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Operand: TypeAlias = "Value | int"
WORD = 8  # bytes


def _arithmetic(opcode: str) -> Callable[[Value, Operand], Value]:
    return lambda a, b: a.function.emit(a.type, f"{opcode} {a}, {a.like(b).text}")


def _comparison(predicate: str) -> Callable[[Value, Operand], Value]:
    def compare(a: Value, b: Operand) -> Value:
        return a.function.emit(a.type_of("i1"), f"icmp {predicate} {a}, {a.like(b).text}")

    return compare


class Value:
    """A register or a constant. Operators are those of signed integers, also on vectors."""

    __slots__ = ("function", "text", "type")

    def __init__(self, function: Function, type: str, text: str) -> None:
        self.function = function
        self.type = type
        self.text = text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def element(self) -> str:
        return self.type.rstrip(">").rpartition(" ")[2]

    def type_of(self, element: str) -> str:
        """This type with another element type."""
        lanes, _, _ = self.type.rpartition(" ")
        return f"{lanes} {element}>" if lanes else element

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        if self.type == "ptr":
            return Value(self.function, "ptr", "null")
        is_vector = self.type != self.element
        text = f"splat ({self.element} {other})" if is_vector else str(other)
        return Value(self.function, self.type, text)

    def __add__(self, other: Operand) -> Value:
        if self.type == "ptr":  # never through integers, which LLVM may miscompile
            return self.function.emit(
                "ptr", f"getelementptr i8, {self}, {self.function.word(other)}"
            )
        return _arithmetic("add")(self, other)

    def __mul__(self, other: Operand) -> Value:
        # Folded here, since LLVM would keep a product that another block uses in a register.
        if self.text.isdecimal() and self.like(other).text.isdecimal():
            return self.like(int(self.text) * int(self.like(other).text))
        return _arithmetic("mul")(self, other)

    __sub__ = _arithmetic("sub")
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("slt")
    __le__ = _comparison("sle")
    __gt__ = _comparison("sgt")
    __ge__ = _comparison("sge")
    eq = _comparison("eq")
    ne = _comparison("ne")
    is_below = _comparison("ult")  # unsigned

    def __invert__(self) -> Value:
        return self ^ -1

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.function.word(if_true), self.function.word(if_false)
        return self.function.emit(a.type, f"select {self}, {a}, {b}")

    def min(self, other: Operand) -> Value:
        return (self < other).select(self, self.like(other))

    def max(self, other: Operand) -> Value:
        return (self > other).select(self, self.like(other))

    def opaque(self) -> Value:
        """The same value, at no cost, but not one that LLVM can analyse as a loop's counter.

        It would otherwise spend up to half of a kernel's compile time on choosing addresses.
        """
        return self ^ 0

    def cast(self, opcode: str, type: str) -> Value:
        return self.function.emit(type, f"{opcode} {self} to {type}")

    def load(self, type: str = "i64", options: str = "") -> Value:
        return self.function.emit(type, f"load {type}, {self}{options}")

    def store(self, value: Operand, options: str = "") -> None:
        self.function.do(f"store {self.function.word(value)}, {self}{options}")

    def at(self, index: Operand) -> Value:
        """The address of a word in the array that this points to."""
        return self + index * WORD

    def __getitem__(self, index: Operand) -> Value:
        return self.at(index).load()

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.at(index).store(value)


class Variable:
    """A local that control flow may change. LLVM keeps it in a register."""

    def __init__(self, function: Function, initial: Operand) -> None:
        first = function.word(initial)
        self._type = first.type
        self._address = function.allocate(first.type)
        self._address.store(first)

    @property
    def value(self) -> Value:
        return self._address.load(self._type)

    @value.setter
    def value(self, new: Operand) -> None:
        self._address.store(new)


class Function:
    def __init__(self, module: Module, name: str, returns: str, parameters: list[str]) -> None:
        self.module = module
        self.name = name
        self.returns = returns
        self.args = [Value(self, type, f"%arg{index}") for index, type in enumerate(parameters)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def word(self, value: Operand) -> Value:
        return value if isinstance(value, Value) else Value(self, "i64", str(value))

    def emit(self, type: str, instruction: str) -> Value:
        name = "%" + self._fresh()
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def allocate(self, type: str) -> Value:
        name = "%" + self._fresh()
        self._allocations.append(f"  {name} = alloca {type}, align 64")
        return Value(self, "ptr", name)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self, initial)

    def call(self, callee: str | Value, returns: str, *args: Operand) -> Value:
        """Call an address, or a function by name, which is declared unless it is defined here."""
        values = [self.word(arg) for arg in args]
        if isinstance(callee, str):
            self.module.declare(callee, returns, [value.type for value in values])
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        instruction = f"call {returns} {target}({', '.join(map(str, values))})"
        if returns == "void":
            self.do(instruction)
            return Value(self, "void", "")
        return self.emit(returns, instruction)

    def ret(self, value: Operand | None = None) -> None:
        self.do("ret void" if value is None else f"ret {self.word(value)}")
        self._lines.append(f"{self._fresh()}:")  # what follows is unreachable, but must parse

    def _enter(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._lines.append(f"{label}:")

    def _branch(self, condition: Value, otherwise: str, rarely: bool = False) -> None:
        then = self._fresh()
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rarely else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")
        self._lines.append(f"{then}:")

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        after = self._fresh()
        self._branch(condition, after, rarely)
        yield
        self._enter(after)

    def either(
        self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        other, after = self._fresh(), self._fresh()
        self._branch(condition, other)
        then()
        self.do(f"br label %{after}")
        self._lines.append(f"{other}:")
        otherwise()
        self._enter(after)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat the block. It gets `proceed_if`, which leaves the loop on a false condition."""
        top, after = self._fresh(), self._fresh()
        self._enter(top)
        yield lambda condition: self._branch(condition, after)
        self.do(f"br label %{top}")
        self._lines.append(f"{after}:")

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.loop() as proceed_if:
            index = counter.value
            proceed_if(index < stop)
            yield index
            counter.value = (index + step).opaque()

    def __str__(self) -> str:
        parameters = ", ".join(map(str, self.args))
        # Large frames must touch their guard page without calling a helper from the C runtime.
        attributes = 'nounwind "probe-stack"="inline-asm" "min-legal-vector-width"="512"'
        header = f"define {self.returns} @{self.name}({parameters}) {attributes} {{"
        end = "  ret void" if self.returns == "void" else "  unreachable"
        return "\n".join([header, *self._allocations, *self._lines, end, "}"])


class Module:
    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}
        self._declarations: dict[str, str] = {}
        self._data: dict[str, str] = {}

    def define(self, name: str, returns: str, *parameters: str) -> Function:
        function = self._functions[name] = Function(self, name, returns, list(parameters))
        return function

    def declare(self, name: str, returns: str, parameters: list[str]) -> None:
        self._declarations[name] = f"declare {returns} @{name}({', '.join(parameters)})"

    def data(self, function: Function, name: str, definition: str) -> Value:
        """The address of a global, defined on first use."""
        self._data[name] = f"@{name} = {definition}"
        return Value(function, "ptr", f"@{name}")

    def __str__(self) -> str:
        external = [
            text for name, text in self._declarations.items() if name not in self._functions
        ]
        return "\n".join([*self._data.values(), *external, *map(str, self._functions.values())])
