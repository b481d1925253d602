"""Gives activation checkpoints their eager meaning back.

Dynamo's own node for one leaves the random state to a compiler further on. Run as it is, it would
draw new dropout masks for backward, and silently give wrong gradients.
"""

from typing import Any

from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import checkpoint

from eltwise.hosts.pytorch.backend.calls import is_call, is_trusted


def restore_checkpoints(root: GraphModule) -> None:
    """In the graph, and in every graph inside it."""
    for module in root.modules():
        if isinstance(module, GraphModule):
            for node in list(module.graph.nodes):
                if node.target is tag_activation_checkpoint:
                    _restore(node, _body(module, node))
                    module.recompile()


def fusible_body(module: GraphModule, node: Node) -> GraphModule | None:
    """The graph that a checkpoint runs, unless a policy picks among PyTorch's operations in it."""
    if node.op != "call_function" or not isinstance(node.target, _Checkpoint):
        return None
    return None if "context_fn" in node.target.settings else _body(module, node)


class _Checkpoint:
    """Holds the settings, since a graph's code cannot spell a function as an argument."""

    __name__ = "checkpoint"

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings

    def __call__(self, body: GraphModule, *args: Any) -> Any:
        return checkpoint(body.forward, *args, **self.settings)


def _body(module: GraphModule, node: Node) -> GraphModule:
    body: GraphModule = getattr(module, str(node.all_input_nodes[0].target))
    return body


def _restore(node: Node, body: GraphModule) -> None:
    settings: dict[str, Any] = {**node.kwargs, "use_reentrant": False}
    if "_checkpoint_context_fn" in body.meta:
        settings["context_fn"] = body.meta["_checkpoint_context_fn"]
    # Stopping early raises an exception, and a graph has no `finally` to leave the modes it enters.
    if any(is_call(item) and not is_trusted(item) for item in body.graph.nodes):
        settings["early_stop"] = False
    node.target, node.kwargs = _Checkpoint(settings), {}
