"""Compiles CUDA source with NVRTC, which needs neither a GPU nor a toolkit."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from eltwise.backends import cache as disk
from eltwise.errors import DeviceError

# No contraction into fused multiply-adds. Division, roots and subnormals are exact by default.
_OPTIONS = ("--fmad=false", "--disable-warnings")


class Compiled(NamedTuple):
    ptx: bytes
    cubin: bytes  # empty for a virtual architecture
    log: str


@cache
def library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"CUDA kernels need NVIDIA's bindings and NVRTC ({error}): "
            "pip install cuda-bindings nvidia-cuda-nvrtc"
        ) from None
    return nvrtc


def checked(result: tuple[Any, ...]) -> Any:
    """Each of NVIDIA's bindings returns a status, and then its result."""
    if result[0]:
        raise DeviceError(f"CUDA failed with {result[0].name}.")
    return result[-1]


def version() -> tuple[int, int]:
    _, major, minor = library().nvrtcVersion()
    return major, minor


def architecture(capability: int) -> str:
    """For a GPU that is newer than NVRTC, the newest PTX, which its driver compiles."""
    known = checked(library().nvrtcGetSupportedArchs())
    if capability < min(known):
        raise DeviceError(
            f"this NVRTC compiles for sm_{min(known)} and newer, and the GPU is sm_{capability}. "
            "Install the CUDA 12 builds of cuda-bindings and NVRTC."
        )
    closest = max(item for item in known if item <= capability)
    return f"sm_{capability}" if closest == capability else f"compute_{closest}"


def image(source: str, capability: int) -> bytes:
    """What the driver loads, from the disk cache if it is there."""
    name = architecture(capability)

    def build() -> bytes:
        compiled = compile_source(source, name)
        return compiled.cubin or compiled.ptx

    return disk.cached(repr((source, name, version())), build)


def compile_source(source: str, architecture: str, more: Sequence[str] = ()) -> Compiled:
    nvrtc = library()
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"eltwise.cu", 0, [], []))

    def read(what: str) -> bytes:
        buffer = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        if buffer:
            checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
        return bytes(buffer)

    try:
        options = [
            item.encode() for item in (f"--gpu-architecture={architecture}", *_OPTIONS, *more)
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise DeviceError(f"NVRTC could not compile a kernel ({status.name}):\n{log}")
        return Compiled(read("PTX"), read("CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
