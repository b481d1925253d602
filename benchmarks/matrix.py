"""Every CPU benchmark, each part in a process of its own, with the results kept in one folder.

`python -m benchmarks.page` then copies the figures into the manual. The benchmarks that need a
device are apart: `python -m benchmarks.cuda` and `python -m benchmarks.opencl`.
"""

import argparse
import random
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

from benchmarks import chart, machine, runs

DEFAULT_FOLDER = Path("build/bench")
MODELS = "models"
# The arguments of `python -m benchmarks`. The headline comes first, in case a run is cut short.
GROUP_PARTS = {
    "fused": "fused random",
    "autograd": "fused random call --interface pytorch",
    "builtins": "builtins",
    "layouts": "layouts call values",
    "catalogue": "catalogue",
    "avx2": "builtins fused random --cpu avx2 --only ' (64K|1M)$'",
    "tensors": "builtins --interface pytorch --only ' 1M$'",
    "costs": "start memory growth command",
}
SCRIPTS = (MODELS, "networks", "hosts", "sharded")  # modules with a report of their own
PARTS = (*GROUP_PARTS, *SCRIPTS)


def main() -> int:
    arguments = _parse()
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    parts = arguments.parts or PARTS
    if arguments.warm:
        failed = _warm(parts, seed)
    else:
        arguments.into.mkdir(parents=True, exist_ok=True)
        failed = [part for part in parts if not _time(part, seed, arguments.into)]
        if chart.draw(runs.in_folder(arguments.into), arguments.into / "speed.png"):
            print(f"The reports, the JSON and the chart are in {arguments.into}.")
    if failed:
        print(f"These parts failed, or found results that disagree: {', '.join(failed)}.")
    return int(bool(failed))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.matrix", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="part", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--seed", type=int, help="repeat a run's formulas and shapes (default: fresh ones)")
    add("--into", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="default: %(default)s")
    add("--warm", action="store_true", help="time nothing; fill Inductor's cache for this --seed")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose among {', '.join(PARTS)}.")
    if arguments.warm and arguments.seed is None:
        parser.error("--warm needs the --seed that the timed run will have.")
    return arguments


def _command(part: str, seed: int) -> list[str]:
    if part in SCRIPTS:
        return [sys.executable, "-m", f"benchmarks.{part}"]
    return [sys.executable, "-m", "benchmarks", *shlex.split(GROUP_PARTS[part]), f"--seed={seed}"]


def _time(part: str, seed: int, folder: Path) -> bool:
    command = _command(part, seed)
    if part in (*GROUP_PARTS, MODELS):
        command.append(f"--json={folder / part}.json")
    start = perf_counter()
    with (folder / f"{part}.md").open("w", encoding="utf-8") as report:
        status = subprocess.call(command, stdout=report)
    print(f"{part}: {perf_counter() - start:.0f} s", flush=True)
    return status == 0


def _warm(parts: list[str], seed: int) -> list[str]:
    """Compiling needs no quiet machine, so the parts go side by side."""

    def fails(part: str) -> bool:
        return subprocess.call([*_command(part, seed), "--warm"]) != 0

    compiling = [part for part in parts if part in (*GROUP_PARTS, MODELS)]
    with ThreadPoolExecutor(machine.threads()) as pool:
        outcomes = zip(compiling, pool.map(fails, compiling), strict=True)
        return [part for part, has_failed in outcomes if has_failed]


if __name__ == "__main__":
    sys.exit(main())
