"""`eltwise run`, checked with the libraries that own each file format."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file

from eltwise.cli import main
from tests.helpers import assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("small_pieces")
LOADERS = {"npz": lambda name: dict(np.load(name)), "safetensors": load_file}


@pytest.fixture
def x(rng):
    """Also saved as x.npy, and with `alpha` in data.npz and data.safetensors."""
    x, alpha = normal(rng, 31, 5), np.arange(1, 6, dtype=np.float32)
    np.save("x.npy", x)
    np.savez("data.npz", x=x, alpha=alpha)
    save_file({"x": x, "alpha": alpha}, "data.safetensors", {"made by": "a test"})
    return x


@pytest.mark.parametrize("suffix", LOADERS)
def test_values_and_gradients_match_pytorch(eltwise, x, rng, suffix):
    np.save("g.npy", grad := normal(rng, *x.shape))
    printed = eltwise(
        f"run 'x + sin(alpha*x)**2 / alpha' data.{suffix} --upstream g.npy -o r.{suffix}"
    )

    a, alpha = (torch.tensor(v, requires_grad=True) for v in (x.astype(float), np.arange(1.0, 6)))
    y = a + torch.sin(alpha * a) ** 2 / alpha
    y.backward(torch.tensor(grad))
    expected = {"result": y.detach(), "grad_x": a.grad, "grad_alpha": alpha.grad}
    found = LOADERS[suffix](f"r.{suffix}")
    assert found.keys() == expected.keys()
    for name, array in found.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected[name], atol=1e-5)
    assert printed.splitlines()[-1] == "grad_alpha  float32 (5,)"


@pytest.mark.parametrize(
    "words",
    [
        "x=x.npy",
        "x.npy",
        "x=data.npz",
        "x=data.safetensors:x",
        "x=only.npz",
        "packed.npz",
        "'x=a=b:c/My Data.NPY'",
        "'a=b:c/x.npy'",
        "x=~/x.npy",
        "x=odd.safetensors:a/b:0",
    ],
)
def test_the_ways_to_name_an_array(eltwise, x, words, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez("only.npz", x)
    np.savez_compressed("packed.npz", other=x + 1, x=x)
    save_file({"a/b:0": x, "x": x + 1}, "odd.safetensors")
    Path("a=b:c").mkdir()
    for name in ("My Data.NPY", "x.npy"):
        Path("a=b:c", name).write_bytes(Path("x.npy").read_bytes())
    eltwise(f"run -x*k -o Y.NPY {words} k=-2e0")
    assert_same_bits(np.load("Y.NPY"), 2 * x)


@pytest.mark.parametrize("suffix", LOADERS)
@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float16),
        lambda x: (9 * x).astype(np.int32),
        lambda x: x[:0],
        lambda x: x[0, 0, ...],
    ],
)
def test_any_type_and_order_of_a_numpy_file(eltwise, x, change, suffix):
    np.save("x.npy", x := change(x))
    eltwise(f"run 'x > 0, x * 2.0' x.npy -o r.{suffix}")
    found = LOADERS[suffix](f"r.{suffix}")
    assert_same_bits(found["result_0"], np.asarray(x > 0))
    assert_same_bits(found["result_1"], np.asarray(x * 2.0))


def test_bfloat16_goes_through_safetensors_or_is_converted(eltwise, refused, x):
    tensor = torch.tensor(x).bfloat16()
    safetensors.torch.save_file({"x": tensor}, "b.safetensors")
    eltwise("run 'x * 3' b.safetensors -o r.safetensors")
    assert torch.equal(safetensors.torch.load_file("r.safetensors")["result"], tensor * 3)

    assert "--dtype float32" in refused("run 'x * 3' b.safetensors -o r.npz")
    eltwise("run 'x * 3' b.safetensors --dtype float32 --grad -o r.npz")
    assert_same_bits(np.load("r.npz")["result"], tensor.float().numpy() * 3)
    assert_same_bits(np.load("r.npz")["grad_x"], np.full_like(x, 3))


def test_numbers_are_printed_and_have_gradients(eltwise, x):
    assert (
        eltwise("run 'a * b' a=2 b=-0.25 --grad") == "result = -0.5\ngrad_a = -0.25\ngrad_b = 2.\n"
    )
    assert eltwise("run relu x=-3") == "result = 0.\n"
    eltwise("run 'x * k' x.npy k=3 --wrt k -o r.npz")
    assert np.load("r.npz").files == ["result", "grad_k"]
    assert np.load("r.npz")["grad_k"] == pytest.approx(x.sum(dtype=float), abs=1e-4)


@pytest.mark.parametrize("upstream", ["1", "ones.npy"])
def test_float64_gradients_have_all_their_digits(eltwise, x, upstream):
    np.save("ones.npy", np.ones_like(x))
    eltwise(
        f"run 'x > 0, x * x / 3' x.npy --dtype float64 --upstream 1 --upstream {upstream} -o r.npz"
    )
    np.testing.assert_allclose(np.load("r.npz")["grad_x"], x.astype(float) * 2 / 3, rtol=1e-15)


@pytest.mark.parametrize("option", ["-oy.npy", "-o=y.npy"])
def test_the_output_may_be_joined_to_its_option(eltwise, x, option):
    eltwise(f"run -o*x x.npy o=1 {option}")
    assert_same_bits(np.load("y.npy"), -x)


def test_an_input_may_be_called_like_a_built_in(eltwise):
    assert eltwise("run logits logits=2") == "result = 2.\n"


def test_safetensors_of_types_that_we_lack_are_passed_over_and_kept(eltwise, refused):
    values = torch.arange(6.0)
    kinds = (torch.complex64, torch.float8_e4m3fn, torch.bool, torch.int16, torch.float16)
    tensors = {f"t{n}": values.to(kind) for n, kind in enumerate(kinds)}
    tensors |= {"empty": values[:0].clone(), "x": values.to(torch.int8)}  # which is stored late
    safetensors.torch.save_file(tensors, "all.safetensors")
    assert "holds F8_E4M3" in refused("run t1+1 all.safetensors")
    eltwise("run x+t2+t4 all.safetensors -o all.safetensors")
    found = safetensors.torch.load_file("all.safetensors")
    assert found.pop("result").tolist() == [0, 3, 5, 7, 9, 11]
    assert {name: item.tolist() for name, item in found.items()} == {
        name: item.tolist() for name, item in tensors.items()
    }


def test_the_output_may_be_the_input(eltwise, x):
    os.symlink("x.npy", "link.npy")
    eltwise("run 'x + 1' x.npy -o link.npy")
    assert_same_bits(np.load("x.npy"), x + 1)


@pytest.mark.parametrize("suffix", LOADERS)
def test_an_archive_that_is_also_an_input_keeps_its_other_arrays(eltwise, x, suffix):
    name = f"data.{suffix}"
    for formula in ("'x > 0'", "'x * 2'"):
        eltwise(f"run {formula} {name} -o ./{name}")
    found = LOADERS[suffix](name)
    assert found.keys() == {"x", "alpha", "result"}
    assert_same_bits(found["x"], x)
    assert_same_bits(found["result"], x * 2)
    with safetensors.safe_open("data.safetensors", "np") as file:
        assert file.metadata() == {"made by": "a test"}


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled_not_even_what_is_carried_over(eltwise, refused, x):
    objects = np.array([LeavesATrace()])
    np.save("o.npy", objects)
    np.savez_compressed("o.npz", x=x, o=objects)
    assert "holds object" in refused("run o+1 o.npy")
    assert "o.npz:o: it holds object" in refused("run o+1 o.npz")
    eltwise("run x+1 o.npz -o o.npz")
    with zipfile.ZipFile("o.npz") as archive:
        assert archive.read("o.npy") == Path("o.npy").read_bytes()
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required: FORMULA|FILE"),
        ("x.npy", "formula or a model file comes first"),
        ("'x +' x.npy", "Cannot read the formula"),
        ("x^2 x.npy", "write **"),
        ("'__import__(x)' x.npy", "unknown function"),
        ("x + 1 x.npy", "needs quotes"),
        ("gelo x=1", "Did you mean gelu?"),
        ("GELU x.npy", "Did you mean gelu?"),
        ("model.onx x.npy", "suffix does not tell its format"),
        ("x+y x.npy", "No value is given for y"),
        ("x x.npy z=1", "no input called 'z'"),
        ("gelu -10", "with NAME=-10. The inputs still needed are x"),
        ("gelu x.npy approximate=tanh", "\"gelu(x, approximate='tanh')\""),
        ("clamp x.npy max=-1e3", '"clamp(x, max=-1e3)"'),
        ("clamp x.npy max=three.npy", '"clamp(x, max=max)"'),
        ("x x=1 x=2", "x is given twice"),
        ("x x=1,5", "neither a number nor"),
        ("x x=absent.npy", "absent.npy: No such file"),
        ("y y=data.npz", "its keys are x, alpha"),
        ("x x=data.npz:nope", "no array called 'nope'"),
        ("y x.npy", "holds x, and the inputs still needed are y"),
        ("x data.npz data.safetensors", "Both data.npz and data.safetensors hold x"),
        ("x+y x.npy y=three.npy", "do not broadcast"),
        ("x x.npy", "too large to print"),
        ("x x.npy -o r.txt", "The output must be"),
        ("x x.npy -o absent/r.npy", "absent/r.npy: No such file"),
        ("x x.npy --grad -o x.npy", "holds one array"),
        ("x x.npy --wrt y -o r.npz", "Choose among x"),
        ("x x=three.npy --grad -o r.npz", "Only float arrays"),
        ("x x.npy --upstream three.npy -o r.npz", "--upstream has shape (3,)"),
        ("x,x x.npy --upstream 1 -o r.npz", "once for each result"),
        ("'clamp(x, a, 0)' x.npy a=1 -o data.npz", "min"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(refused, x, line, cause):
    np.save("three.npy", np.arange(3))
    assert cause in refused(f"run {line}")


@pytest.mark.parametrize("name", ["x.npy", "data.npz", "packed.npz", "data.safetensors"])
def test_a_damaged_file_is_refused_in_our_words(refused, x, name, rng, capsys):
    np.savez_compressed("packed.npz", x=x)
    whole = Path(name).read_bytes()
    for length in (0, 5, 20, len(whole) // 2, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        assert name in refused(f"run x x={name} -o r.npy")
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[rng.integers(-150, 150)] ^= 1 << rng.integers(8)
        Path(name).write_bytes(damaged)
        status = main(["run", "x", f"x={name}", "-o", "r.npy"])
        assert "unexpected" not in capsys.readouterr().err
        if name.endswith(".npz") and status == 0:  # which has checksums
            assert_same_bits(np.load("r.npy"), x)


@pytest.mark.parametrize("shape", [[-1], [2**40, 2**40], [1] * 99, [0, 2**70], [1.0], [3]])
def test_a_header_with_an_impossible_shape_is_refused(refused, shape):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, 4]}}).encode()
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    assert "a.safetensors" in refused("run x a.safetensors")
