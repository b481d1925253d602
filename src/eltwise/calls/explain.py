"""A call in words: its formula, gradients, kernels and traffic. Nothing is compiled or run."""

from collections.abc import Sequence

from eltwise.backends.cpu.launch import Launch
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
    launches = launches_of(call, call.loops())
    moved = sum(launch.nest.bytes_moved() for launch in launches)
    return [*map(_kernel, launches), f"{moved:,} bytes moved"]


def _kernel(launch: Launch) -> str:
    spec, target = launch.spec, host()
    sums = sum(output.summed for output in spec.outputs)
    return (
        f"kernel on cpu ({target}): {target.lanes(spec.compute)} x {spec.compute}, "
        f"loop {_by(launch.nest.extents)} in tiles of {_by(launch.tile)}, "
        f"{len(spec.inputs)} read, {len(spec.outputs)} written"
        + (f" ({sums} summed)" if sums else "")
    )


def _by(extents: Sequence[int]) -> str:
    return " x ".join(map(str, extents))
