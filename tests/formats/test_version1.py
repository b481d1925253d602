"""What files of version 1 rely on. A failure here means that users' files would change or break."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eltwise as ew
from eltwise.formats import load
from eltwise.graph.primitives import PRIMITIVES
from eltwise.graph.serial import Recipe, follow
from eltwise.graph.symbol import Symbol
from eltwise.op import CATALOGUE
from tests.formats import version1
from tests.helpers import ROOT, normal

_PAGE = (ROOT / "docs/archive.md").read_text(encoding="utf-8").split("### Operations")[1]
_ROWS = [line.split("|") for line in _PAGE.splitlines() if line.startswith("| `")]
OPERATIONS = {name: row[2].strip() for row in _ROWS for name in row[1].split("`")[1::2]}
# The others need a detail or a shape. The file holds some of them, and saving tests hold the rest.
WITH_DETAILS = {"constant", "integer_power", "cast", "convert", "part"}
STRUCTURAL = {"as_number", "with_slopes", "shaped_like", "per_channel"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_version_1_file_still_loads(rng, dtype):
    net, x = load(version1.PATH), normal(rng, 20, 6, dtype=dtype)
    value, slope = version1.value_and_slope(x)
    assert_allclose(net(x), value, rtol=0, atol=8 * np.finfo(dtype).eps)
    dx, _ = net.fused.backward(x, *net.parameters.values(), grad=1)
    assert_allclose(dx, slope, rtol=0, atol=64 * np.finfo(dtype).eps)
    assert net.metadata == {"note": {"größe": [1, 2.5, None, True, -np.inf]}}
    assert net["floor"].settings == {"min": -1, "max": np.inf}
    assert list(net.parameters) == ["inner.wave.alpha"]


def test_built_ins_keep_their_names_arguments_and_defaults():
    """A file names a built-in and leaves out its defaults."""
    lines = version1.PATH.with_name("version1_built_ins.txt").read_text(encoding="utf-8")
    promised = dict(re.findall(r"^(\w+)\((.*)\)$", lines, re.MULTILINE))
    assert len(promised) > 100
    for name, arguments in promised.items():
        more = r"(, (\*|\w+=.*))*"
        assert re.fullmatch(
            rf"{name}\({re.escape(arguments)}{more}\)", str(CATALOGUE[name].formula)
        )


def test_whatever_can_be_written_is_documented():
    assert PRIMITIVES.keys() <= OPERATIONS.keys()


def _meanings(torch):
    """Those that PyTorch does not have under the same name."""
    softplus = torch.nn.functional.softplus
    return {
        "fma": lambda a, b, c: a * b + c,
        "rint": torch.round,
        "sigmoid_complement": lambda x: torch.sigmoid(-x),
        "normal_cdf": torch.special.ndtr,
        "mish": lambda x: x * softplus(x).tanh(),
        "mish_slope": lambda x: softplus(x).tanh() + x * x.sigmoid() / softplus(x).cosh() ** 2,
        "tanhshrink": lambda x: x - x.tanh(),
        "gaussian": lambda x: torch.exp(-x * x),
        "bell": lambda x: torch.exp(-x * x / 2),
        "sech_squared": lambda x: x.cosh() ** -2,
        "expm1_minus_x": lambda x: x.expm1() - x,
        "softplus_excess": lambda x: softplus(-x.abs()),
        "gate": lambda a, b: a * b.sigmoid(),
        "detach": lambda x: x.detach() + 0 * x,
        "where": lambda c, a, b: torch.where(c != 0, a, b),
        **{name: getattr(torch, f"logical_{name}") for name in ("and", "or", "xor", "not")},
    }


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - WITH_DETAILS - STRUCTURAL))
def test_an_operation_keeps_its_values_and_slopes(name):
    torch = pytest.importorskip("torch")
    count = int(OPERATIONS[name])
    arrays = np.array([[-1.5, -0.3, 0.7, 2.5], [0.4, -0.3, -2.0, 1.5], [1, 2, 3, 4]])[:count]
    arrays = arrays > 0 if name in ("and", "or", "xor", "not") else arrays
    recipe = Recipe(((name, tuple(range(count)), None),), (count,))
    op = ew.fuse(lambda *xs: Symbol(*follow(recipe, [x.node for x in xs])))
    tensors = [torch.tensor(item, requires_grad=item.dtype != bool) for item in arrays]
    expected = (_meanings(torch).get(name) or getattr(torch, name))(*tensors)
    assert_allclose(op(*arrays), expected.detach(), rtol=1e-12)
    if expected.requires_grad:
        slopes = torch.autograd.grad(expected.sum(), tensors, materialize_grads=True)
        defined = expected.isfinite().numpy()
        for found, slope in zip(op.backward(*arrays, grad=1.0), slopes, strict=True):
            assert_allclose(found[defined], slope.numpy()[defined], rtol=1e-12)
