"""What the compilers make of CUDA tensors, on fake ones, which need no GPU."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

import eltwise as ew
from eltwise.arrays.tensor import has_kernels
from eltwise.backends.gpu import cuda
from eltwise.hosts.pytorch.backend import FusionReport, compile_graph


@pytest.fixture(autouse=True)
def _pretended_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "device", lambda index: None)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    has_kernels.cache_clear()
    yield
    has_kernels.cache_clear()


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.arguments[function.overloadpacket] = args
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ["symbolic", "tensor"])
def test_a_scalar_reaches_the_gpu_without_a_copy(kind):
    with FakeTensorMode(shape_env=(symbols := ShapeEnv())), Calls() as calls:
        scalar = symbols.create_unbacked_symfloat() if kind == "symbolic" else torch.ones(())
        y = ew.multiply(scalar, torch.empty(8, dtype=torch.float16, device="cuda:0"))
    _, tensors, _ = calls.arguments[torch.ops.eltwise.fused]
    assert [str(item.device) for item in (*tensors, y)] == ["cuda:0"] * 3
    assert y.dtype is torch.float16
    assert torch.ops.aten._to_copy not in calls.arguments


def test_a_region_runs_through_what_autocast_widens():
    def gelu(x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * torch.pow(x, 3.0))))

    class Examples(torch.fx.Interpreter):
        def run_node(self, node):
            return node.meta.setdefault("example_value", super().run_node(node))

    module = torch.fx.symbolic_trace(gelu)
    with torch.autocast("cuda"), FusionReport() as report:
        with FakeTensorMode():
            eager = Examples(module).run(torch.empty(4096, dtype=torch.float16, device="cuda:0"))
        fused = compile_graph(module, [])
    assert [len(item.operations) for item in report.fused] == [8]
    x = torch.linspace(-50, 50, 4096, dtype=torch.float16)  # whose cubes overflow
    assert eager.dtype is torch.float32
    torch.testing.assert_close(fused(x), gelu(x.float()))
