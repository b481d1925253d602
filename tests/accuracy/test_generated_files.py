"""What is committed is what the tools would write now."""

import pytest

from tools import fit
from tools.accuracy import results
from tools.accuracy.cases import CASES
from tools.accuracy.inputs import TYPES
from tools.manual import accuracy_page, figure, reference_page


@pytest.mark.parametrize("page", [reference_page, accuracy_page])
def test_page_is_current(page):
    assert page.PATH.read_text("utf-8") == page.render(), "run python -m tools.manual"


def test_the_figure_shows_every_activation():
    modules = {f"eltwise.ops.{name}" for name in ("smooth", "rectifiers", "learnable")}
    activations = {case.name for case in CASES.values() if case.op.__module__ in modules}
    assert activations <= {name for name, _ in figure.CURVES}
    assert figure.PATH.exists()


def test_published_results_cover_every_case_and_are_within_the_bounds():
    measured = results.load()["cases"]
    assert measured.keys() == CASES.keys()
    for label, case in CASES.items():
        for key in (*TYPES, *measured[label].keys() & {results.EXHAUSTIVE}):
            for entry, bound in zip(measured[label][key], case.bounds, strict=True):
                assert results.error_of(entry) <= (1 if "16" in key else bound.ulps), (label, key)


def test_the_fitter_reproduces_the_coefficients():
    assert fit.render() == fit.TARGET.read_text("utf-8")
