"""`eltwise bench`. Nothing here depends on a time, or runs Inductor."""

import re

import jax
import numpy as np
import pytest
import torch

import eltwise as ew
from benchmarks.usage import USAGE
from eltwise.cli import translation
from eltwise.cli.checking import as_arrays, difference
from eltwise.cli.subject import formula_subject
from eltwise.cli.translation import translate
from tests.cli.test_process import finish, start

CONVERSIONS = {"torch": torch.tensor, "jax": jax.numpy.asarray, "numpy": np.asarray}


@pytest.mark.parametrize("library", CONVERSIONS)
def test_a_translated_built_in_means_what_ours_does(library, rng):
    faults, translated = {}, 0
    for name, usage in USAGE.items():
        settings = [f"{key}={value!r}" for key, value in usage.settings.items()]
        text = f"{name}({', '.join([*'abc'[: len(usage.domains)], *settings])})"
        arrays = [domain(rng, (64,)) for domain in usage.domains]
        arrays = [array if array.dtype == bool else array.astype(np.float32) for array in arrays]
        try:
            op, function = ew.parse(text), translate(text, library)
        except ew.ParseError:  # the library lacks it
            continue
        translated += 1
        results = function(*map(CONVERSIONS[library], arrays))
        if fault := difference(results, as_arrays(op(*arrays))):
            faults[name] = fault
    assert faults == {}
    assert translated > 85


@pytest.mark.parametrize("library", CONVERSIONS)
def test_numbers_powers_and_several_results_are_translated(library):
    x = np.linspace(-2, 2, 9, dtype=np.float32)
    function = translate("maximum(x, 0) * sqrt(2 / pi), -x ** 3 + 2 ** x", library)
    expected = [np.maximum(x, 0) * np.sqrt(2 / np.pi), -(x**3) + 2**x]
    np.testing.assert_allclose(as_arrays(function(CONVERSIONS[library](x))), expected, atol=1e-6)


@pytest.mark.parametrize("text", ["glu(x)", "swiglu(x)"])
def test_packed_gated_units_are_translated(text, rng):
    x = rng.standard_normal((3, 8))
    np.testing.assert_allclose(translate(text, "torch")(torch.tensor(x)), ew.parse(text)(x))


def test_a_setting_is_never_ignored():
    with pytest.raises(ew.ParseError, match="no leaky_relu with these settings"):
        translate("leaky_relu(x, negative_slope=0.5)", "numpy")(np.ones(3))


def test_a_bare_name_stands_for_the_built_in():
    assert formula_subject("snake").title == "snake(x, alpha)"


def test_every_peer_is_checked_and_timed():
    """In a process of its own, since it changes the peers' settings."""
    options = ["--shape", "9x33", "--shape", "w=33", "--peers", "numpy", "eager", "jax"]
    status, out, _ = finish(start("bench", "log(x) * w + k, gelu(x)", "k=2", *options))
    assert status == 0
    timed = {line.split("  ")[0]: len(re.findall(r"\dx", line)) for line in out.splitlines()}
    expected = {"eltwise": 2, "eltwise on tensors": 2, "NumPy": 1, "PyTorch eager": 2, "jax.jit": 2}
    assert expected.items() <= timed.items()
    assert "between 0.1 and 0.9" in out
    assert not re.search("differs|gives|left out|NaN", out)


def test_a_peer_that_fails_or_disagrees_is_reported(eltwise, monkeypatch):
    assert "NumPy is left out: it has no xielu" in eltwise("bench xielu --shape 99 --peers numpy")
    monkeypatch.setitem(translation._DEFINITIONS, "relu", "abs(x)")
    assert "NumPy differs" in eltwise("bench relu --shape 99 --peers numpy")


@pytest.mark.parametrize(("line", "cause"), [("m.onnx", "takes a formula"), ("x x=1", "no array")])
def test_a_mistake_is_named(refused, line, cause):
    assert cause in refused(f"bench {line}")
