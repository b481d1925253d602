"""Compiles IR to object code and loads it. Call it only under the compile lock."""

import ctypes
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from eltwise.backends import cache as disk
from eltwise.backends.cpu.target import Target, host
from eltwise.locking import uninterrupted

# An engine keeps 8 KB for each library that it has unloaded, so it must go with its last one.
_LIBRARIES_PER_ENGINE = 128
_library_numbers = itertools.count()
# Each library's tracker and engine. Dropping them calls LLVM, so it waits for the compile lock,
# and they are kept here, where the garbage collector never finalises them.
_linked: dict[int, tuple[Any, Any]] = {}
_unused: list[int] = []


class Library:
    """Loaded code, which stays mapped for as long as this object lives."""

    def __init__(
        self,
        key: str,
        generate: Callable[[], str],
        exports: Sequence[str],
        imports: Mapping[str, int] = {},
    ) -> None:
        self._retire = _unused.append
        self._number = number = next(_library_numbers)
        target = host()
        full_key = repr((key, target[:4], llvm.llvm_version_info))
        code = disk.cached(full_key, lambda: compile_object(generate(), target))
        self.addresses = _link(number, code, exports, imports)

    def __del__(self) -> None:
        self._retire(self._number)


@uninterrupted
def _link(
    number: int, code: bytes, exports: Sequence[str], imports: Mapping[str, int]
) -> dict[str, int]:
    builder = llvm.JITLibraryBuilder()
    builder.add_object_img(code)
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    _unload_unused()
    engine = _engine(number // _LIBRARIES_PER_ENGINE)
    tracker = builder.link(engine, f"eltwise{number}")
    _linked[number] = tracker, engine
    return {name: tracker[name] for name in exports}


def _unload_unused() -> None:
    while _unused:
        if linked := _linked.pop(_unused.pop(), None):
            linked[0].close()  # before its engine


def keep_forever(value: object) -> None:
    """Leak an object that threads may still be using while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def python_api(*names: str) -> dict[str, int]:
    """Addresses of the interpreter's own C functions."""
    return {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in names}


@uninterrupted
def compile_object(source: str, target: Target) -> bytes:
    with llvm.create_context() as context, _prepared(source, target, context) as module:
        code: bytes = _machine(target).emit_object(module)
    return code


@uninterrupted
def compile_assembly(source: str, target: Target) -> str:
    with llvm.create_context() as context, _prepared(source, target, context) as module:
        text: str = _machine(target).emit_assembly(module)
    return text


def _prepared(source: str, target: Target, context: Any) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(source, context)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    # The IR is already vectorised and free of common terms; it only needs its locals in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return module


@cache
def _machine(target: Target) -> Any:
    if target.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # The default linker maps code and constants apart, and aborts if they land over 2 GB apart.
    return llvm.create_lljit_compiler(_machine(host()), use_jit_link=True)
