"""The arrays and numbers that a command line names."""

import argparse
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from eltwise.arrays.ndarray import NUMPY, Array, numpy_type
from eltwise.cli import files
from eltwise.cli.text import listed
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import STORED
from eltwise.plan.layout import Shape

Value = Array | float
FLOAT_TYPES = [name for name, dtype in STORED.items() if dtype.is_float]


def as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip()))  # not every shell expands the ~ of x=~/a.npy


def is_float_array(value: Value) -> bool:
    return not isinstance(value, float) and NUMPY.layout(value, "").dtype.is_float


def declare_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="NAME=VALUE",
        help=f"a number, {files.KINDS}, or FILE:KEY. A file alone gives all the inputs that it "
        "has a name for.",
    )


class Sources:
    """Reads values, and remembers which files they came from."""

    def __init__(self) -> None:
        self._files: dict[Path, files.Contents] = {}

    def has_read(self, path: Path) -> bool:
        return path.exists() and any(map(path.samefile, self._files))

    def assigned(
        self, words: Sequence[str], inputs: Collection[str], parameters: Collection[str] = ()
    ) -> dict[str, Value]:
        """NAME=VALUE outranks a file given alone, and only NAME=VALUE replaces a parameter."""
        known, values, alone = [*inputs, *parameters], {}, []
        for word in words:
            name = max((n for n in known if word.startswith(f"{n}=")), key=len, default=None)
            if name in values:
                raise ArgumentError(f"{name} is given twice. Leave one out.")
            if name is not None:
                values[name] = self.value(word[len(name) + 1 :], name)
            elif "=" in word and not as_path(word).exists():
                raise ArgumentError(
                    f"There is no input called {word.partition('=')[0]!r}. The inputs are "
                    f"{listed(known)}."
                )
            else:
                alone.append(as_path(word))
        return self._found_in(alone, [name for name in inputs if name not in values]) | values

    def value(self, text: str, name: str) -> Value:
        """Of an archive, the array that `text` names, or that is called `name`, or the only one."""
        if (number := _number(text)) is not None:
            return number
        path, key = files.path_and_key(text.strip())
        if not files.is_array_file(path):
            raise ArgumentError(f"{name}: {text.strip()!r} is neither a number nor {files.KINDS}.")
        contents = self._contents(as_path(path))
        if key is None and len(contents) == 1:
            (key,) = contents
        if (chosen := name if key is None else key) not in contents:
            raise ArgumentError(
                f"{path} has no array called {chosen!r}. Write {path}:KEY; its keys are "
                f"{listed(list(contents))}."
            )
        return contents[chosen]()

    def _contents(self, path: Path) -> files.Contents:
        if path not in self._files:
            self._files[path] = files.read(path)
        return self._files[path]

    def _found_in(self, paths: Sequence[Path], wanted: Sequence[str]) -> dict[str, Value]:
        owners: dict[str, Path] = {}
        for path in paths:
            if _number(str(path)) is not None:
                raise ArgumentError(
                    f"Say which input is {path}, with NAME={path}. The inputs still needed are "
                    f"{listed(wanted)}."
                )
            if not files.is_array_file(str(path)):
                raise ArgumentError(
                    f"{str(path)!r} is neither NAME=VALUE nor {files.KINDS}. A formula or a "
                    "file's name with spaces in it needs quotes."
                )
            contents = self._contents(path)
            if not (names := [name for name in wanted if name in contents]):
                raise ArgumentError(
                    f"{path} holds {listed(list(contents))}, and the inputs still needed are "
                    f"{listed(wanted)}. Say which is which, with NAME=FILE or NAME=FILE:KEY."
                )
            for name in names:
                if owners.setdefault(name, path) != path:
                    raise ArgumentError(
                        f"Both {owners[name]} and {path} hold {name}. Choose with {name}=FILE."
                    )
        return {name: self._files[path][name]() for name, path in owners.items()}


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def declare_stand_ins(parser: argparse.ArgumentParser, default: Shape) -> None:
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]AxB",
        help="of one input, or of all that have no value; may be repeated (default: "
        f"{'x'.join(map(str, default))})",
    )
    parser.add_argument("--dtype", choices=FLOAT_TYPES, default="float32", help="of those inputs")
    parser.set_defaults(default_shape=default)


def stand_ins(
    arguments: argparse.Namespace,
    inputs: Sequence[str],
    given: Mapping[str, Value],
    make: Callable[[Shape, np.dtype], Array],
) -> dict[str, Value]:
    """Arrays of the `--shape` and `--dtype` for the inputs that have no value."""
    missing = [name for name in inputs if name not in given]
    shapes = {"": arguments.default_shape}
    for word in arguments.shape:
        name, _, text = word.rpartition("=")
        if name and name not in missing:
            raise ArgumentError(
                f"--shape {word}: the inputs without a value are {listed(missing)}, and not {name}."
            )
        shapes[name] = _shape(text)
    dtype = numpy_type(STORED[arguments.dtype])
    return {name: make(shapes.get(name, shapes[""]), dtype) for name in missing}


def _shape(text: str) -> Shape:
    try:
        shape = tuple(map(int, text.lower().split("x")))
        np.broadcast_to(0.0, shape)  # which refuses what no array could be
    except ValueError:
        raise ArgumentError(f"{text!r} is not a shape. Write one like 32x64x1000.") from None
    return shape
