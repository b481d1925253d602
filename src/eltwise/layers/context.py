"""`Context`: the device that layers run on."""

from typing import Any

from eltwise.arrays.ndarray import Array
from eltwise.arrays.places import Place, place_named, place_of
from eltwise.errors import ArgumentTypeError
from eltwise.layers.kinds import located, moved


class Context:
    """A device, such as "cpu", "cuda:0" or "opencl:0", and the way to and from its memory.

    An array may stand for its device, and then chooses the library and the OpenCL context too.
    """

    def __init__(self, device: Any = "cpu") -> None:
        if not isinstance(device, str | Context) and not hasattr(device, "shape"):
            raise ArgumentTypeError(
                f"A device is a name such as 'cpu' or 'cuda:0', not a {type(device).__name__}."
            )
        if isinstance(device, Context):
            self.place: Place = device.place
        else:
            self.place = (
                place_named(device) if isinstance(device, str) else located(device, "device")
            )

    @property
    def device(self) -> str:
        return self.place.device

    def upload(self, array: Any) -> Any:
        """An array on this device: the same one if it is there already, and otherwise a copy."""
        return array if place_of(array).device == self.device else moved(array, self.place)

    @staticmethod
    def download(array: Any) -> Array:
        """An array's values in NumPy. On the CPU the two may share memory."""
        return place_of(array).download(array)

    def synchronize(self) -> None:
        """Wait until the device has finished what it was given."""
        self.place.synchronize()

    def __repr__(self) -> str:
        return f"Context({self.device!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Context":
        return Context(self)  # a name alone would lose the caller's own OpenCL context

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self.device,)
