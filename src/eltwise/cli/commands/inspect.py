"""List a model file's element-wise regions, and its other layers.

A region is a connected part that runs as one fused op: give its name to `run --region`.
"""

import argparse
from collections import defaultdict

from eltwise.cli.subject import declare_format
from eltwise.cli.text import columns, counted, listed, printable
from eltwise.cli.values import as_path
from eltwise.formats import survey

_NAMES_SHOWN = 3


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=as_path, metavar="FILE", help="a model file")
    declare_format(parser)
    parser.add_argument("--all", action="store_true", help="name every one of the other layers")


def execute(arguments: argparse.Namespace) -> None:
    name, regions, foreign = survey(arguments.file, format=arguments.format)
    ours = counted(sum(len(part.steps) for part in regions.values()), "element-wise layer")
    others = counted(len(foreign), "other layer")
    print(printable(f"{name}: {ours} in {counted(len(regions), 'region')}, and {others}"))
    for region, part in regions.items():
        flow = f"{', '.join(part.inputs)} -> {', '.join(part.outputs)}"
        print("\n" + printable(f"Region {region}: {flow}"))
        print(columns([(step.name, step.kind) for step in part.steps], "  "))
    kinds = defaultdict(list)
    for step in foreign:
        kinds[step.kind].append(step.name)
    if kinds:
        most = len(foreign) if arguments.all else _NAMES_SHOWN
        rows = [(kind, str(len(names)), listed(names, most)) for kind, names in kinds.items()]
        print("\nOther layers", columns(rows, "  "), sep="\n")
