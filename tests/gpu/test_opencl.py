"""What is particular to OpenCL: queues, events, buffers, contexts and lesser devices."""

import numpy as np
import pytest

import eltwise as ew
from eltwise.backends.gpu import launch
from eltwise.backends.gpu.device import Target
from eltwise.errors import DeviceError
from tests.conformance.backends import backend_named, opencl_as
from tests.conformance.test_layouts import check_affine, integers
from tests.helpers import assert_same_bits, normal, run_python, snake

cl = pytest.importorskip("pyopencl")
to_device = pytest.importorskip("pyopencl.array").to_device


@pytest.fixture
def queue():
    return backend_named("opencl").put(np.zeros(1)).queue


def test_a_call_waits_for_its_operands_events_and_adds_its_own(queue):
    x, other = to_device(queue, np.zeros(64, np.float32)), cl.CommandQueue(queue.context)
    ew.negative(x).finish()
    gate = cl.UserEvent(queue.context)
    x.add_event(cl.enqueue_fill_buffer(other, x.data, np.float32(3), 0, 256, wait_for=[gate]))
    y = ew.negative(x)
    is_waiting = y.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert is_waiting
    assert x.events[-1] == y.events[-1]
    assert (y.get() == -3).all()


def test_results_use_the_operands_queue_and_allocator(queue):
    from pyopencl.tools import ImmediateAllocator, MemoryPool

    pool, own = MemoryPool(ImmediateAllocator(queue)), cl.CommandQueue(queue.context)
    x = to_device(own, np.ones(64, np.float32), pool)
    y = ew.add(x.with_queue(None), x)
    assert (y.queue, pool.active_blocks) == (own, 2)
    assert (y.get() == 2).all()
    with pytest.raises(ew.ArgumentError, match="with_queue"):
        ew.negative(x.with_queue(None))


def test_a_sub_buffer_is_known_to_overlap_its_parent(queue):
    values = np.arange(4096, dtype=np.float32)
    x = to_device(queue, values)
    later = type(x)(queue, (3072,), np.float32, data=x.data.get_sub_region(4096, 3072 * 4))
    assert_same_bits(ew.negative(x[:3072], out=later).get(), -values[:3072])


def test_shared_virtual_memory(queue):
    from pyopencl.tools import SVMAllocator

    values = np.arange(100, dtype=np.float32)
    x = to_device(queue, values, SVMAllocator(queue.context, queue=queue))
    ew.negative(x[:-1], out=x[1:])
    assert_same_bits(x.get()[1:], -values[:-1])


def test_mixing_devices_or_contexts_names_both(queue):
    import torch

    values = np.ones(4, np.float32)
    x = to_device(queue, values)
    for on_cpu in (values, torch.ones(4)):
        with pytest.raises(ew.ArgumentError, match="`x` is on opencl:0 and `other` is on cpu"):
            ew.add(x, on_cpu)
    elsewhere = to_device(cl.CommandQueue(cl.Context([queue.device])), values)
    with pytest.raises(ew.ArgumentError, match="`x` and `other` belong to different contexts"):
        ew.add(x, elsewhere)


def test_memory_that_no_kernel_can_use_is_refused(queue):
    x = to_device(queue, np.ones(8, np.float32))
    with pytest.raises(ew.ArgumentError, match="whole element"):
        ew.negative(type(x)(queue, (4,), np.float32, data=x.data, offset=2))
    with pytest.raises(ew.ArgumentError, match="byte-swapped"):
        ew.negative(to_device(queue, np.ones(8, ">f4")))
    frozen = type(x)(
        queue, (8,), np.float32, data=cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 32)
    )
    ew.negative(x, out=x)
    with pytest.raises(ew.ArgumentError, match="read-only"):
        ew.negative(x, out=frozen)


def test_a_device_without_float64(queue, rng):
    lesser = opencl_as(Target("opencl", threads=32, has_float64=False))
    x = normal(rng, 1000)
    found = lesser.run(ew.fuse(lambda x, beta: snake(x, 1 / (1 - beta))), x, 0.5)
    np.testing.assert_allclose(found, x + np.sin(2.0 * x.astype(float)) ** 2 / 2, 1e-5, 1e-7)
    with pytest.raises(DeviceError, match="has no float64"):
        lesser.run(ew.relu, x.astype(float))


def test_64_bit_indices(queue, rng, monkeypatch):
    monkeypatch.setattr(launch.Launch, "_reach", lambda self: 1 << 31)
    x = integers(rng, 300, 5, 8, 8)[::-1]
    check_affine(opencl_as(Target("opencl", 64)), x, integers(rng, 5, 1, 1), integers(rng), x)


def test_devices_are_listed_and_a_missing_one_says_what_to_install(queue, tmp_path):
    assert "opencl:0" in ew.devices()
    code = """
        import sys
        from eltwise.arrays.places import place_named
        sys.modules["cuda.bindings"] = None
        for name in ("opencl", "cuda", "tpu"):
            try: place_named(name)
            except ew.EltwiseError as error: print(error)
    """
    opencl, cuda, other = run_python(code, OCL_ICD_VENDORS=str(tmp_path)).splitlines()
    assert "pocl-opencl-icd" in opencl
    assert "pip install cuda-bindings nvidia-cuda-nvrtc" in cuda
    assert "Choose among ['cpu']" in other
