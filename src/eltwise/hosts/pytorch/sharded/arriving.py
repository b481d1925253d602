"""The tensors that a collective is still filling, as a row-parallel layer returns."""

from typing import Any

from torch.distributed._functional_collectives import AsyncCollectiveTensor

from eltwise.calls.dispatch import Args, Dispatcher, Kwargs, is_same_call
from eltwise.hosts.pytorch.route import TorchRoute


class ArrivingRoute(TorchRoute):
    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            arrived = dispatcher.each_leaf(_arrived, args, kwargs)
        if is_same_call(arrived, (args, kwargs)):
            return super().call(dispatcher, None, args, kwargs)
        return dispatcher.native(*arrived)


def _arrived(name: str, value: Any) -> Any:
    """A plain copy, since autograd would not see the memory inside being written once it is saved.

    That costs little beside the collective.
    """
    return value.clone() if isinstance(value, AsyncCollectiveTensor) and name != "out" else value
