"""Formulas written for PyTorch, and ops inside PyTorch's tracers."""

import functools
import math

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import eltwise as ew
from tests.helpers import run_python
from tests.pytorch.helpers import FORMULAS, gated, leaf, plain_snake, snake, with_gradients

SCALE = 2.0
KINKS = [-6, -3, -1, -0.5, -0.3, 0, 0.5, 0.7, 1, 3, 6]


def in_place(x, y):
    total = x * y
    alias = total
    total.add_(y, alpha=2)
    F.relu(total, inplace=True)
    return alias + 1


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: F.relu(x) + F.relu6(y) + F.leaky_relu(x, 0.2) + F.hardtanh(y, -3, 0.5),
        lambda x, y: F.hardswish(x) + F.hardshrink(y) + F.softshrink(x, 1) + F.threshold(y, 1, 5),
        lambda x, y: F.elu(x, 0.3) + F.selu(y) + F.celu(x, 2) + F.logsigmoid(y) + F.softsign(x),
        lambda x, y: (
            F.gelu(x, approximate="tanh") + F.gelu(y) + F.silu(x) + F.mish(y) + F.tanhshrink(x)
        ),
        lambda x, y: F.softplus(x, 2) + F.softplus(y, threshold=2),
        lambda x, y: torch.max(x, y) + 2 * torch.minimum(x, y) + x.abs() + 4 * torch.fmax(x, y),
        lambda x, y: (
            x.clamp(-1, 1) + torch.clamp(y, min=None, max=3) + x.clamp_min(0) + x.clamp(2, 1)
        ),
        lambda x, y: x.clamp(y, 2 * y.detach()),
        lambda x, y: torch.where(x > y, x, 2.0) + x.where(y.ge(0), y) + x.masked_fill(y < 0, 3),
        lambda x, y: torch.addcmul(x, x, y, value=2) + torch.lerp(x, y, 0.3) + torch.rsub(x, 1),
        lambda x, y: x.pow(3.0) + (y.square() + 1).rsqrt() + (y + 9).reciprocal() + 2**x - x.sign(),
        lambda x, y: torch.special.expit(x) * torch.erf(input=y) + torch.ones_like(x).div(4),
        lambda x, y: torch.tensor(2 / math.pi, dtype=torch.float64).sqrt() * x + y * torch.pi,
        lambda x, y: (
            (x.float() * 2).type_as(y) + y * (y > 0).to(x.dtype) + F.dropout(x, training=False)
        ),
        lambda x, y: x * y if x.dtype == torch.float64 else x,
        lambda x, y: F.glu(x + y, 0) + F.prelu(x, y).chunk(2)[0],
        lambda x, y: F.binary_cross_entropy_with_logits(x, (x * y).sigmoid(), reduction="none"),
        in_place,
    ],
)
def test_pytorch_code_traces_unchanged_with_its_slopes_at_kinks(formula):
    y = torch.tensor(KINKS, dtype=torch.float64, requires_grad=True)
    x = y.detach()[:, None].repeat(2, len(KINKS)).requires_grad_()
    assert_close(with_gradients(ew.fuse(formula), x, y), with_gradients(formula, x, y))


def test_pytorch_code_runs_on_numpy_arrays_too():
    assert snake(np.array([1.0]), 2.0) == pytest.approx(1 + math.sin(2) ** 2 / 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: torch.softmax(x, 0), "softmax, which has no element-wise kernel"),
        (lambda x: x.max(0), "along an axis"),
        (lambda x: F.dropout(x), "Draw the mask outside"),
        (lambda x: x * torch.ones(3), "array that is not one of its arguments"),
        (
            lambda x: torch.ones((), requires_grad=True) * x,
            "array that is not one of its arguments",
        ),
        (lambda x: x.to("cpu"), "Only its type"),
    ],
)
def test_untraceable_pytorch_code(formula, message):
    with pytest.raises(ew.TraceError, match=rf"(?s)test_tracing.py.*{message}"):
        ew.fuse(formula)(torch.ones(3))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("op", "shapes"), FORMULAS.values(), ids=FORMULAS)
def test_compile_has_no_graph_break(op, shapes, dynamic):
    compiled = torch.compile(
        lambda a, b: op(a * 2, b), fullgraph=True, backend="aot_eager", dynamic=dynamic
    )
    inputs = [leaf(*shape) for shape in shapes]
    assert_close(
        with_gradients(compiled, *inputs), with_gradients(lambda a, b: op(a * 2, b), *inputs)
    )


def test_compile_with_settings_numbers_out_and_backward():
    def function(x, slope):
        y = ew.combine(ew.gelu(x, approximate="tanh"), x, coeffs=(slope, 2), dtype=x.dtype)
        return ew.leaky_relu(y, slope, out=y), *ew.swiglu.backward(x, dim=0, grad=1.0)

    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), torch.randn(4, 3)
    for slope in (0.1, 0.2, 0.3):
        assert_close(compiled(x, slope), function(x, slope))


def test_transforms_inside_compile():
    def function(f, x, alpha):
        return torch.func.vmap(torch.func.grad(f), (0, None))(x, alpha), torch.func.jvp(
            f, (x, alpha), (x, alpha)
        )

    x, alpha = torch.randn(5), torch.tensor(1.5)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(compiled(lambda *args: snake(*args), x, alpha), function(plain_snake, x, alpha))


def test_compiled_code_follows_a_changed_global(monkeypatch):
    op = ew.fuse(lambda x: x * SCALE)
    compiled = torch.compile(lambda x: op(x) + 1, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(1)) == 3
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert compiled(torch.ones(1)) == 4


def test_inductor_in_a_process_that_has_not_called_eltwise():
    output = run_python("""
        import torch
        compiled = torch.compile(lambda x: ew.gelu(x + 1) * 2, fullgraph=True)
        x = torch.tensor([-11.0, 1.0], requires_grad=True)
        y = compiled(x)
        print(f"{y[0]:.4e} {torch.autograd.grad(y.sum(), x)[0][1]:.4f}")
    """)
    assert output == "-1.5240e-22 2.1705"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.snake, self.xielu = torch.nn.Linear(4, 8), ew.nn.Snake(4), ew.nn.XIELU()

    def forward(self, x):
        y = self.xielu(self.snake(gated(self.linear(x), self.linear.bias)))
        return ew.gelu(y) + ew.softplus(y) + ew.clamp(y, 0, 0.2) + ew.mish(y) * ew.hardswish(y)


@pytest.mark.parametrize("strict", [False, True])
def test_export_needs_no_eltwise_to_run(strict):
    model, x = Model(), torch.randn(5, 4)
    program = torch.export.export(
        model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}], strict=strict
    )
    assert "eltwise" not in program.graph_module.code
    x = torch.randn(9, 4)
    assert_close(program.module()(x), model(x))


def test_onnx_export(tmp_path):
    model, x = Model().eval(), torch.randn(5, 4)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"], verbose=False)
    (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), model(x))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def rounded_without_grad(x):
    with torch.no_grad():
        step = torch.round(x) - x
    return x + step


def written_through_a_piece(x):
    y = x * 1
    y.chunk(2)[0].mul_(10)
    return y


def written_through_detach(x):
    y = x * 2
    y.detach().clamp_(-1, 1)
    return y


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (rounded_without_grad, "no_grad"),
        (lambda x: Reversed.apply(x) * 2, "Reversed.apply, whose backward"),
        (written_through_a_piece, "changed in place"),
        (written_through_detach, "changed in place"),
    ],
)
def test_what_would_be_traced_wrongly_is_refused_every_time(formula, message):
    op = ew.fuse(formula)
    for mode in (torch.no_grad, torch.enable_grad):
        with mode(), pytest.raises(ew.TraceError, match=message):
            op(torch.ones(4))


def test_updates_in_place_that_nothing_else_sees_are_traced():
    def formula(x):
        y = x * 2
        y.float().add_(1)
        gate, up = y.chunk(2)
        return F.silu(gate, inplace=True) * up

    x = torch.randn(6)
    assert_close(ew.fuse(formula)(x), formula(x))


def test_the_settings_of_a_layer_or_a_wrapping_helper_are_followed(monkeypatch):
    @functools.wraps(F.silu)
    def helper(x):
        return x * SCALE

    layer, x = torch.nn.LeakyReLU(2.0), -torch.ones(1)
    ops = ew.fuse(layer.forward), ew.fuse(lambda x: helper(x))
    assert [op(x) for op in ops] == [-2, -2]
    layer.negative_slope = 3.0
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert [op(x) for op in ops] == [-3, -3]


@pytest.mark.parametrize("dynamic", [None, True])
def test_compiled_static_numbers_select_variants_and_others_do_not(dynamic):
    op, x = ew.fuse(lambda x, n, k: x**n * k, static="n"), torch.rand(3)
    compiled = torch.compile(
        lambda *args: op(*args), fullgraph=True, backend="aot_eager", dynamic=dynamic
    )
    for n, k in [(2, 0.5), *((3, 0.1 * step) for step in range(12))]:
        assert_close(compiled(x, n, k), x**n * k)


def test_compile_with_a_size_that_depends_on_data_and_a_captured_constant():
    scale = torch.tensor(2.0)
    op, x, bias = ew.fuse(lambda x, b: ew.silu(x * scale + b)), leaf(9, 4), leaf(4)

    def function(x, bias):
        return op(x[x[:, 0] > 1], bias)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, x, bias), with_gradients(function, x, bias))


@pytest.mark.filterwarnings("ignore")
def test_older_tracers_record_the_op_and_not_its_sizes_or_result():
    def function(x):
        return ew.glu(x) + ew.glu(x, interleaved=True)

    example, x = torch.randn(4, 6), torch.randn(4, 10)
    assert_close(torch.jit.trace(function, example)(x), function(x))
    function(example)
    traced = make_fx(function, pre_dispatch=True)(example)
    assert_close(traced(-example), function(-example))


@pytest.mark.parametrize(
    "text",
    ["softplus(x)", "logsigmoid(x)", "logaddexp(x, 0)", "binary_cross_entropy_with_logits(x, 0.2)"],
)
def test_a_smooth_op_has_no_false_kink_once_exported(text):
    module, x = ew.nn.Fused(ew.parse(text)), torch.zeros(2, requires_grad=True)
    exported = torch.export.export(module, (x,)).module()
    assert_close(with_gradients(exported, x), with_gradients(module, x))
