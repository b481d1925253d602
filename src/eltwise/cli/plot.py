"""Draws an op's value and slope along one of its inputs."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eltwise.calls.formula import leaves_of
from eltwise.cli.subject import Subject
from eltwise.cli.values import Value
from eltwise.errors import ArgumentError
from eltwise.formats.atomic import replacing
from eltwise.formats.reading import optional
from eltwise.op import grad

_POINTS = 1001
_SUFFIXES = (".png", ".svg", ".pdf")


def save_plot(
    path: Path, subject: Subject, given: Mapping[str, Value], start: float, stop: float
) -> None:
    """Along the first input without a value. Others are 1, or their array's first element."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"--plot writes {', '.join(_SUFFIXES)}, and {path} is none of these.")
    if not 0 < stop - start < math.inf:
        raise ArgumentError("--range needs two finite numbers, the lower one first.")
    along = next((name for name in subject.inputs if name not in given), None)
    if along is None:
        raise ArgumentError("--plot goes along an input that has no value. Leave one out.")
    values = subject.complete({**dict.fromkeys(subject.inputs, 1.0), **given})
    held = {name: float(next(np.asarray(value).flat, 1)) for name, value in values.items()}
    # In a column, so that a formula that splits its input is refused, and not drawn wrongly.
    points = np.linspace(start, stop, _POINTS)[:, None]
    arguments = [points if name == along else number for name, number in held.items()]
    slope = grad(subject.op, subject.op.formula.named[list(held).index(along)])
    try:
        curves = [leaves_of(op(*arguments)) for op in (subject.op, slope)]
    except ArgumentError as error:
        raise ArgumentError(f"--plot needs a result for each value of {along}. {error}") from None

    with optional("matplotlib", "matplotlib").rc_context({"text.parse_math": False}):
        figure = optional("matplotlib.figure", "matplotlib").Figure((9, 3.8), layout="constrained")
        for axes, title, results in zip(
            figure.subplots(1, 2), ("Value", "Slope"), curves, strict=True
        ):
            for name, result in zip(subject.result_names(len(results)), results, strict=True):
                axes.plot(points, np.broadcast_to(result, points.shape), label=name)
            axes.set(title=title, xlabel=along)
            axes.grid(alpha=0.3)
            if len(results) > 1:
                axes.legend()
        others = [f"{name} = {number:g}" for name, number in held.items() if name != along]
        figure.suptitle(textwrap.shorten(", ".join([subject.title, *others]), 95))
        with replacing(path) as stream:
            figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
