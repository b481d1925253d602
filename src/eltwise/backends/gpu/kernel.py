"""A whole kernel's source, for the loops that `partition.py` describes.

Each round of a thread's loop loads all its vectors, then computes, then stores, so an output may be
one of the inputs. Whole vectors take a path without guards. A group adds up its threads' sums in a
fixed tree, and nothing is atomic.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from eltwise.backends.gpu.addressing import Operand, Spot, helpers, quotient
from eltwise.backends.gpu.expressions import Functions, numbers_in, value_type
from eltwise.backends.gpu.prelude import prelude
from eltwise.backends.gpu.spec import KernelSpec
from eltwise.backends.lower import as_stored, expand, with_machine_types
from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, node
from eltwise.graph.symbol import Symbol, convert


class Source(NamedTuple):
    text: str
    numbers: tuple[tuple[int, DType], ...]  # each one's slot and type, in the struct's order
    geometry: tuple[str, ...]  # the names of the integers that follow them
    needs_float64: bool


@lru_cache(maxsize=1024)
def kernel_source(spec: KernelSpec) -> Source:
    return _Kernel(spec).source()


class _Kernel:
    def __init__(self, spec: KernelSpec) -> None:
        self._spec = spec
        self._operands = [Operand(n, pattern, spec) for n, pattern in enumerate(spec.patterns)]
        self._outputs = self._operands[len(spec.inputs) :]
        self._loads = {leaf: self._operands[n] for n, (leaf, _) in enumerate(spec.inputs)}
        self._has_down = bool(spec.outputs[0].pattern.down)
        self._sums: list[Operand] = []
        # What turns totals into stored values: its arguments, as nodes and in C, and its results.
        self._finishing: dict[Node, str] = {}
        results, finished = [], []
        values = with_machine_types([item.value for item in spec.outputs], spec.compute)
        for output, operand, value in zip(spec.outputs, self._outputs, values, strict=True):
            old = node("array", (), output.pattern.dtype, ("old", operand.number))
            if not output.summed:
                self._loads |= {old: operand} if output.keep else {}
                results.append(as_stored(value, old.dtype, output.keep, old))
                continue
            total = node("array", (), spec.compute, ("total", operand.number))
            self._sums.append(operand)
            self._finishing[total] = f"total{operand.number}[l]"
            self._finishing |= {old: self._total_place(operand)} if output.keep else {}
            results.append(convert(Symbol(value), spec.compute).node)
            finished.append(as_stored(total, old.dtype, output.keep, old))
        native = spec.target.native
        self._results, self._finished = expand(results, native), expand(finished, native)
        found = numbers_in([*self._results, *self._finished])
        self._numbers = sorted(found, key=lambda item: -item.dtype.size)
        self._functions = Functions()

    def source(self) -> Source:
        body = "\n".join(_indented([*self._start(), *self._loop(), *self._finish()]))
        geometry = tuple(sorted(set(re.findall(r"\bp\.((?!origin|number)\w+)", body))))
        fields = [
            *(f"i64 origin{operand.number};" for operand in self._operands),
            *(f"{value_type(item.dtype)} number{n};" for n, item in enumerate(self._numbers)),
            *(f"Index {name};" for name in geometry),
        ]
        buffers = [f"GLOBAL char *buffer{operand.number}, " for operand in self._operands]
        own = "\n".join(
            [
                helpers(self._spec),
                *(operand.typedef() for operand in self._operands),
                f"typedef struct {{ {' '.join(fields)} }} Parameters;",
                str(self._functions),
                f"KERNEL void eltwise({''.join(buffers)}const Parameters p) {{\n{body}\n}}\n",
            ]
        )
        numbers = tuple(((item.args or [item])[0].attr, item.dtype) for item in self._numbers)
        return Source(prelude(self._spec.target) + own, numbers, geometry, "double" in own)

    def _start(self) -> Iterator[str]:
        """Where this thread is, what it reads only once, and its totals."""
        yield from (operand.pointer() for operand in self._operands)
        if self._has_down:
            walk, other = ("down", "across") if self._spec.walks_down else ("across", "down")
            yield f"const Index group_down = {quotient('(Index)GROUP', 'groups_across')};"
            yield "const Index group_across = GROUP - group_down * p.groups_across;"
            yield "const Index thread_across = THREAD & (p.threads_across - 1);"
            yield "const Index thread_down = THREAD >> p.threads_across_shift;"
            yield f"const Index group = group_{walk}, thread = thread_{walk};"
            yield f"const Index threads = p.threads_{walk};"
            yield f"const Index fixed = group_{other} * p.threads_{other} + thread_{other};"
            yield "const bool inside = fixed < p.fixed_count;"
        else:
            yield "const Index group = GROUP, thread = THREAD, threads = THREADS;"
            yield "const bool inside = true;"
        yield "const Index end = min((Index)(group * p.span + p.span), p.walked_count);"
        yield f"const Index valid = inside ? {self._lanes_inside(self._home)} : 0;"
        for operand in self._loads.values():
            if not operand.is_walked:
                yield f"{operand.vector} in{operand.number};"
                yield operand.load(f"in{operand.number}", self._home, is_whole=False)
        for operand in self._sums:
            yield f"{value_type(self._spec.compute)} total{operand.number}[LANES];"
            yield f"EACH_LANE total{operand.number}[l] = 0;"

    @property
    def _home(self) -> Spot:
        """The start of this thread's walk."""
        if self._spec.walks_down:
            return Spot("fixed * LANES", "(Index)0", "valid")
        return Spot("(Index)0", "fixed", "valid")

    def _lanes_inside(self, spot: Spot) -> str:
        spec = self._spec
        if spec.lanes == 1 or spot.across == "(Index)0":
            return "LANES"
        left = f"p.across_size - {spot.across}"
        if spec.is_padded:
            row = quotient(spot.across, f"across{len(spec.outputs[0].pattern.across) - 2}")
            left = f"p.row - ({spot.across} - {row} * p.padded_row)"
        return f"min((Index)LANES, (Index)({left}))"

    def _loop(self) -> Iterator[str]:
        spec = self._spec
        yield f"for (Index i = group * p.span + thread; i < end; i += {spec.unroll} * threads) {{"
        spots = []
        for copy in range(spec.unroll):
            walked = {"down": f"i{copy}_"} if spec.walks_down else {"across": f"i{copy}_ * LANES"}
            spot = self._home._replace(valid=f"valid{copy}", **walked)
            spots.append(spot)
            yield f"const Index i{copy}_ = i + {copy} * threads;"
            yield f"const Index {spot.valid} = inside && i{copy}_ < end ? {self._lanes_inside(spot)} : 0;"  # noqa: E501
        yield f"const bool whole = {' && '.join(f'{spot.valid} == LANES' for spot in spots)};"
        walking = [operand for operand in self._loads.values() if operand.is_walked]
        for copy in range(spec.unroll):
            yield from (f"{item.vector} in{item.number}_{copy};" for item in walking)
            yield from (self._result_vector(item, copy) for item in self._outputs)
        for is_whole in (True, False):
            yield "if (whole) {" if is_whole else "} else {"
            for copy, spot in enumerate(spots):
                for item in walking:
                    yield item.load(f"in{item.number}_{copy}", spot, is_whole=is_whole)
        yield "}"
        yield from self._compute()
        for is_whole in (True, False):
            yield "if (whole) {" if is_whole else "} else {"
            for copy, spot in enumerate(spots):
                yield from (self._deliver(item, copy, spot, is_whole) for item in self._outputs)
        yield "}"
        yield "}"

    def _result_vector(self, operand: Operand, copy: int) -> str:
        terms = f"struct {{ {value_type(self._spec.compute)} v[LANES]; }}"
        return f"{terms if operand in self._sums else operand.vector} out{operand.number}_{copy};"

    def _deliver(self, operand: Operand, copy: int, spot: Spot, is_whole: bool) -> str:
        name = f"out{operand.number}_{copy}"
        if operand not in self._sums:
            return operand.store(name, spot, is_whole=is_whole)
        guard = "" if is_whole else f"if (l < {spot.valid}) "
        return f"EACH_LANE {guard}total{operand.number}[l] += {name}.v[l];"

    def _given_numbers(self, roots: Sequence[Node]) -> dict[Node, str]:
        return {item: f"p.number{self._numbers.index(item)}" for item in numbers_in(roots)}

    def _compute(self) -> Iterator[str]:
        numbers = self._given_numbers(self._results)
        is_looped = self._functions.define("element", [*self._loads, *numbers], self._results)

        def calls(function: str) -> Iterator[str]:
            for copy in range(self._spec.unroll):
                inputs = [
                    f"in{item.number}{f'_{copy}' * item.is_walked}.v[l]"
                    for item in self._loads.values()
                ]
                yield "EACH_LANE {"
                yield f"const element_t y = {function}({', '.join([*inputs, *numbers.values()])});"
                for index, item in enumerate(self._outputs):
                    yield f"out{item.number}_{copy}.v[l] = y.y{index};"
                yield "rare |= y.rare;"
                yield "}"

        yield "int rare = 0;"
        yield from calls("element")
        if is_looped:
            yield from ("if (rare) {", *calls("element_slowly"), "}")

    def _total_place(self, operand: Operand) -> str:
        return operand.lane(self._home, f"group * p.partial_jump{operand.number}")

    def _finish(self) -> Iterator[str]:
        if not self._sums:
            return
        spec = self._spec
        # Walking across, the lanes belong to one total.
        each = "EACH_LANE" if spec.walks_down else "for (Index l = 0; l < 1; l++)"
        totals = [f"total{operand.number}" for operand in self._sums]
        for half in () if spec.walks_down else _halves(spec.lanes):
            yield from (f"{t}[{n}] += {t}[{n + half}];" for t in totals for n in range(half))
        if spec.target.threads > 1:
            lanes, apart = ("LANES", "p.threads_across") if spec.walks_down else ("1", "1")
            yield f"SHARED {value_type(spec.compute)} sums[{lanes}][THREADS];"
            for total in totals:
                yield f"{each} sums[l][THREAD] = {total}[l];"
                yield "for (Index gap = threads / 2; gap > 0; gap /= 2) {"
                yield "BARRIER;"
                yield f"if (thread < gap) {each}"
                yield f"  sums[l][THREAD] += sums[l][THREAD + gap * {apart}];"
                yield "}"
                yield "BARRIER;"
                yield f"{each} {total}[l] = sums[l][THREAD];"
        given = self._finishing | self._given_numbers(self._finished)
        self._functions.define("finish", list(given), self._finished)
        yield f"if (thread == 0) {each} if (l < valid) {{"
        yield f"const finish_t y = finish({', '.join(given.values())});"
        yield from (f"{self._total_place(item)} = y.y{n};" for n, item in enumerate(self._sums))
        yield "}"


def _halves(n: int) -> list[int]:
    return [n >> shift for shift in range(1, n.bit_length())]


def _indented(lines: Sequence[str]) -> Iterator[str]:
    depth = 1
    for line in lines:
        depth -= line.startswith("}")
        yield "  " * depth + line
        depth += line.endswith("{")
