"""The measurements that the manual is written from, in `results.json`.

By case: a list of worst errors (the value's, then each slope's) under a type's name, under
"<peer> <type>", and under "every float32".
"""

import json
from pathlib import Path

from tools.accuracy.errors import Worst

PATH = Path(__file__).with_name("results.json")
EXHAUSTIVE = "every float32"


def load() -> dict:
    return json.loads(PATH.read_text("utf-8")) if PATH.exists() else {"setup": {}, "cases": {}}


def record(label: str, measured: dict[str, list[Worst]], setup: dict[str, object]) -> None:
    results = load()
    results["setup"].update(setup)
    results["cases"].setdefault(label, {}).update(
        # As text, since JSON has no infinity.
        (key, [f"{w.error:.4g} at {', '.join(map(repr, w.at))}" for w in worsts])
        for key, worsts in measured.items()
    )
    PATH.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n", "utf-8")


def error_of(entry: str) -> float:
    return float(entry.split()[0])
