"""One module for each command. Its docstring is the help; `declare` and `execute` do the rest."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from eltwise import __version__
from eltwise.cli.commands import bench, explain, info, inspect, run
from eltwise.cli.text import printable

_COMMANDS = {m.__name__.rpartition(".")[2]: m for m in (info, run, explain, bench, inspect)}
_SHORT_OPTIONS = ("-h", "-o")
_BAD_USAGE = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_USAGE, f"{self.prog}: {printable(message)}. See `{self.prog} --help`.\n")


def dispatch(argv: Sequence[str]) -> None:
    parser = _Parser("eltwise", description="Fused, differentiable element-wise operators.")
    parser.add_argument("--version", action="version", version=f"eltwise {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        module.declare(
            commands.add_parser(
                name,
                help=text.partition("\n")[0],
                description=text,
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    if not argv or argv[0] not in _COMMANDS:
        parser.parse_args(argv or ["--help"])  # which exits, with the help or an error
    name, *words = argv
    arguments = commands.choices[name].parse_intermixed_args(list(map(_not_an_option, words)))
    _COMMANDS[name].execute(arguments)


def _not_an_option(word: str) -> str:
    """argparse takes `-x*y` and `-1e-3` for options, unless a space comes first."""
    is_value = word.startswith("-") and not word.startswith("--") and word not in _SHORT_OPTIONS
    return f" {word}" if is_value else word
