"""DTensor: each rank makes the same call on its own pieces. Importing this registers it.

`placing` chooses how a call's arrays are laid over the mesh; `seam` passes between a DTensor and
its piece; `local` is the planned call, and `recorded` is that call under autograd.
"""

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor

from eltwise import registry
from eltwise.arrays.frame import READERS
from eltwise.hosts.pytorch.sharded.arriving import ArrivingRoute
from eltwise.hosts.pytorch.sharded.route import ShardedRoute, distribution_of

_reader = READERS[torch.Tensor]
READERS[DTensor] = _reader._replace(probes=(*_reader.probes, distribution_of))
registry.ROUTES += [(DTensor, ShardedRoute()), (AsyncCollectiveTensor, ArrivingRoute())]
