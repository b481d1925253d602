"""Tries one node on fake tensors, to see what eager PyTorch would alias, write and save.

Dynamo's own examples cannot tell: they show each tensor as the whole graph leaves it, and come from
decompositions, in which an idle dropout copies what eager returns as it is.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from eltwise.arrays.tensor import geometry
from eltwise.hosts.pytorch.backend.calls import function_of
from eltwise.hosts.pytorch.backend.examples import (
    Spec,
    example,
    extent,
    hint,
    storage_id,
    tensors_in,
)
from eltwise.hosts.pytorch.backend.modes import Modes


class Effects(NamedTuple):
    """A tensor is named by its index among those of the inputs, followed by those of the result."""

    aliases: list[int]  # for each tensor of the result, the first with its storage: maybe itself
    written: set[int]
    saved: set[int]
    saved_temporaries: int  # in bytes
    returns_first: bool  # the very tensor that came first


class Probe:
    def __init__(self) -> None:
        self._mode = FakeTensorMode()
        self._known: dict[Hashable, Effects | None] = {}  # layers repeat

    def effects(self, node: Node, specs: Mapping[Node, list[Spec]], modes: Modes) -> Effects | None:
        """None if the call fails, as one does that needs the tensors' values."""
        inputs = node.all_input_nodes
        shown = map_arg(
            (node.args, node.kwargs),
            lambda item: (inputs.index(item), specs[item] or tree_map(hint, example(item))),  # type: ignore[arg-type,return-value]
        )
        key = (node.target, repr(shown), modes)
        if key not in self._known:
            try:
                with torch.inference_mode(False), self._mode:
                    self._known[key] = _observe(node, specs, modes)
            except Exception:  # noqa: BLE001 - whatever it was, the node is then left alone
                self._known[key] = None
        return self._known[key]


def _observe(node: Node, specs: Mapping[Node, list[Spec]], modes: Modes) -> Effects:
    given = {
        item: _stand_ins(example(item), specs[item], modes.device) for item in node.all_input_nodes
    }
    args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
    saved: list[torch.Tensor] = []
    with (
        modes.entered(),
        torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.detach()), lambda x: x),
        _Writes() as writes,  # type: ignore[no-untyped-call]
    ):
        result = function_of(node)(*args, **kwargs)

    inputs, results = tensors_in(list(given.values())), tensors_in(result)
    storages = [storage_id(tensor) for tensor in inputs + results]

    def indices(tensors: list[torch.Tensor]) -> set[int]:
        return {storages.index(found) for found in map(storage_id, tensors) if found in storages}

    sizes = {storage_id(tensor): tensor.untyped_storage().nbytes() for tensor in saved}
    return Effects(
        [storages.index(storage) for storage in storages[len(inputs) :]],
        indices(writes.tensors) & set(range(len(inputs))),
        indices(saved),
        sum(size for storage, size in sizes.items() if storage not in storages),
        bool(args) and result is args[0],
    )


def _stand_ins(value: Any, specs: list[Spec], device: torch.device) -> Any:
    tensors = (_stand_in(spec, device) for spec in specs)
    return tree_map(lambda item: next(tensors) if torch.is_tensor(item) else hint(item), value)


def _stand_in(spec: Spec, device: torch.device) -> torch.Tensor:
    shape, strides, dtype = geometry(spec.layout)
    length = extent(spec.layout) // dtype.itemsize
    leaf = torch.empty(length, dtype=dtype, device=device, requires_grad=spec.requires_grad)
    with torch.enable_grad():
        return leaf.clone().as_strided(shape, strides)  # a leaf could not be written


class _Writes(TorchDispatchMode):
    tensors: list[torch.Tensor]

    def __enter__(self) -> "_Writes":
        self.tensors = []
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        parameters = function._schema.arguments
        given = dict(zip((item.name for item in parameters), args, strict=False)) | (kwargs or {})
        for parameter in parameters:
            # Batch norm updates its running statistics without declaring it.
            is_statistic = parameter.name.startswith("running_") and given.get("training")
            if parameter.is_write or is_statistic:
                self.tensors += tensors_in(given.get(parameter.name))
        return function(*args, **kwargs or {})
