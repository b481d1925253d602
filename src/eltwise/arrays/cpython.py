"""What generated code needs to know of CPython's and NumPy's C interfaces."""

import ctypes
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
_METH_VARARGS_KEYWORDS = 0x3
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
    "PyLong_AsSsize_t": "i64",
    "PyObject_CallNoArgs": "ptr",
    "PyObject_CallObject": "ptr",
    "PyTuple_GetItem": "ptr",
    "PyTuple_New": "ptr",
    "PyTuple_SetItem": "i32",
    "PyTuple_Size": "i64",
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
        """Whether the type is exactly this one. It is the last word of every object's header."""
        return self.field(instance, -1).load("ptr").eq(self.object(name))

    def owned(self, instance: Value) -> Value:
        self("Py_IncRef", instance)
        return instance


def symbols() -> dict[str, int]:
    """The address behind each name that `Api` may use."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = get_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    new_array = ctypes.c_int64.from_address(table + _NEW_FROM_DESCR * WORD).value
    objects = {f"object.{name}": id(value) for name, value in _OBJECTS.items()}
    return python_api(*_RETURN_TYPES) | objects | {"PyArray_NewFromDescr": new_array}


class NativeMethod:
    """A generated `function(self, args, kwargs)`, bound to an object to make a Python callable."""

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
        self._definition = self._Definition(name.encode(), address, _METH_VARARGS_KEYWORDS, None)
        keep_forever(self._definition)

    def bind(self, owner: object) -> Any:
        return NativeMethod._new(ctypes.addressof(self._definition), owner, None)
