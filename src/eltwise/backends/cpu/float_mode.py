"""Kernels run with IEEE defaults, whatever rounding, flushing or traps the caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager

from eltwise.backends.cpu.ir import Function, Value
from eltwise.backends.cpu.target import Target

_DEFAULT_MXCSR = 0x1F80


def set_default_mode(function: Function, target: Target) -> None:
    if target.is_x86:
        cell = function.allocate("i32")
        cell.store(Value(function, "i32", str(_DEFAULT_MXCSR)))
        function.call("llvm.x86.sse.ldmxcsr", "void", cell)
    else:
        function.call("llvm.aarch64.set.fpcr", "void", 0)


@contextmanager
def default_mode(function: Function, target: Target) -> Iterator[None]:
    """Afterwards the caller has its own mode back, and its own exception flags."""
    if target.is_x86:
        saved = function.allocate("i32")
        function.call("llvm.x86.sse.stmxcsr", "void", saved)
        # Loading the register is slow, and the six low bits are only flags.
        with function.when((saved.load("i32") & ~0x3F).ne(_DEFAULT_MXCSR)):
            set_default_mode(function, target)
        yield
        function.call("llvm.x86.sse.ldmxcsr", "void", saved)
    else:
        registers = {
            name: function.call(f"llvm.aarch64.get.{name}", "i64") for name in ("fpcr", "fpsr")
        }
        set_default_mode(function, target)
        yield
        for name, value in registers.items():
            function.call(f"llvm.aarch64.set.{name}", "void", value)
