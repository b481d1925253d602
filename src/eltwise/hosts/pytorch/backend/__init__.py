"""`torch.compile(model, backend="eltwise")`: fuses element-wise regions, and leaves the rest alone.

Dynamo's graph is edited as it comes, without AOTAutograd, so autograd still runs it to any order.
That graph is not functional. `survey` therefore finds what each node aliases, writes and saves;
`growth` gathers the nodes that can move together; `region` checks that one op can stand in for
them; `profit` says whether it should; and `fusion` drives those and edits the graph.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from eltwise.arrays.tensor import PLAIN_TYPES
from eltwise.hosts.pytorch.backend.checkpoints import restore_checkpoints
from eltwise.hosts.pytorch.backend.examples import main_device
from eltwise.hosts.pytorch.backend.fusion import Fusion
from eltwise.hosts.pytorch.backend.modes import Modes
from eltwise.hosts.pytorch.backend.report import FusionReport, Left, publish
from eltwise.ops.define import choose

__all__ = ["FusionReport", "compile_graph"]


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The entry point. `options={"fuse": "all"}` also fuses what is safe but would not pay."""
    settings = {"fuse": "profitable", **(options or {})}
    for name in settings:
        choose("options", name, {"fuse": None})
    must_pay = choose("fuse", settings["fuse"], {"profitable": True, "all": False})

    restore_checkpoints(module)
    if all(type(item) in PLAIN_TYPES for item in inputs if isinstance(item, torch.Tensor)):
        Fusion(module, Modes.current(main_device(module.graph)), must_pay=must_pay).run()
    else:  # a subclass may give any operation a meaning of its own
        publish(Left("the whole graph", "an input is a tensor subclass", ""))
    return module.forward
