"""docs/accuracy.md: what stands between each `<!-- name -->` and `<!-- end -->` is generated."""

import re

from eltwise.ops.define import UNDERFLOW_ALLOWANCE, Bound
from tools.accuracy import results
from tools.accuracy.cases import CASES
from tools.manual.markdown import DOCS, number, table, worst_errors

PATH = DOCS / "accuracy.md"
_PEERS = ("PyTorch", "JAX")


def _contract(_: dict) -> str:
    activation = f"`{Bound.ACTIVATION.ulps} * (ulp(f(x)) + |f'(x)| * ulp(x))`"
    rows = [
        ["Arithmetic, rounding, selection, `sqrt`, `relu`", "correct rounding"],
        ["A mathematical function: `exp`, `sin`, `erf`, `pow`, ...", f"{Bound.FUNCTION.ulps} ulp"],
        ["An activation, a loss, or any op's derivative `f`", activation],
        ["Any float16 or bfloat16 result", "1 ulp, or the float32 bound before rounding"],
        [
            "Always allowed, so a result may underflow early",
            f"{UNDERFLOW_ALLOWANCE} times the smallest normal float32 (float64 for float64)",
        ],
    ]
    return table(["Result", "Largest error"], rows)


def _limits(_: dict) -> str:
    rows = {
        f"`{case.name}`": " ".join(limit.text for limit in case.limits)
        for case in CASES.values()
        if any(limit.text for limit in case.limits)
    }
    return table(["Op", "Limit"], rows.items())


def _exhaustive(measured: dict) -> str:
    rows = []
    for label, case in CASES.items():
        if entries := measured["cases"][label].get(results.EXHAUSTIVE):
            cells = [f"{results.error_of(e):.2f} at {float(e.split()[-1]):.9g}" for e in entries]
            rows.append([f"`{label}`", str(case.bounds[0].ulps), *cells])
    return table(["Op", "Bound on the value", "Worst value", "Worst slope"], rows)


def _cell(found: dict, key: str, bounds: list[Bound]) -> str:
    if key not in found:
        return ""
    pairs = zip(worst_errors(found, key), bounds, strict=False)
    return " / ".join(f"**{number(e)}**" if e > bound.ulps else number(e) for e, bound in pairs)


def _comparison(measured: dict) -> str:
    keys = [f"{who} {t}".strip() for t in ("float32", "float64") for who in ("", *_PEERS)]
    rows = [
        [f"`{label}`", *(_cell(found, key, case.bounds) for key in keys)]
        for label, case in CASES.items()
        if keys[1] in (found := measured["cases"][label])
    ]
    return table(["Op", *(key if " " in key else f"eltwise {key}" for key in keys)], rows)


def _summary(measured: dict) -> str:
    cases = measured["cases"]
    shared = [label for label in CASES if all(f"{peer} float32" in cases[label] for peer in _PEERS)]

    def within(key: str) -> str:
        count = sum(
            error <= bound.ulps
            for label in shared
            for error, bound in zip(
                worst_errors(cases[label], key), CASES[label].bounds, strict=False
            )
        )
        return f"{count} of {2 * len(shared)}"

    rows = [
        [who or "eltwise", *(within(f"{who} {t}".strip()) for t in ("float32", "float64"))]
        for who in ("", *_PEERS)
    ]
    return table(["Values and slopes within the bound", "float32", "float64"], rows)


def _narrow(measured: dict) -> str:
    rows = []
    for name in ("float16", "bfloat16"):
        errors = [worst_errors(measured["cases"][label], name) for label in CASES]
        rows.append([name, *(f"{max(part):.2f}" for part in zip(*errors, strict=True))])
    return table(["Share of the 16-bit bound", "Worst value of any op", "Worst slope"], rows)


def _setup(measured: dict) -> str:
    setup = measured["setup"]
    versions = " and ".join(f"{peer} {setup[peer]}" for peer in _PEERS)
    return (
        f"Measured on the CPU ({setup['processor']}) with {setup['samples']:,} samples, "
        f"beside {versions}."
    )


_PARTS = (_contract, _limits, _exhaustive, _summary, _comparison, _narrow, _setup)


def render() -> str:
    measured = results.load()
    parts = {part.__name__.strip("_"): part(measured) for part in _PARTS}
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{parts[match[1]]}\n<!-- end -->",
        PATH.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
