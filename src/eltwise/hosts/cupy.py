"""CuPy. Importing this registers it; `registry` does so once the user has imported `cupy`."""

import cupy

from eltwise import registry
from eltwise.arrays.cupy_array import signature
from eltwise.calls.device_route import DeviceRoute

registry.ROUTES.append((cupy.ndarray, DeviceRoute(cupy.ndarray, signature)))
