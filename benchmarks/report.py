"""The Markdown report of a run."""

from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.cell import Record
from benchmarks.groups import GROUPS
from benchmarks.scores import AT_THE_FLOOR, NOISE
from benchmarks.tables import table

_METHOD = (
    "Times are medians of interleaved turns through the public call. A ratio is the fastest peer's "
    'time over ours. Columns marked "out" use preallocated results: `out=`, a compiled `copy_` for '
    "Inductor, a donated buffer for JAX, or the peer's allocating call where that is all it has or "
    "is faster. The floor is the bytes that must move over the best rate of a plain copy or sum at "
    "that working-set size; a cell that mostly reads can exceed it. "
    f'"No cell below" allows {NOISE:.0%} for noise, and is also met at {AT_THE_FLOOR:.0%} of the '
    "floor's rate. JAX's long 1-D inputs are padded beforehand, since an odd length can make XLA's "
    "kernel several times slower."
)


def report(run: dict[str, Any]) -> str:
    return "\n\n".join(_paragraphs(run))


def _paragraphs(run: dict[str, Any]) -> Iterator[str]:
    yield "# Benchmarks"
    yield f"{run['machine']}. Seed {run['seed']}; eltwise through {run['interface']}."
    yield _METHOD
    yield from (f"**{caveat}**" for caveat in run["caveats"])
    for name, group in GROUPS.items():
        records = [record for record in run["records"] if record["group"] == name]
        if not records:
            continue
        yield f"## {name.capitalize()}"
        yield group.about
        if len(records) < (total := run["cells"][name]):
            yield f"**Only {len(records)} of the {total} cells were run.**"
        yield from group.paragraphs(records)
        verdicts = [
            {"Target": target, "Found": found, "Verdict": "met" if met else "**missed**"}
            for target, found, met in group.verdicts(records)
        ]
        if verdicts:
            yield table(verdicts)
        if disturbed := [record["cell"] for record in records if record.get("disturbed")]:
            yield f"**Other processes ran meanwhile, so repeat:** {'; '.join(disturbed)}."
        yield from (f"**{line}**" for line in disagreements(records))


def disagreements(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        for fault in record.get("faults", ()):
            yield f"Results disagree in {record['cell']}: {fault}."
