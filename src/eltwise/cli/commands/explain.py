"""Show a formula's derivatives, what backward needs, and its kernels.

eltwise explain "x * sigmoid(1.702 * x)"
eltwise explain snake --shape x=32x64x1000 --shape alpha=64x1 --code asm
eltwise explain "snake(x, alpha)" alpha=2 --plot snake.png
"""

import argparse
from collections.abc import Iterator, Mapping

import numpy as np

from eltwise.backends.cpu.jit import compile_assembly
from eltwise.backends.cpu.kernel import kernel_source
from eltwise.backends.cpu.target import host
from eltwise.calls.backward import place_gradients
from eltwise.calls.executable import launches_of
from eltwise.calls.forward import plan_forward
from eltwise.calls.gradients import gradients_of
from eltwise.cli.pieces import request_for
from eltwise.cli.plot import save_plot
from eltwise.cli.subject import declare_subject, read_subject
from eltwise.cli.values import Sources, Value, as_path, declare_inputs, declare_stand_ins, stand_ins
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op


def declare(parser: argparse.ArgumentParser) -> None:
    declare_subject(parser)
    declare_inputs(parser)
    declare_stand_ins(parser, (1000, 1200))
    add = parser.add_argument
    add("--code", choices=("llvm", "asm"), help="also print the generated kernels")
    add(
        "--plot",
        type=as_path,
        metavar="FILE",
        help="draw the value and slope (.png, .svg, .pdf) along the first input that has no value",
    )
    add("--range", type=float, nargs=2, default=(-5, 5), metavar=("FROM", "TO"), help="of the plot")


def execute(arguments: argparse.Namespace) -> None:
    subject = read_subject(arguments)
    given = subject.given(arguments.inputs, Sources())
    values = subject.complete(given | stand_ins(arguments, subject.inputs, given, np.empty))
    sections = [subject.op.explain(*values.values())]
    if arguments.code:
        with COMPILE_LOCK:
            sections += _kernels(subject.op, values, arguments.code)
    if arguments.plot:
        save_plot(arguments.plot, subject, given, *arguments.range)
    print(*sections, sep="\n\n")


def _kernels(op: Op, values: Mapping[str, Value], language: str) -> Iterator[str]:
    calls = {
        "Forward": plan_forward(op.formula, request_for(values)),
        "Backward": place_gradients(gradients_of(op.formula, request_for(values))),
    }
    for title, call in calls.items():
        for number, launch in enumerate(launches_of(call, call.loops()), 1):
            source = kernel_source(launch.spec, host())
            code = source if language == "llvm" else compile_assembly(source, host())
            yield f"{title}, kernel {number}\n{code.strip()}"
