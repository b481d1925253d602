"""Passing between a DTensor and this rank's piece of it, differentiably to any order.

Where ranks share a call's work out, what each computes for a replicated array's gradient is one
term of a sum. So `piece` and `total` are each other's adjoints, as are `whole` and `share`.
PyTorch's `to_local` and `from_local` lose track of that after the first order.
"""

import dataclasses
import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard

from eltwise.arrays.tensor import PLAIN_TYPES, geometry
from eltwise.hosts.pytorch.sharded.placing import Placements
from eltwise.plan.layout import Layout, Shape, dense

# `__init__` only serves `torch.export`, and would triple the cost.
_new_dtensor: Any = partial(DTensor.__new__, DTensor)


class Seam:
    """One array of a call. `model` is the spec of an operand, with strided shards if any has."""

    def __init__(
        self, layout: Layout, placements: Placements, model: DTensorSpec, repeated: Collection[int]
    ) -> None:
        self.layout = dense(layout.shape, layout.dtype, [layout])
        self.placements = placements
        self._model = model
        self._is_contiguous = self.layout == dense(layout.shape, layout.dtype)
        self.copies = math.prod(map(model.mesh.size, repeated))
        self.terms = tuple(
            Partial() if dim in repeated else placement for dim, placement in enumerate(placements)
        )
        self._whole_spec, self._total_spec = self._spec(placements), self._spec(self.terms)

    def _spec(self, placements: Placements) -> DTensorSpec:
        shape, strides, dtype = geometry(self.layout)
        meta = TensorMeta(torch.Size(shape), strides, dtype)
        if not has_strides(placements) or not has_strides(self._model.placements):
            return DTensorSpec(self._model.mesh, placements, meta)
        # The model knows whether its strides come from a reshape or from an order of sharding.
        unordered: Any = None
        return dataclasses.replace(
            self._model, placements=placements, tensor_meta=meta, shard_order=unordered
        )

    @cached_property
    def local_shape(self) -> Shape:
        shape, mesh = self.layout.shape, self._model.mesh
        return compute_local_shape_and_global_offset(shape, mesh, self.placements)[0]

    @cached_property
    def _replicated(self) -> "Seam":
        return Seam(self.layout, (Replicate(),) * len(self.placements), self._model, ())

    def placed(self, tensor: Any) -> DTensor:
        """The tensor with this seam's placements. A plain one is taken to be on every rank."""
        if not isinstance(tensor, DTensor):
            device = self._model.mesh.device_type
            tensor = self._replicated.whole(tensor if tensor.is_meta else tensor.to(device))
        if tensor._spec.placements != self.placements:
            tensor = redistributed(tensor, self.placements)
        return tensor  # type: ignore[no-any-return]

    def piece(self, placed: DTensor) -> torch.Tensor:
        if torch.is_grad_enabled() and placed.requires_grad:
            return _Piece.apply(placed, self)  # type: ignore[no-any-return,no-untyped-call]
        return local_of(placed)

    def share(self, grad: torch.Tensor) -> torch.Tensor:
        """This rank's piece of a result's gradient, divided among the ranks that repeat it."""
        piece = self.piece(self.placed(grad))
        return piece if self.copies == 1 else piece / self.copies

    def whole(self, piece: torch.Tensor, sources: Sequence[Any] = ()) -> Any:
        """The DTensor with this piece. Backward raises if one of `sources` is written first."""
        return self._joined(piece, self._whole_spec, sources)

    def total(self, term: torch.Tensor, sources: Sequence[Any] = ()) -> Any:
        """The gradient of which this is a rank's piece, or its term. Nothing is summed yet."""
        return self._joined(term, self._total_spec, sources)

    def _joined(self, piece: torch.Tensor, spec: DTensorSpec, sources: Sequence[Any]) -> Any:
        if self._is_contiguous:  # `view` believes the spec, whatever the piece's strides are
            piece = piece.contiguous()
        if not piece.requires_grad:
            return _new_dtensor(piece, spec, requires_grad=False)
        adjoint = self.share if spec is self._whole_spec else self._piece_of_any
        return _Joined.apply(piece, spec, adjoint, sources)  # type: ignore[no-untyped-call]

    def _piece_of_any(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.piece(self.placed(tensor))


def has_strides(placements: Placements) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in placements)


def redistributed(tensor: DTensor, target: Placements) -> DTensor:
    """PyTorch's planner scrambles a strided axis that two mesh dimensions shard, before or after.

    It is right about gathering such an axis and about cutting it, so the way leads through that.
    """
    ends = [(dim, item) for end in (tensor.placements, target) for dim, item in enumerate(end)]
    for axis in sorted({item.dim for _, item in ends if isinstance(item, _StridedShard)}):
        dims = {dim for dim, item in ends if getattr(item, "dim", None) == axis}
        if len(dims) > 1:
            now = enumerate(tensor.placements)
            tensor = tensor.redistribute(None, [Replicate() if n in dims else x for n, x in now])
    return tensor.redistribute(None, target)


def local_of(tensor: DTensor) -> torch.Tensor:
    """The rank's piece, unseen by autograd, once any collective that is filling it has ended."""
    piece: Any = tensor._local_tensor
    if type(piece) not in PLAIN_TYPES and hasattr(piece, "trigger_wait"):
        piece = piece.trigger_wait()
    return piece.detach() if piece.requires_grad else piece  # type: ignore[no-any-return]


class _Piece(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor, seam: Seam) -> torch.Tensor:
        ctx.seam = seam
        ctx.set_materialize_grads(False)
        return local_of(tensor).detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
        return None if grad is None else ctx.seam.total(grad), None


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, piece: torch.Tensor, spec: DTensorSpec, adjoint: Any, sources: Sequence[Any]
    ) -> Any:
        ctx.adjoint = adjoint
        ctx.set_materialize_grads(False)
        # Writing a DTensor leaves the version of its piece unchanged, so saving that is not enough.
        ctx.save_for_backward(*filter(torch.is_tensor, sources))
        return _new_dtensor(piece.detach(), spec, requires_grad=False)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
        _ = ctx.saved_tensors  # which checks their versions
        return None if grad is None else ctx.adjoint(grad), None, None, None
