"""What is particular to CUDA: streams, graphs, threads, autograd and the compile backend."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import eltwise as ew
from eltwise.backends.gpu import cuda
from eltwise.graph.dtypes import FLOAT32
from eltwise.hosts.pytorch.backend import FusionReport, compile_graph
from eltwise.plan.layout import dense
from tests.conformance.backends import LISTED, each_backend
from tests.helpers import ROOT, snake

tensors = each_backend("torch-cuda", "simulated-torch")
real_tensors = each_backend("torch-cuda")
real_cupy = each_backend("cupy")
simulated_tensors = each_backend("simulated-torch")
simulated_cupy = each_backend("simulated-cupy")
simulated = each_backend("simulated-cupy", "simulated-torch")


def operands(backend, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(40, 8, 96, generator=generator), torch.rand(8, 1, generator=generator) + 1
    return [item.to(backend.place.device, dtype).requires_grad_() for item in values]


def first_and_second_gradients(function, x, alpha):
    first = torch.autograd.grad(function(x, alpha).sum(), (x, alpha))
    (slope,) = torch.autograd.grad(function(x, alpha).sum(), x, create_graph=True)
    return function(x, alpha), *first, *torch.autograd.grad(slope.sum(), (x, alpha))


def eager_snake(x, alpha):
    return x + torch.sin(alpha * x) ** 2 / alpha


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_autograd_to_second_order(tensors, dtype):
    given = operands(tensors, dtype)
    wide = [item.detach().cpu().double().requires_grad_() for item in given]
    expected = first_and_second_gradients(eager_snake, *wide)
    for found, exact in zip(first_and_second_gradients(snake, *given), expected, strict=True):
        assert (found.dtype, found.device) == (dtype, given[0].device)
        error = 8 * torch.finfo(dtype).eps * exact.abs().max().item()
        torch.testing.assert_close(found.cpu().double(), exact, rtol=0, atol=error)


def test_writing_a_saved_tensor_is_noticed(tensors):
    x = operands(tensors)[0] * 1
    y = ew.sin(x)
    with torch.no_grad():
        ew.negative(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_transforms_and_compilers(tensors):
    x, alpha = operands(tensors)
    expected = eager_snake(x, alpha)
    torch.testing.assert_close(torch.func.vmap(snake, (0, None))(x, alpha), expected)
    compiled = torch.compile(lambda x, alpha: snake(x, alpha), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x, alpha), expected)
    with FusionReport() as report:
        fused = torch.compile(eager_snake, backend=compile_graph)(x, alpha)
    assert len(report.fused) == 1
    torch.testing.assert_close(fused, expected)


def test_the_compile_backend_follows_cuda_autocast(real_tensors):
    x, alpha = operands(real_tensors, torch.float16)
    with torch.autocast("cuda"), FusionReport() as report:
        fused = torch.compile(eager_snake, backend=compile_graph)(x, alpha)
    assert len(report.fused) == 1
    torch.testing.assert_close(fused, eager_snake(x.float(), alpha.float()))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_runs_an_op_as_its_number_changes(real_tensors, mode):
    x, _ = operands(real_tensors)
    torch.compiler.reset()
    compiled = torch.compile(lambda x, alpha: snake(x * 2, alpha) + 1, mode=mode, fullgraph=True)
    for alpha in (1.0, 1.0, 1.0, 1.5, 2.0, 2.0, 2.5):
        torch.compiler.cudagraph_mark_step_begin()
        found, expected = compiled(x, alpha), eager_snake(x * 2, alpha) + 1
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))


def test_mixing_devices_names_both(real_tensors):
    x, alpha = operands(real_tensors)
    for other in (alpha.cpu(), np.ones(1, np.float32)):
        with pytest.raises(ew.ArgumentError, match="`x` is on cuda:0 and `alpha` is on cpu"):
            snake(x, other)
    torch.testing.assert_close(snake(x, torch.tensor(2.0)), eager_snake(x, 2.0))


def test_a_graph_captured_on_a_side_stream_replays_on_new_input(real_tensors):
    x, alpha = (item.detach() for item in operands(real_tensors))
    graph, scale = torch.cuda.CUDAGraph(), torch.tensor(2.0)
    with torch.cuda.graph(graph):  # which fails on any synchronisation, or on the default stream
        results = snake(x, alpha), *snake.backward(x, alpha, grad=x), ew.clamp(x, 0, 1)
        results += (ew.multiply(x, scale),)
    scale.zero_()
    x.normal_()
    graph.replay()
    expected = snake(x, alpha), *snake.backward(x, alpha, grad=x), x.clamp(0, 1), x * 2
    assert all(map(torch.equal, results, expected))


def test_layers_and_networks(real_tensors):
    x, alpha = (item.detach() for item in operands(real_tensors))
    layer = ew.Layer("wave", snake, parameters={"alpha": alpha.cpu().numpy()})
    network = ew.Network("block", inputs=("x",), device="cuda:0")
    network.add(layer, "x")
    held = [network(x * n) for n in range(4)]
    torch.testing.assert_close(held, [eager_snake(x * n, alpha) for n in range(4)])


def test_cupy_captures_on_its_current_stream(real_cupy):
    import cupy

    x, y = real_cupy.put(np.ones(1000, np.float32), np.zeros(1000, np.float32))
    real_cupy.place.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ew.multiply(x, 3.0, out=y)
        graph = stream.end_capture()
        x.fill(2)
        graph.launch()
        assert (y.get() == 6).all()


def test_each_call_takes_the_current_stream_and_leaves_the_context_alone(simulated):
    from tests.gpu.simulator import cupy, driver

    x = simulated.put(np.ones(8, np.float32))

    def call(stream, contexts):
        driver.context_stack()[:] = contexts
        with cupy.Stream(stream):
            assert (simulated.get(ew.negative(x)) == -1).all()
        assert (driver.streams[-1], driver.context_stack()) == (stream, contexts)

    with ThreadPoolExecutor(1) as thread:
        list(thread.map(call, (0, 1 << 40, 7), ([], [0x1000], [0x1001])))


def test_captured_launches_keep_their_own_arguments(simulated, monkeypatch):
    from tests.gpu.simulator import driver

    x = simulated.put(np.ones(8, np.float32))
    monkeypatch.setattr(driver, "captured", graph := [])
    new = ew.fuse(lambda x, factor: abs(x) * factor)  # compiled and loaded during the capture
    results = [new(x, factor) for factor in (2.0, 3.0)]
    assert driver.capture_mode() == 0
    assert not any(launch() for launch in graph)
    assert [simulated.get(item)[0] for item in results] == [2, 3]


def test_a_graph_never_writes_to_reserved_memory(simulated_tensors, monkeypatch):
    from tests.gpu.simulator import driver

    block, layout = simulated_tensors.place.block(32), dense((8,), FLOAT32)
    reserved = block(layout).data_ptr()
    monkeypatch.setattr(driver, "captured", [])
    assert block(layout).data_ptr() != reserved


def test_a_driver_older_than_nvrtc_says_what_to_install(simulated, monkeypatch):
    from tests.gpu.simulator import driver

    monkeypatch.setattr(driver, "version", 11_080)
    with pytest.raises(ew.EltwiseError, match="install the CUDA 11 builds"):
        cuda._driver.__wrapped__()


def test_cupys_scratch_outlives_the_capture(simulated_cupy, monkeypatch):
    from tests.gpu.simulator import driver

    x, scale = simulated_cupy.put(np.ones((1000, 64), np.float32), np.ones(1, np.float32))
    monkeypatch.setattr(driver, "captured", graph := [])
    (total,) = ew.multiply.backward(x, scale, grad=x, wrt="other")
    assert [launch() for launch in graph] == [0, 0]
    assert simulated_cupy.get(total) == 64_000


def test_two_gpus_and_a_fault(simulated):
    from tests.gpu.simulator import cupy

    assert ew.devices()[:3] == ["cpu", "cuda:0", "cuda:1"]
    first = cupy.array(np.ones(8, np.float32))
    with cupy.Device(1):
        second = cupy.array(np.ones(8, np.float32))
    assert ew.negative(second).data.device_id == 1
    with pytest.raises(ew.ArgumentError, match="`x` is on cuda:0 and `other` is on cuda:1"):
        ew.add(first, second)
    with pytest.raises(ew.EltwiseError, match="ILLEGAL_ADDRESS"):  # the simulator does check
        ew.negative(cupy.ndarray((9,), np.float32, first.data, (4,)))


@pytest.mark.skipif(any("simulated" in name for name in LISTED), reason="this is that run")
@pytest.mark.skipif(sys.platform != "linux", reason="the simulator stands in for libcuda.so")
@pytest.mark.parametrize(
    ("backend", "tests"),
    [
        ("simulated-cupy", ["tests/conformance", __file__]),
        ("simulated-old-cupy", ["tests/conformance/test_values.py"]),
        ("simulated-torch", ["tests/conformance/test_calling.py", __file__]),
    ],
)
def test_on_a_simulated_driver(backend, tests):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests],
        env=os.environ | {"ELTWISE_TEST_BACKENDS": backend},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
