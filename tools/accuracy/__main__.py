"""Measure the built-ins against their bounds, and fail if any lies outside."""

import argparse
import sys

import eltwise as ew
from eltwise.backends.cpu.target import host
from eltwise.ops.define import Bound
from tools.accuracy import results
from tools.accuracy.case import Case
from tools.accuracy.cases import CASES
from tools.accuracy.errors import Judge, Worst
from tools.accuracy.exhaustive import exhaust
from tools.accuracy.inputs import TYPES
from tools.accuracy.sweep import chosen_inputs


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.accuracy", description=__doc__)
    parser.add_argument("ops", nargs="*", help="names of ops, or labels of cases (default: all)")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--count", type=int, default=200_000, help="samples for each case and type")
    parser.add_argument("--full", action="store_true", help="all 2**32 float32 values instead")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch and JAX too")
    parser.add_argument("--save", action="store_true", help=f"update {results.PATH.name}")
    return parser


def _sampled(case: Case, options: argparse.Namespace, setup: dict) -> dict[str, list[Worst]]:
    measured = {}
    setup["samples"] = options.count
    for name in options.types:
        args = chosen_inputs(case, TYPES[name], options.count)
        measured[name] = Judge(case, args).worst(case.run(*args))
        if options.peers and TYPES[name].itemsize > 2 and case.bounds[0] is not Bound.EXACT:
            from tools.accuracy import peers  # slow to import

            setup.update(peers.VERSIONS)
            found = peers.measure_peers(case, args)
            measured.update((f"{peer} {name}", worsts) for peer, worsts in found.items())
    return measured


def _report(case: Case, measured: dict[str, list[Worst]]) -> int:
    """Print a line, and one more for each of eltwise's errors that is too large. Count those."""
    cells = (f"{key} {'/'.join(f'{w.error:.2f}' for w in ws)}" for key, ws in measured.items())
    print(f"{case.label}: {', '.join(cells)}", flush=True)
    failures = [
        f"  OUTSIDE in {key}, {part}: {worst}"
        for key in measured.keys() & {*TYPES, results.EXHAUSTIVE}
        for part, worst in zip(("value", *case.arguments), measured[key], strict=False)
        if not worst.is_within
    ]
    for failure in failures:
        print(failure)
    return len(failures)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    cases = [c for c in CASES.values() if not options.ops or {c.name, c.label} & {*options.ops}]
    if options.full:
        cases = [case for case in cases if len(case.arguments) == 1 and case.slopes]
    if unknown := {*options.ops} - {key for case in cases for key in (case.name, case.label)}:
        parser.error(f"no {'unary ' * options.full}case for {', '.join(sorted(unknown))}")
    if options.full and not options.ops:
        parser.error("--full takes about a minute for each op, so name the ones to sweep")

    ew.set_num_threads(1)
    failures = 0
    for case in cases:
        setup: dict[str, object] = {"processor": str(host())}
        measured = (
            {results.EXHAUSTIVE: exhaust(case)} if options.full else _sampled(case, options, setup)
        )
        failures += _report(case, measured)
        if options.save:
            results.record(case.label, measured, setup)
    if failures:
        sys.exit(f"{failures} results lie outside their bounds.")


if __name__ == "__main__":
    main()
