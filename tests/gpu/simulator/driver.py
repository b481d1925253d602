"""Stands in for libcuda. It offers only the calls that eltwise may make, so none that waits."""

import ctypes
import itertools
import threading
import traceback
import weakref
from ctypes import POINTER, c_char_p, c_int, c_uint, c_uint64, c_void_p

import numpy as np

from tests.gpu.simulator import ptx

# Neither exists, so NVRTC makes PTX for them: for an H100's instructions, and for a T4's.
CAPABILITIES = ((9, 1), (7, 6))
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76
_INVALID_VALUE, _INVALID_CONTEXT, _ILLEGAL_ADDRESS, _NOT_IN_CAPTURE = 1, 201, 700, 900
_RELAXED = 2
_FIRST_CONTEXT = 0x1000

_LIBRARY = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
  *found = resolve(name);
  return 0;
}
"""
_entries = {}
_modules = []  # (context, library)
_threads = threading.local()
_lock = threading.Lock()

regions = {}  # the start of each live allocation -> its end
version = 99_000  # of CUDA
streams = []  # of every launch so far
captured = None  # a list that takes launches instead of running them, as a graph would


def allocate(nbytes):
    """Memory that kernels may touch, aligned as a GPU's is, and full of NaN."""
    spare = np.full(nbytes + 256, 0xFF, np.uint8)
    memory = spare[-spare.ctypes.data % 256 :][:nbytes]
    watch(memory, spare)
    return memory


def watch(memory, owner):
    start = memory.ctypes.data
    regions[start] = start + memory.nbytes
    weakref.finalize(owner, regions.pop, start, None)


def context_stack():
    return vars(_threads).setdefault("contexts", [])


def capture_mode():
    return getattr(_threads, "mode", 0)


def _entry(*types):
    def register(function):
        def guarded(*args):
            try:
                return function(*args) or 0
            except Exception:  # noqa: BLE001 - it cannot pass through C
                traceback.print_exc()
                return _INVALID_VALUE

        _entries[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)(guarded)

    return register


@_entry(c_uint)
def cuInit(flags):
    return flags and _INVALID_VALUE


@_entry(POINTER(c_int))
def cuDriverGetVersion(found):
    found[0] = version


@_entry(POINTER(c_int))
def cuThreadExchangeStreamCaptureMode(mode):
    mode[0], _threads.mode = capture_mode(), mode[0]


@_entry(POINTER(c_int))
def cuDeviceGetCount(count):
    count[0] = len(CAPABILITIES)


@_entry(POINTER(c_int), c_int)
def cuDeviceGet(device, index):
    device[0] = range(len(CAPABILITIES))[index]


@_entry(POINTER(c_int), c_int, c_int)
def cuDeviceGetAttribute(value, attribute, device):
    major, minor = CAPABILITIES[device]
    value[0] = {_MULTIPROCESSORS: 132, _MAJOR: major, _MINOR: minor}[attribute]


@_entry(POINTER(c_void_p), c_int)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = _FIRST_CONTEXT + device


@_entry(POINTER(c_void_p))
def cuCtxGetCurrent(context):
    context[0] = context_stack()[-1] if context_stack() else None


@_entry(c_void_p)
def cuCtxPushCurrent(context):
    context_stack().append(context)


@_entry(POINTER(c_void_p))
def cuCtxPopCurrent(context):
    context[0] = context_stack().pop()


@_entry(POINTER(c_void_p), c_char_p)
def cuModuleLoadData(module, image):
    if captured is not None and capture_mode() != _RELAXED:  # the strictest that a driver may be
        return _NOT_IN_CAPTURE
    _modules.append((context_stack()[-1], ptx.load(image.decode())))
    module[0] = len(_modules)
    return 0


@_entry(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    function[0] = {b"eltwise": module}[name]


@_entry(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(function, groups, *rest):
    *shape, stream, pointers, extra = rest
    context, library = _modules[function - 1]
    if context_stack()[-1:] != [context]:
        return _INVALID_CONTEXT
    if shape != [1, 1, 256, 1, 1, 0] or extra or not 0 < groups < 2**31:
        return _INVALID_VALUE
    sizes = itertools.takewhile(bool, ctypes.cast(library.sizes, POINTER(c_uint64)))
    arguments = [ctypes.string_at(pointers[n], size) for n, size in enumerate(sizes)]

    def run():
        # Only the allocations that the arguments point into, so as not to stray into a neighbour.
        starts = [int.from_bytes(item, "little") for item in arguments[:-1]]
        own = [
            pair for pair in list(regions.items()) if any(pair[0] <= n < pair[1] for n in starts)
        ]
        bounds = (c_uint64 * (2 * len(own)))(*itertools.chain(*own))
        given = (c_char_p * len(arguments))(*arguments)
        with _lock:
            fault = library.launch(
                given, c_uint64(groups), c_uint64(256), bounds, c_uint64(len(own))
            )
        return fault and _ILLEGAL_ADDRESS

    streams.append(stream or 0)
    return run() if captured is None else captured.append(run)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def _resolve(name):
    return ctypes.cast(_entries.get(name.decode()), c_void_p).value


def install():
    """Before NVIDIA's bindings look for the driver, which they then find already loaded."""
    library = ptx.load_c(_LIBRARY, "-Wl,-soname,libcuda.so.1")
    c_void_p.in_dll(library, "resolve").value = ctypes.cast(_resolve, c_void_p).value
