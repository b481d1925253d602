"""Grad mode and autocast, which a graph changes with nodes of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode
from torch.fx import Graph, Node


class Modes(NamedTuple):
    records: bool  # whether autograd does
    autocasts: bool
    autocast_type: torch.dtype
    device: torch.device  # whose autocast it is

    @classmethod
    def current(cls, device: torch.device) -> "Modes":
        autocast = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
        return cls(torch.is_grad_enabled(), *autocast, device)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with (
            torch.set_grad_enabled(self.records),
            torch.autocast(
                self.device.type, self.autocast_type, self.autocasts, cache_enabled=False
            ),
        ):
            yield


def modes_by_node(graph: Graph, modes: Modes) -> dict[Node, Modes]:
    """What holds as each node starts, given what holds as the graph does."""
    found: dict[Node, Modes] = {}
    for node in graph.nodes:
        found[node] = modes
        if node.target is torch._C._set_grad_enabled:
            modes = modes._replace(records=node.args[0])
        elif node.target is _enter_inference_mode:
            modes = modes._replace(records=not node.args[0])
        elif node.target is _exit_inference_mode:
            modes = modes._replace(records=found[node.args[0]].records)
        elif node.target is _enter_autocast:
            modes = _with_autocast(modes, *node.args)
        elif node.target is _exit_autocast:
            modes = found[node.args[0]]._replace(records=modes.records)
    return found


def _with_autocast(
    modes: Modes, device: str, dtype: torch.dtype | None = None, enabled: bool = True, *_: Any
) -> Modes:
    if device != modes.device.type:
        return modes
    return modes._replace(autocasts=enabled, autocast_type=dtype or modes.autocast_type)
