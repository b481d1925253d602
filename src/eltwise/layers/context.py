"""`Context`: the device that layers run on."""

from eltwise.errors import DeviceError
from eltwise.settings import devices


class Context:
    def __init__(self, device: str = "cpu") -> None:
        if device not in devices():
            raise DeviceError(f"There is no device {device!r}. Choose among {devices()}.")
        self.device = device
