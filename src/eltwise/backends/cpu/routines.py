"""The loops that only rare inputs need. Out of line, they leave a kernel's own loop small.

The state goes through memory, since targets disagree on how to pass and return wide vectors. One
call serves all unrolled copies: each call that LLVM must save registers around is slow to compile.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from eltwise.backends.approx.toolkit import Routine
from eltwise.backends.cpu.ir import Value, Variable
from eltwise.graph.node import Node, topological

if TYPE_CHECKING:
    from eltwise.backends.cpu.vectors import Vectors


class Routines:
    """Emits the "repeat" and "pick" nodes of one function."""

    def __init__(self, vectors: "Vectors") -> None:
        self._vectors = vectors
        self._function = vectors.function
        self._names: dict[tuple[object, ...], str] = {}
        self._states: dict[Value, list[Variable]] = {}

    def repeat(self, item: Node, copies: Sequence[Sequence[Value]]) -> list[Value]:
        """Skips the loop unless some lane needs it. Each result is only for `pick` to take."""
        function, states = self._function, [state for _, *state in copies]
        memory = function.allocate(f"[{len(states)} x {_struct(states[0])}]")
        variables = [list(map(function.variable, state)) for state in states]
        needed = reduce(or_, (condition for condition, *_ in copies))
        with function.when(self._vectors.any(needed), rarely=True):
            fields = [_fields(memory, state, copy) for copy, state in enumerate(states)]
            for own, state in zip(fields, states, strict=True):
                for start, field, value in zip(item.args[1:], own, state, strict=True):
                    if start.op != "constant":
                        field.store(value)
            function.call(self._define(item, states[0]), "void", memory, len(states))
            for own, kept in zip(fields, variables, strict=True):
                for field, variable, example in zip(own, kept, states[0], strict=True):
                    variable.value = field.load(example.type)
        results = [Value(function, "void", "") for _ in states]
        self._states.update(zip(results, variables, strict=True))
        return results

    def pick(self, result: Value, index: int) -> Value:
        return self._states[result][index].value

    def _define(self, item: Node, examples: Sequence[Value]) -> str:
        """`routine(states, count)`, which sets the constant part of each state itself."""
        key = item.attr, *(start.op == "constant" and start for start in item.args[1:])
        if key not in self._names:
            self._names[key] = f"{self._function.name}.routine{len(self._names)}"
            function = self._function.module.define(self._names[key], "void", "ptr", "i64")
            (memory, count), inner = function.args, self._vectors.inside(function)
            with function.range(0, count) as copy:
                fields = _fields(memory, examples, copy)
                for start, field in zip(item.args[1:], fields, strict=True):
                    if start.op == "constant":
                        field.store(inner.constant(start.attr, start.dtype))
                _loop(inner, item.attr, fields, examples)
        return self._names[key]


def _loop(
    vectors: "Vectors", routine: Routine, fields: Sequence[Value], examples: Sequence[Value]
) -> None:
    with vectors.function.loop() as proceed_if:
        state = [field.load(value.type) for field, value in zip(fields, examples, strict=True)]
        values: dict[Node, Value] = {}

        def evaluate(roots: Sequence[Node]) -> list[Value]:
            for item in topological(roots):
                if item.op == "state":
                    values[item] = state[item.attr]
                elif item not in values:
                    (values[item],) = vectors.compute(item, [[values[arg] for arg in item.args]])
            return [values[root] for root in roots]

        (needed,) = evaluate([routine.condition])
        proceed_if(vectors.any(needed))
        for field, new, old in zip(fields, evaluate(routine.step), state, strict=True):
            field.store(needed.select(new, old))


def _struct(values: Sequence[Value]) -> str:
    return "{" + ", ".join(value.type for value in values) + "}"


def _fields(memory: Value, state: Sequence[Value], copy: Value | int) -> list[Value]:
    start = f"getelementptr {_struct(state)}, {memory}, {memory.function.word(copy)}"
    return [memory.function.emit("ptr", f"{start}, i32 {index}") for index in range(len(state))]
