"""What generated code needs to know of CPython's and NumPy's C interfaces."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from eltwise.backends.cpu.ir import WORD, Function, Operand, Value
from eltwise.backends.cpu.jit import keep_forever, python_api

# Fields of PyArrayObject and PyArray_Descr, in words after the object header. They are part of
# NumPy's ABI, since the accessor macros of every compiled extension read them.
DATA, RANK, SHAPE, STRIDES, _, DESCR, FLAGS = range(7)
SCALAR_TYPE, TYPE_CODES = 0, 1  # the codes are kind, character and byte order
WRITEABLE = 0x400

_NEW_FROM_DESCR = 94  # its place in NumPy's table of C functions
_METH_FASTCALL = 0x80
_TUPLE_SUBCLASS = 1 << 26
_OBJECTS = {"ndarray": np.ndarray, "float": float, "int": int, "tuple": tuple, "None": None}
_RETURN_TYPES = {
    "PyBytes_AsString": "ptr",
    "PyBytes_FromStringAndSize": "ptr",
    "PyDict_GetItem": "ptr",
    "PyDict_Next": "i32",
    "PyErr_Clear": "void",
    "PyErr_Occurred": "ptr",
    "PyFloat_AsDouble": "double",
    "PyLong_AsDouble": "double",
    "PyList_GetItem": "ptr",
    "PyLong_AsSsize_t": "i64",
    "PyLong_AsVoidPtr": "ptr",
    "PyObject_CallNoArgs": "ptr",
    "PyObject_Vectorcall": "ptr",
    "PyObject_CallOneArg": "ptr",
    "PyTuple_GetItem": "ptr",
    "PyTuple_New": "ptr",
    "PyTuple_SetItem": "i32",
    "PyTuple_Size": "i64",
    "PyType_GetFlags": "i32",
    "Py_DecRef": "void",
    "Py_IncRef": "void",
}


class Api:
    """The C interfaces, as called from one generated function."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.null = Value(function, "ptr", "null")

    def __call__(self, name: str, *args: Operand) -> Value:
        return self._function.call(name, _RETURN_TYPES.get(name, "ptr"), *args)

    def object(self, name: str) -> Value:
        return self._function.module.data(self._function, f"object.{name}", "external global i8")

    def field(self, instance: Value, index: int) -> Value:
        return instance + (object.__basicsize__ + index * WORD)

    def has_type(self, instance: Value, name: str) -> Value:
        return self.type_of(instance).eq(self.object(name))

    def type_of(self, instance: Value) -> Value:
        """The type is the last word of every object's header."""
        return self.field(instance, -1).load("ptr")

    def is_tuple(self, instance: Value) -> Value:
        """Whether it is a tuple of any subclass."""
        return (self("PyType_GetFlags", self.type_of(instance)) & _TUPLE_SUBCLASS).ne(0)

    def call(self, callable: Value, *args: Value) -> Value:
        vector = self._function.allocate(f"[{len(args)} x ptr]")
        for index, arg in enumerate(args):
            vector[index] = arg
        return self("PyObject_Vectorcall", callable, vector, len(args), self.null)

    def fail_if_null(self, instance: Value) -> None:
        with self._function.when(instance.eq(0)):
            self._function.ret(instance)

    @contextmanager
    def each_item(self, items: Value) -> Iterator[Value]:
        """Loop over a tuple."""
        with self._function.range(0, self("PyTuple_Size", items)) as index:
            yield self("PyTuple_GetItem", items, index)

    @contextmanager
    def each_entry(self, mapping: Value) -> Iterator[tuple[Value, Value]]:
        position, name, value = (self._function.allocate("i64") for _ in range(3))
        position.store(0)
        with self._function.loop() as proceed_if:
            proceed_if(self("PyDict_Next", mapping, position, name, value).ne(0))
            yield name.load("ptr"), value.load("ptr")

    def owned(self, instance: Value) -> Value:
        self("Py_IncRef", instance)
        return instance


def capsule_entry(capsule: object, name: bytes | None, index: int) -> int:
    """One word of the table of C functions that a capsule points to."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_int64.from_address(get_pointer(capsule, name) + index * WORD).value


def symbols() -> dict[str, int]:
    """The address behind each name that `Api` may use."""
    new_array = capsule_entry(np._core._multiarray_umath._ARRAY_API, None, _NEW_FROM_DESCR)  # type: ignore[attr-defined]
    objects = {f"object.{name}": id(value) for name, value in _OBJECTS.items()}
    return python_api(*_RETURN_TYPES) | objects | {"PyArray_NewFromDescr": new_array}


class NativeMethod:
    """A generated `function(self, arguments, count)`, which binding makes a Python callable."""

    class _Definition(ctypes.Structure):
        _fields_ = (
            ("name", ctypes.c_char_p),
            ("function", ctypes.c_void_p),
            ("flags", ctypes.c_int),
            ("doc", ctypes.c_char_p),
        )

    _new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )

    def __init__(self, name: str, address: int) -> None:
        self._definition = self._Definition(name.encode(), address, _METH_FASTCALL, None)
        keep_forever(self._definition)

    def bind(self, owner: object) -> Any:
        return NativeMethod._new(ctypes.addressof(self._definition), owner, None)
