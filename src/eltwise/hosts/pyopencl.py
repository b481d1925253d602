"""PyOpenCL. Importing this registers it; `registry` does so once the user has its arrays."""

from pyopencl.array import Array

from eltwise import registry
from eltwise.arrays.opencl_array import signature
from eltwise.calls.device_route import DeviceRoute

registry.ROUTES.append((Array, DeviceRoute(Array, signature)))
