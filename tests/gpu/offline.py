"""Plans a call for a GPU that is not there."""

from types import SimpleNamespace

from eltwise.backends.gpu.device import Target
from eltwise.calls.backward import place_gradients
from eltwise.calls.forward import plan_forward
from eltwise.calls.gpu_program import gpu_launches
from eltwise.calls.gradients import gradients_of
from eltwise.calls.host_terms import HostTerms


def launches(op, /, *args, capability=90, **kwargs):
    """Those of forward, and those of backward, for arrays laid out as these NumPy ones are."""
    target = Target("cuda", capability=capability)
    device = SimpleNamespace(name="cuda:0", target=target, units=132, parameter_bytes=4096)
    calls = [
        plan_forward(op.formula, op._example(args, kwargs)),
        place_gradients(gradients_of(op.formula, op._example(args, kwargs))),
    ]
    place = SimpleNamespace(backend=device)
    return [gpu_launches(call, place, HostTerms(call).loops) for call in calls]
