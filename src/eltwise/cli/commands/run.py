"""Apply a formula or a model file to arrays, with gradients on request.

  eltwise run "gelu(x)" x=-10
  eltwise run "silu(gate) * up" gate=gate.npy up=up.npy -o y.npy
  eltwise run snake x.npy alpha=model.safetensors:act.alpha --grad -o out.npz
  eltwise run block.onnx inputs.npz -o out.safetensors

The arrays may be larger than memory. The output appears whole or not at all.
"""

import argparse
import re
from collections.abc import Mapping

import numpy as np

from eltwise.cli import files
from eltwise.cli.pieces import Job, Result
from eltwise.cli.progress import progress
from eltwise.cli.subject import Subject, declare_subject, read_subject
from eltwise.cli.text import columns, counted, listed, printable
from eltwise.cli.values import FLOAT_TYPES, Sources, Value, as_path, declare_inputs, is_float_array
from eltwise.errors import ArgumentError
from eltwise.formats.model import Names


def declare(parser: argparse.ArgumentParser) -> None:
    declare_subject(parser)
    declare_inputs(parser)
    add = parser.add_argument
    add("-o", "--output", type=as_path, metavar="FILE", help=f"{files.KINDS} (default: print)")
    add("--dtype", choices=FLOAT_TYPES, help="the type of the results and gradients")
    add("--grad", action="store_true", help="add the gradient of every float array, as grad_NAME")
    add("--wrt", action="append", metavar="NAME", help="add this gradient alone; may be repeated")
    add(
        "--upstream",
        action="append",
        metavar="VALUE",
        help="the gradient at the result, once for each result (default: 1, as for their sum)",
    )


def execute(arguments: argparse.Namespace) -> None:
    subject, sources = read_subject(arguments), Sources()
    values = subject.complete(subject.given(arguments.inputs, sources))
    job = Job(subject.op, values, arguments.dtype)
    named = list(zip(subject.result_names(len(job.shapes)), job.values(), strict=True))
    if arguments.grad or arguments.wrt or arguments.upstream:
        wanted = _wanted(arguments.wrt, values)
        upstream = _upstream(arguments.upstream, subject, len(job.shapes), sources)
        gradients = job.gradients(wanted, upstream)
        named += zip((f"grad_{name}" for name in wanted), gradients, strict=True)
    # An array's name becomes a path when somebody unpacks the archive.
    names = Names(files.RESERVED_NAMES)
    results = {names.new(re.sub(r"[/\\\0]", "_", name)): result for name, result in named}

    if arguments.output is None:
        _print(results)
        return
    with progress(sum(result.nbytes for result in results.values()), "B") as job.on_progress:
        files.write(arguments.output, results, keep_others=sources.has_read(arguments.output))
    print(columns([(name, f"{item.dtype} {item.shape}") for name, item in results.items()]))


def _wanted(names: list[str] | None, values: Mapping[str, Value]) -> list[str]:
    arrays = [name for name, value in values.items() if is_float_array(value)]
    numbers = [name for name, value in values.items() if isinstance(value, float)]
    if not arrays and not numbers:
        raise ArgumentError("Only float arrays and numbers have gradients, and there are none.")
    for name in names or ():
        if name not in arrays + numbers:
            raise ArgumentError(
                f"--wrt {name} names no float array or number. Choose among "
                f"{listed(arrays + numbers)}."
            )
    return list(dict.fromkeys(names or arrays or numbers))


def _upstream(
    texts: list[str] | None, subject: Subject, count: int, sources: Sources
) -> list[Value]:
    if texts is None:
        return [1.0] * count
    if len(texts) != count:
        raise ArgumentError(
            f"Give --upstream once for each result: it is given {counted(len(texts), 'time')}, for "
            f"{counted(count, 'result')}."
        )
    return list(map(sources.value, texts, subject.result_names(count)))


def _print(results: Mapping[str, Result]) -> None:
    if not all(result.is_small for result in results.values()):
        raise ArgumentError("The results are too large to print. Give a file for them with -o.")
    for name, result in results.items():
        (array,) = result.pieces("C")
        label = f"{printable(name)} = "
        shown = np.array2string(array, separator=", ", prefix=label, floatmode="unique")
        print(f"{label}{shown}")
