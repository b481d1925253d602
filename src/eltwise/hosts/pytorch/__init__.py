"""PyTorch. Importing this registers it; `registry` does so once the user has imported `torch`."""

import torch

from eltwise import registry
from eltwise.arrays import tensor
from eltwise.hosts.pytorch import custom_op, frames, spellings, tracing  # noqa: F401
from eltwise.hosts.pytorch.route import TorchRoute

tensor.connect()
frames.keep_dynamo_out()
registry.SPELLINGS.update(spellings.table())
registry.TYPE_NAMES.update({theirs: own.name for theirs, own in tensor.OWN_TYPES.items()})
registry.CONSTANTS.append((torch.Tensor, tracing.constant_in))
registry.TRACE_CONTEXTS.append(tracing.neutral_modes)
registry.USE_CHECKS.append(tracing.check_gradients_flow)
registry.OWN_DERIVATIVES.append(torch.autograd.Function)
registry.ROUTES.append((torch.Tensor, TorchRoute()))
