"""One call, described: its operands in numbered slots, its traced outputs, and its loops."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from eltwise.arrays.library import ArrayLibrary
from eltwise.arrays.program import Template
from eltwise.calls.formula import Formula, is_number, leaves_of, map_leaves
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.dtypes import FLOAT32, NUMBER, DType, compute_type
from eltwise.graph.node import Node, View, array, node, number, rewrite, with_args
from eltwise.graph.precision import arithmetic_types
from eltwise.graph.symbol import Symbol, as_number, convert
from eltwise.plan.layout import Layout, Shape, dense
from eltwise.plan.nest import Assignment, Loop
from eltwise.plan.shapes import arrays_read, resolve_shapes


class Operand:
    """An array or a number of a call, without the array's contents."""

    def __init__(
        self,
        layout: Layout | None = None,
        position: int | None = None,
        *,
        value: float = 0.0,
        writeable: bool = True,
        is_absent: bool = False,
    ) -> None:
        self.layout = layout  # None for a number
        self.position = position  # among the caller's; None for a constant or an allocation
        self.value = value
        self.writeable = writeable
        self.is_absent = is_absent  # an input that backward was not given, and must not read
        self.slot = -1


def operands_in(value: Any) -> list[Operand]:
    return [item for item in leaves_of(value) if isinstance(item, Operand)]


class Request(NamedTuple):
    """A call's arguments, with an `Operand` for each array and number."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]  # the keywords that belong to the call and not to the formula
    library: ArrayLibrary
    instead_of_kernels: str | None = None  # what happens to arrays that no kernel can take


class Call:
    def __init__(self, formula: Formula, request: Request) -> None:
        self.name = formula.name
        self.library = request.library
        self.operands: list[Operand] = []
        self.names: dict[int, str] = {}
        self.layouts: dict[int, Layout] = {}
        self.allocated: list[int] = []
        self.result: Template = None  # in slots
        self._assignments: list[tuple[int, Shape, Assignment]] = []

        bound = formula.bind(request.args, request.kwargs)
        for name, value in bound.arguments.items():
            if name not in formula.static:
                bound.arguments[name] = map_leaves(partial(self._admit, name), value)
        self.arguments = dict(bound.arguments)
        self._arrays = list(self.layouts.values())
        self.default_float = self.library.default_float(self._arrays)
        for name, value in self.arguments.items():
            if name not in formula.static:
                bound.arguments[name] = map_leaves(self._traced, value)
        leaves = {self.leaf(item): self.names[item.slot] for item in self.operands}
        self.traced, self.returns_tuple, self.orders = formula.trace(bound, leaves)
        self._is_volatile = formula.is_volatile

        self.outputs, self.shapes = resolve_shapes(self.traced, self.layouts, self.names)
        self.float_types = set(arithmetic_types(self.traced))  # which `compute` must hold

    def _admit(self, name: str, value: Any) -> Any:
        # What is not an operand yet is a setting or a default.
        if not is_number(value) and (isinstance(value, list) or hasattr(value, "__array__")):
            raise ArgumentTypeError(f"the default of `{name}` is an array. Pass it with the call.")
        operand = Operand(value=float(value)) if is_number(value) else value
        if isinstance(operand, Operand):
            self.add(operand, name)
        return operand

    def _traced(self, value: Any) -> Any:
        return self.symbol(value) if isinstance(value, Operand) else value

    def add(self, operand: Operand, name: str) -> int:
        operand.slot = slot = len(self.operands)
        self.operands.append(operand)
        self.names[slot] = name
        if operand.layout is not None:
            self.layouts[slot] = operand.layout
        return slot

    def allocate(self, layout: Layout, name: str = "scratch") -> int:
        self.allocated.append(self.add(Operand(layout), name))
        return self.allocated[-1]

    def leaf(self, operand: Operand) -> Node:
        layout = operand.layout
        return number(operand.slot) if layout is None else array(View(operand.slot), layout.dtype)

    def symbol(self, operand: Operand) -> Symbol:
        leaf = Symbol(self.leaf(operand))
        if operand.layout is None:
            return leaf
        dtype = self.library.arithmetic_type(operand.layout, self._arrays)
        return as_number(leaf) if dtype is NUMBER and leaf.dtype.is_float else convert(leaf, dtype)

    def output_type(self, index: int) -> DType:
        output = self.outputs[index]
        if output.dtype is not NUMBER:
            return output.dtype
        own = [self.layouts[leaf.attr.slot] for leaf in arrays_read(output) if leaf.dtype.is_float]
        return self.library.default_float(own) if own else self.default_float

    def output_layout(self, index: int, dtype: DType | None = None) -> Layout:
        """How an output lies unless the caller gives a place for it: in its inputs' order."""
        views = [leaf.attr for leaf in arrays_read(self.outputs[index])]
        models = [self.layouts[slot].piece(path) for slot, path in views]
        return dense(self.shapes[index], dtype or self.output_type(index), models)

    def per_output(self, name: str, value: Any) -> tuple[Any, ...]:
        """An option that has one entry for each of the formula's outputs."""
        if value is None:
            return (None,) * len(self.outputs)
        entries = value if type(value) is tuple else (value,)
        if len(entries) != len(self.outputs):
            wanted = f"a tuple of {len(self.outputs)}" if self.returns_tuple else "one array"
            raise ArgumentError(
                f"`{name}` must be {wanted}, as the formula returns; it has {len(entries)}."
            )
        return entries

    def place(self, given: Any, name: str, fresh: Layout) -> int:
        """The slot that a result goes to: the caller's array, checked, or else a new one."""
        if given is None:
            return self.allocate(fresh, name)
        if not isinstance(given, Operand) or given.layout is None:
            raise ArgumentTypeError(
                f"`out` for {name} must be an array of shape {fresh.shape}, or None."
            )
        layout = given.layout
        if layout.shape != fresh.shape:
            raise ArgumentError(
                f"`out` has shape {layout.shape}, but {name} has shape {fresh.shape}. Pass an "
                "array of that shape."
            )
        if layout.may_repeat_elements():
            raise ArgumentError(
                f"`out` for {name} is broadcast or overlaps itself (strides {layout.strides}). "
                "Pass an array with memory for every element, such as out.copy()."
            )
        if not given.writeable:
            raise ArgumentError(
                f"`out` for {name} is read-only. Pass a writeable array, such as out.copy()."
            )
        if not layout.dtype.is_float and layout.dtype is not fresh.dtype:
            raise ArgumentTypeError(
                f"`out` has type {layout.dtype}, which cannot hold {name} ({fresh.dtype}). Pass a "
                "float array."
            )
        return self.add(given, "out")

    def assign(self, shape: Shape, assignment: Assignment, turn: int = 0) -> None:
        """Assignments of one shape and turn share a loop. Turns run in order."""
        if 0 not in shape:
            self._assignments.append((turn, shape, assignment))

    @property
    def compute(self) -> DType:
        """The one type that the call's arithmetic is done in."""
        stored = self.float_types - {NUMBER}
        return compute_type(*stored or [self.default_float if self.float_types else FLOAT32])

    def loops(self) -> list[Loop]:
        groups: dict[tuple[int, Shape], list[Assignment]] = {}
        for turn, shape, assignment in sorted(self._assignments, key=lambda item: item[0]):
            groups.setdefault((turn, shape), []).append(assignment)
        prepare = self._lifted if self._is_volatile else tuple
        return [Loop(shape, prepare(group), self.compute) for (_, shape), group in groups.items()]

    def _lifted(self, assignments: Sequence[Assignment]) -> tuple[Assignment, ...]:
        """With run-time numbers for constants, so that new ones need no new kernel."""

        def lift(old: Node, args: tuple[Node, ...]) -> Node:
            if old.op != "constant" or not old.dtype.is_float:
                return with_args(old, args)
            return node(
                "convert", (number(self.add(Operand(value=old.attr), "constant")),), old.dtype
            )

        values = rewrite([item.value for item in assignments], lift)
        return tuple(
            item._replace(value=new) for item, new in zip(assignments, values, strict=True)
        )
