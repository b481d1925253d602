"""One module for each command. Its docstring is the help; `declare` and `execute` do the rest."""

import argparse
import importlib
import re
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from eltwise import __version__
from eltwise.cli.text import printable

_COMMANDS = ("info", "run", "explain", "bench", "inspect")
_OPTION = re.compile(r"--.*|-h|-o(=.*|.*\.(?i:np[yz]|safetensors))?", re.DOTALL)
_BAD_USAGE = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_USAGE, f"{self.prog}: {printable(message)}. See `{self.prog} --help`.\n")


def dispatch(argv: Sequence[str]) -> None:
    if not argv or argv[0] not in _COMMANDS:
        _overview().parse_args(argv or ["--help"])  # which exits, with the help or an error
    name, *words = argv
    command = _load(name)
    parser = _Parser(
        f"eltwise {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.declare(parser)
    command.execute(parser.parse_intermixed_args(list(map(_not_an_option, words))))


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _overview() -> argparse.ArgumentParser:
    parser = _Parser("eltwise", description="Fused, differentiable element-wise operators.")
    parser.add_argument("--version", action="version", version=f"eltwise {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        commands.add_parser(name, help=(_load(name).__doc__ or "").partition("\n")[0])
    return parser


def _not_an_option(word: str) -> str:
    """argparse takes `-x*y` and `-1e-3` for options, unless a space comes first."""
    is_value = word.startswith("-") and not _OPTION.fullmatch(word)
    return f" {word}" if is_value else word
