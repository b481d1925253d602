"""A call in words: its formula, gradients, kernels and traffic. Nothing is compiled or run."""

from collections.abc import Sequence

from eltwise.backends.cpu.launch import Launch
from eltwise.backends.cpu.target import host
from eltwise.calls.backward import OPTIONS, Backward
from eltwise.calls.call import Call, Operand, Request, operands_in
from eltwise.calls.executable import launches_of
from eltwise.calls.formula import Formula
from eltwise.calls.forward import plan_forward
from eltwise.graph.derive import values_only
from eltwise.graph.node import Node
from eltwise.graph.printing import formula_lines

_NEEDS = {
    "nothing": "nothing but grad",
    "output": "the output (pass output=), or else the inputs",
    "inputs": "the inputs",
}


def backward_of(formula: Formula, request: Request, wrt: object = None) -> Backward:
    """The gradients of a forward call, given gradients laid out like its results."""
    call = Call(formula, request)
    grads = tuple(Operand(call.output_layout(index)) for index in range(len(call.outputs)))
    if wrt is None:
        arguments = {name: operands_in(value) for name, value in call.arguments.items()}
        wrt = tuple(name for name, items in arguments.items() if any(item.layout for item in items))
    options = dict.fromkeys(OPTIONS) | {"grad": grads, "wrt": wrt}
    return Backward(formula, request._replace(options=options))


def explain(formula: Formula, request: Request) -> str:
    forward = plan_forward(formula, request)
    values = values_only(forward.outputs)
    results = {
        f"y{index}" if forward.returns_tuple else "y": item for index, item in enumerate(values)
    }
    operands = [
        f"{forward.names[slot]}: {layout.dtype} {layout.shape}"
        for slot, layout in forward.layouts.items()
        if slot not in forward.allocated
    ]
    sections = {
        str(formula): operands,
        "Formula": formula_lines(results, forward.names),
        "Forward": _kernels(forward),
    }

    backward = backward_of(formula, request)
    names = backward.call.names
    gradients: dict[str, Node] = {}
    for slot, terms in backward.terms({}).items():
        for term in terms:
            name = f"d{names[slot]}" + "".join(map(str, term.path))
            if backward.call.layouts[slot].piece(term.path).shape != term.shape or (
                len(terms) > 1 and not term.path
            ):
                name += f" (summed over {term.shape})"
            gradients[name] = term.value
    sections["Gradients"] = formula_lines(gradients, names) or ["all zero"]
    sections["Backward"] = [f"needs {_NEEDS[backward.needs()]}", *_kernels(backward.plan())]
    return "\n".join(
        line for title, lines in sections.items() for line in (title, *("  " + x for x in lines))
    )


def _kernels(call: Call) -> list[str]:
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
