"""A call in words: its formula, gradients, kernels and traffic. Nothing is compiled or run."""

import math
from collections.abc import Iterator, Sequence

from eltwise.arrays.gpu import GpuPlace
from eltwise.backends.cpu.target import host
from eltwise.calls.backward import place_gradients
from eltwise.calls.call import Call, Request
from eltwise.calls.executable import launches_of
from eltwise.calls.formula import Formula
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import Gradients, gradients_of
from eltwise.graph.derive import values_only
from eltwise.graph.node import Node
from eltwise.graph.printing import formula_lines
from eltwise.plan.nest import Nest

_Kernel = tuple[Nest, str, int, str]  # with its device, its lanes, and how the work is cut
_NEEDS = {
    "nothing": "nothing but grad",
    "output": "the output (pass output=), or else the inputs",
    "inputs": "the inputs",
}


def explain(formula: Formula, request: Request) -> str:
    forward = plan_forward(formula, request)
    names = (
        [f"y{index}" for index in range(len(forward.outputs))] if forward.returns_tuple else ["y"]
    )
    given = {slot: item for slot, item in forward.layouts.items() if slot not in forward.allocated}
    sections = {
        str(formula): [
            f"{forward.names[n]}: {item.dtype} {item.shape}" for n, item in given.items()
        ],
        "Formula": _lines(dict(zip(names, forward.outputs, strict=True)), forward),
        "Forward": _kernels(forward, request),
    }
    gradients = gradients_of(formula, request)
    sections["Gradients"] = _lines(_by_name(gradients), gradients.call) or ["all zero"]
    needs = f"needs {_NEEDS[gradients.needs()]}"
    sections["Backward"] = [needs, *_kernels(place_gradients(gradients), request)]
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def _lines(results: dict[str, Node], call: Call) -> list[str]:
    values = values_only(tuple(results.values()))
    return formula_lines(dict(zip(results, values, strict=True)), call.names)


def _by_name(gradients: Gradients) -> dict[str, Node]:
    call, named = gradients.call, {}
    for slot, terms in gradients.terms().items():
        for shape, path, value in terms:
            name = f"d{call.names[slot]}" + "".join(map(str, path))
            is_summed = call.layouts[slot].piece(path).shape != shape or name in named
            named[f"{name} (summed over {shape})" if is_summed else name] = value
    return named


def _kernels(call: Call, request: Request) -> list[str]:
    if request.instead_of_kernels:
        return [request.instead_of_kernels]
    place = request.library
    kernels = list(_on_gpu(call, place) if isinstance(place, GpuPlace) else _on_cpu(call))
    moved = sum(nest.bytes_moved() for nest, *_ in kernels)
    return [*(_kernel(*item) for item in kernels), f"{moved:,} bytes moved"]


def _on_cpu(call: Call) -> Iterator[_Kernel]:
    for launch in launches_of(call, call.loops()):
        lanes = host().lanes(launch.nest.compute)
        yield launch.nest, f"cpu ({host()})", lanes, f"tiles of {_by(launch.tile)}"


def _on_gpu(call: Call, place: GpuPlace) -> Iterator[_Kernel]:
    from eltwise.calls.gpu_program import gpu_launches

    for nest, _, cut, *_ in gpu_launches(call, place, call.loops()):
        groups = f"{math.prod(cut.groups):,} groups of {place.backend.target.threads} threads"
        yield nest, place.device, cut.spaces.lanes, groups


def _kernel(nest: Nest, device: str, lanes: int, pieces: str) -> str:
    sums = sum(map(nest.is_summed, nest.writes))
    return (
        f"kernel on {device}: {lanes} x {nest.compute}, loop {_by(nest.extents)} in {pieces}, "
        f"{len(nest.reads)} read, {len(nest.writes)} written"
        + (f" ({sums} summed)" if sums else "")
    )


def _by(extents: Sequence[int]) -> str:
    return " x ".join(map(str, extents))
