"""Generated code that reads a call's arguments into a frame: its operands, and its key.

The key holds everything that a plan depends on: each array's type, shape and strides, where
numbers stand, and the identity of everything else. NumPy's arrays are read directly. Another
library's are read by calling the getters of a `Reader`, which is still far cheaper than Python.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from eltwise.arrays import cpython
from eltwise.arrays.cpython import Api
from eltwise.arrays.program import MAX_OPERANDS
from eltwise.backends.cpu.ir import WORD, Function, Module, Operand, Value


class Reader(NamedTuple):
    """How to read another library's arrays. What goes into the key is an integer, a tuple of
    integers, or an object that lives forever."""

    address: Callable[[Any], int]
    probes: tuple[Callable[[Any], object], ...]  # of each array, for the key
    state: tuple[Callable[[], object], ...]  # of the library, for the key
    team: Callable[[], int]  # how many threads the library uses


READERS: dict[type, Reader] = {}  # by exact type
_FIELD = {name: index for index, name in enumerate(Reader._fields)}

# In words: two counts, the reader in use, each operand's slot, each operand's object, and the key.
_OPERANDS, _KEY_LENGTH, _READER, _SLOTS = range(4)
_OBJECTS = _SLOTS + MAX_OPERANDS
_KEY = _OBJECTS + MAX_OPERANDS
_MAX_KEY = MAX_OPERANDS
# The tags in a key. Unlike an object's address, they are small.
_NUMBER, _TUPLE, _END, _ARRAY, _OTHER_ARRAY = range(5)
_MAX_NESTING = 32


def used_reader(key: bytes) -> bool:
    """False for a key made before the library's reader was registered, which must not be kept."""
    return memoryview(key).cast("q")[-1] == _OTHER_ARRAY


class Frame:
    def __init__(self, address: Value) -> None:
        self.address = address
        self._function = address.function
        self._api = Api(address.function)

    @staticmethod
    def allocate(function: Function, *, keyed: bool) -> "Frame":
        words = function.allocate(f"[{_KEY + _MAX_KEY + 1} x i64]")
        words[_OPERANDS] = words[_READER] = 0
        words[_KEY_LENGTH] = 0 if keyed else _MAX_KEY + 1
        return Frame(words)

    @property
    def count(self) -> Value:
        return self.address[_OPERANDS]

    @property
    def slots(self) -> Value:
        """A word for each operand: an array's address, or a number's bits."""
        return self.address.at(_SLOTS)

    @property
    def has_key(self) -> Value:
        return self.address[_KEY_LENGTH] <= _MAX_KEY

    @property
    def _reader(self) -> Value:
        return self.address.at(_READER).load("ptr")

    @property
    def operands(self) -> Value:
        return self.address.at(_OBJECTS)

    def operand(self, index: Value) -> Value:
        return self.operands.at(index).load("ptr")

    def key(self) -> Value:
        length = self.address[_KEY_LENGTH] * WORD
        return self._api("PyBytes_FromStringAndSize", self.address.at(_KEY), length)

    def add_to_key(self, word: Operand) -> None:
        """Past the limit, words pile up in one spare place and the length tells that they did."""
        length = self.address[_KEY_LENGTH]
        self.address[length.min(_MAX_KEY) + _KEY] = word
        self.address[_KEY_LENGTH] = length + 1

    def drop_key(self) -> None:
        self.address[_KEY_LENGTH] = _MAX_KEY + 1

    def add_operand(self, instance: Value, slot: Value) -> None:
        # With more operands than this the key is too long as well, so the frame is never used.
        index = self.count.min(MAX_OPERANDS - 1)
        self.address[index + _SLOTS] = slot
        self.address[index + _OBJECTS] = instance
        self.address[_OPERANDS] = index + 1

    def read(self, value: Value, depth: Operand = 0) -> None:
        self._function.call("read", "void", self.address, value, depth)

    def read_library_state(self) -> None:
        with self._function.when(self._reader.ne(0)):
            with self._each("state") as probe:
                self._add_result(self._api("PyObject_CallNoArgs", probe))
        self.add_to_key(self._reader.ne(0).select(_OTHER_ARRAY, _END))

    def team(self) -> Value:
        """The size of the library's team of threads, or 0 if it has none."""
        size = self._function.variable(0)
        with self._function.when(self._reader.ne(0)):
            size.value = self._integer(self._api("PyObject_CallNoArgs", self._field("team")))
        return size.value

    def _field(self, name: str) -> Value:
        return self._api("PyTuple_GetItem", self._reader, _FIELD[name])

    @contextmanager
    def _each(self, name: str) -> Iterator[Value]:
        with self._api.each_item(self._field(name)) as item:
            yield item

    def _integer(self, result: Value) -> Value:
        """The value of a call's result, which is released; 0, and no key, if the call failed."""
        value = self._function.variable(0)

        def succeeded() -> None:
            value.value = self._api("PyLong_AsSsize_t", result)
            self._api("Py_DecRef", result)

        self._function.either(result.ne(0), succeeded, self._give_up)
        return value.value

    def _give_up(self) -> None:
        self._api("PyErr_Clear")
        self.drop_key()

    def _add_result(self, result: Value) -> None:
        def succeeded() -> None:
            self._function.call("add_value", "void", self.address, result)
            self._api("Py_DecRef", result)

        self._function.either(result.ne(0), succeeded, self._give_up)

    def read_ndarray(self, value: Value) -> None:
        api = self._api
        rank = api.field(value, cpython.RANK).load("i32").cast("zext", "i64")
        descr = api.field(value, cpython.DESCR).load("ptr")
        codes = api.field(descr, cpython.TYPE_CODES).load("i24").cast("zext", "i64")
        flags = api.field(value, cpython.FLAGS).load("i32").cast("zext", "i64")
        self.add_to_key(_ARRAY)
        self.add_to_key((codes << 32) | (flags & cpython.WRITEABLE) | rank)
        self.add_to_key(api.field(descr, cpython.SCALAR_TYPE).load())
        with self._function.range(0, rank) as axis:
            for field in (cpython.SHAPE, cpython.STRIDES):
                self.add_to_key(api.field(value, field).load("ptr")[axis])
        self.add_operand(value, api.field(value, cpython.DATA).load("ptr"))

    def read_other_array(self, value: Value, reader: Value) -> None:
        self.address[_READER] = reader
        address = self._integer(self._api("PyObject_CallOneArg", self._field("address"), value))
        self.add_operand(value, address)
        self.add_to_key(_OTHER_ARRAY)
        self.add_to_key(address.eq(0).cast("zext", "i64"))
        with self._each("probes") as probe, self._function.when(self.has_key):
            self._add_result(self._api("PyObject_CallOneArg", probe, value))


def define_reading(module: Module) -> None:
    _define_read(module.define("read", "void", "ptr", "ptr", "i64"))
    _define_add_value(module.define("add_value", "void", "ptr", "ptr"))


def _define_read(function: Function) -> None:
    (address, value, depth), api = function.args, Api(function)
    frame = Frame(address)
    with function.when(api.has_type(value, "ndarray")):
        frame.read_ndarray(value)
        function.ret()
    for kind, to_double in (("float", "PyFloat_AsDouble"), ("int", "PyLong_AsDouble")):
        with function.when(api.has_type(value, kind)):
            number = api(to_double, value)
            with function.when(api("PyErr_Occurred").eq(0)):
                frame.add_to_key(_NUMBER)
                frame.add_operand(value, number)
                function.ret()
            api("PyErr_Clear")
    with function.when(api.has_type(value, "tuple") & (depth < _MAX_NESTING)):
        frame.add_to_key(_TUPLE)
        with api.each_item(value) as item:
            frame.read(item, depth + 1)
        frame.add_to_key(_END)
        function.ret()
    with function.when(value.ne(api.object("None"))):
        reader = api("PyDict_GetItem", api.object("readers"), api.type_of(value))
        with function.when(reader.ne(0)):
            frame.read_other_array(value, reader)
            function.ret()
    frame.add_to_key(value)


def _define_add_value(function: Function) -> None:
    """Add what a probe has returned to the key."""
    (address, value), api = function.args, Api(function)
    frame = Frame(address)
    with function.when(api.has_type(value, "int")):
        frame.add_to_key(api("PyLong_AsSsize_t", value))
        function.ret()
    with function.when(api.is_tuple(value)):
        frame.add_to_key(api("PyTuple_Size", value))
        with api.each_item(value) as item:
            function.call("add_value", "void", address, item)
        function.ret()
    frame.add_to_key(value)
