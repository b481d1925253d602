import numpy as np
import pytest
from matplotlib.figure import Figure

import eltwise as ew


def test_it_explains_the_call_that_the_shapes_describe(eltwise):
    np.save("k.npy", k := np.ones(7))
    text = "sin(a * x) * k + c"
    printed = eltwise(f"explain '{text}' k.npy c=2 --shape 5x7 --shape a=5x1 --dtype float16")
    arrays = np.ones((5, 1), np.float16), np.ones((5, 7), np.float16)
    assert printed.strip() == ew.parse(text).explain(*arrays, k, 2.0)


@pytest.mark.parametrize(("language", "sign"), [("llvm", "define "), ("asm", "kernel:")])
def test_it_prints_both_kernels(eltwise, language, sign):
    _, kernels = eltwise(f"explain relu --code {language}").split("Forward, kernel 1")
    assert all(sign in kernel for kernel in kernels.split("Backward, kernel 1"))


def test_the_plot_shows_the_value_and_the_slope(eltwise, monkeypatch, tmp_path):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))
    eltwise("explain 'k * sin(x) + c' k=3 --plot wave.PNG --range -1e0 2")
    (x, value), (_, slope) = (axes.lines[0].get_data() for axes in figures[0].axes)
    assert (x.min(), x.max()) == (-1, 2)
    np.testing.assert_allclose([value, slope], [3 * np.sin(x) + 1, 3 * np.cos(x)], atol=1e-12)
    assert (tmp_path / "wave.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gelu --shape 3,4", "not a shape"),
        ("gelu --shape 3x-4", "not a shape"),
        ("gelu --shape y=3", "without a value are x"),
        ("gelu --plot p.txt", "--plot writes"),
        ("gelu --plot p.png --range 1 nan", "--range needs"),
        ("gelu x=1 --plot p.png", "Leave one out"),
        ("swiglu --plot p.png", "a result for each value of x"),
    ],
)
def test_a_mistake_is_named(refused, line, cause):
    assert cause in refused(f"explain {line}")


def test_a_misspelt_built_in_is_not_taken_for_an_input(refused):
    for command in ("explain", "bench"):
        assert "Did you mean sigmoid?" in refused(f"{command} sigmod")
