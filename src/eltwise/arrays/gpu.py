"""What the arrays of any library on a GPU must offer, so that kernels can be queued on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from eltwise.backends.gpu.device import Device
from eltwise.plan.layout import Layout


class GpuPlace(ABC):
    """A `Place` whose kernels run on `backend`."""

    def __init__(self, backend: Device) -> None:
        self.backend = backend
        self.device = backend.name

    @abstractmethod
    def stream(self, operands: Sequence[Any]) -> Any:
        """Where the library would queue its own work on these arrays and numbers."""

    @abstractmethod
    def maker(self, layout: Layout) -> Callable[[Sequence[Any]], Any]:
        """What allocates an array through the library, for a call on the given operands."""

    def scratch_maker(self, layout: Layout) -> Callable[[Sequence[Any]], Any]:
        """The same for an array that the caller never gets."""
        return self.maker(layout)

    @abstractmethod
    def address(self, array: Any) -> int:
        """Of the first element, or else anything that is aligned as that is."""

    def memory(self, array: Any) -> tuple[Hashable, int]:
        """An address space, and where the array starts in it."""
        return None, self.address(array)

    def allocator(self, layout: Layout) -> None:
        return None  # the native entry allocates nothing here
