"""Layers on arrays in the caller's own OpenCL context and queues."""

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal
from tests.layers.helpers import LARGE, scale

if "opencl:0" not in ew.devices():
    pytest.skip("needs an OpenCL device", allow_module_level=True)
cl = pytest.importorskip("pyopencl")
to_device = pytest.importorskip("pyopencl.array").to_device


@pytest.fixture(scope="module")
def queues():
    context = cl.Context([ew.Context("opencl:0").upload(np.ones(1)).queue.device])
    return cl.CommandQueue(context), cl.CommandQueue(context)


def test_results_stay_on_the_inputs_queue_and_synchronize_waits_for_it(queues, rng):
    host = normal(rng, *LARGE)
    layer = scale(None)
    expected = host * layer.parameters["other"]
    for queue in (*queues, *queues):
        x = to_device(queue, host)
        results = layer(x), *layer.backward(x, grad=x)
        layer.synchronize()
        for result in results:
            assert result.queue == queue
            states = {event.command_execution_status for event in result.events}
            assert states <= {cl.command_execution_status.COMPLETE}
            assert_same_bits(result.get(), expected)
    assert_same_bits(layer.copy()(x).get(), expected)


def test_parameters_in_another_context_are_refused_with_the_remedy(queues, rng):
    x = to_device(queues[0], normal(rng, 4))
    with pytest.raises(ew.ArgumentTypeError, match=r"device=ew.Context\(array\)"):
        scale("opencl:0", 4)(x)
    assert scale(ew.Context(x), 4)(x).context == x.context
