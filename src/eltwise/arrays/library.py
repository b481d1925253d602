"""What a call needs from the library whose arrays it is given."""

from collections.abc import Callable, Collection
from typing import Any, Protocol

from numpy.typing import NDArray

from eltwise.errors import ArgumentTypeError
from eltwise.graph.dtypes import DType
from eltwise.plan.layout import Layout

# Reserved memory. It gives an array with a dense layout, or None while an earlier one is reachable.
Block = Callable[[Layout], Any]


class ArrayLibrary(Protocol):
    # Told of each of the caller's arrays that has been written, if the library keeps track.
    mark_written: Callable[[Any], None] | None

    def is_array(self, value: object) -> bool: ...

    def is_number(self, value: object) -> bool: ...

    def layout(self, array: Any, name: str) -> Layout:
        """Raises for an element type that is not supported."""

    def is_writeable(self, array: Any) -> bool: ...

    def address(self, array: Any) -> int: ...

    def default_float(self, arrays: Collection[Layout]) -> DType:
        """The type of a result that no float array decides, in a call on these arrays."""

    def arithmetic_type(self, array: Layout, arrays: Collection[Layout]) -> DType:
        """The type as which one of a call's arrays takes part in promotion."""

    def allocator(self, layout: Layout) -> Callable[[], Any] | None:
        """What makes an uninitialised array; None leaves it to NumPy's C interface."""


class Place(ArrayLibrary, Protocol):
    """One library's arrays on one device."""

    device: str

    def upload(self, array: NDArray[Any]) -> Any:
        """A copy of a NumPy array, here."""

    def download(self, array: Any) -> NDArray[Any]:
        """A NumPy array with the same values, which on the CPU may share the memory."""

    def synchronize(self) -> None:
        """Wait for the work that has been queued."""

    def block(self, nbytes: int) -> Block: ...


def unsupported_type(name: str, dtype: object, method: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"`{name}` has type {dtype}, which is not supported. Convert it with .{method} to float32, "
        "float64, float16, bfloat16, an integer type or bool."
    )
