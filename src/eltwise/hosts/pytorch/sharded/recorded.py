"""Autograd's fast path for DTensors: one node, with one kernel each way on every rank."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from eltwise.calls.call import Request
from eltwise.calls.dispatch import Args, Kwargs
from eltwise.calls.formula import Formula
from eltwise.hosts.pytorch.recorded import Recorded
from eltwise.hosts.pytorch.route import TorchRoute
from eltwise.hosts.pytorch.sharded.local import LocalCall


class ShardedRecorded(Recorded):
    """It saves DTensors, chosen by their global sizes, so every rank records the same graph."""

    def __init__(
        self, local: LocalCall, formula: Formula, request: Request, operands: Sequence[Any]
    ) -> None:
        super().__init__(formula, request, operands, TorchRoute())
        seams: dict[Any, Any] = local.inputs
        for item in self._arguments:  # which stand in for the inputs that are not saved
            if item.layout:
                item.layout = item.layout._replace(shape=seams[item.position].local_shape)
        self._results = list(local.results.values())
        self._saved_seams = (
            self._results if self.saves_outputs else [seams[at] for at in self.saved_positions]
        )
        self._wanted_seams = [seams[item.position] for item in self._wanted]
        self._on_pieces = self.differentiate
        self.compute = local.compute
        self.differentiate = SimpleNamespace(call=self._gradients)  # type: ignore[assignment]
        if local.moved:  # outside the node, so that backward need not move what it saved again
            record: Callable[..., Any] = self.entry
            self.entry = lambda *given: record(*local.placed(given))

    def _gradients(self, args: Args, kwargs: Kwargs) -> list[Any]:
        grads, saved, numbers = args
        shares = [
            None if grad is None else seam.share(grad)
            for seam, grad in zip(self._results, grads, strict=True)
        ]
        pieces = [seam.piece(item) for seam, item in zip(self._saved_seams, saved, strict=True)]
        terms = self._on_pieces.call((tuple(shares), tuple(pieces), numbers), kwargs)
        sources = grads + saved
        return [
            None if term is None else seam.total(term, sources)
            for seam, term in zip(self._wanted_seams, terms, strict=True)
        ]
