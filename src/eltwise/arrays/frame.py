"""Generated code that reads a call's arguments into a frame: its operands, and its key.

The key holds everything that a plan depends on: each array's type, shape and strides, where
numbers stand, and the identity of everything else. NumPy's arrays are read directly. Another
library's are read through DLPack's C exchange interface, and a few getters for what that omits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from eltwise.arrays import cpython
from eltwise.arrays.cpython import Api
from eltwise.arrays.program import MAX_OPERANDS
from eltwise.backends.cpu.ir import WORD, Function, Module, Operand, Value


class Reader(NamedTuple):
    """How to read another library's arrays. Probes go into the key by the identity of what
    they return, which must therefore live forever: a boolean, a small integer, a type."""

    describe: int  # the address of its `dltensor_from_py_object_no_sync`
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
_NUMBER, _TUPLE, _END, _ARRAY, _OTHER_ARRAY, _NO_MEMORY = range(6)
_MAX_NESTING = 32
# The words of a DLTensor. One holds the device, and one the rank and the element type.
_DATA, _DEVICE, _RANK_AND_TYPE, _SHAPE, _STRIDES, _BYTE_OFFSET = range(6)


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
        with self._function.when(self._reader.ne(0)), self._each("state") as probe:
            self._add_result(self._api("PyObject_CallNoArgs", probe))
        self.add_to_key(self._reader.ne(0).select(_OTHER_ARRAY, _END))

    def team(self) -> Value:
        """The size of the library's team of threads, or 0 if it has none."""
        size = self._function.variable(0)
        with self._function.when(self._reader.ne(0)):
            count = self._api("PyObject_CallNoArgs", self._field("team"))
            size.value = self._api("PyLong_AsSsize_t", count)
            self._api("Py_DecRef", count)
        return size.value

    def _field(self, name: str) -> Value:
        return self._api("PyTuple_GetItem", self._reader, _FIELD[name])

    @contextmanager
    def _each(self, name: str) -> Iterator[Value]:
        with self._api.each_item(self._field(name)) as item:
            yield item

    def _give_up(self) -> None:
        self._api("PyErr_Clear")
        self.drop_key()

    def _add_result(self, result: Value) -> None:
        def succeeded() -> None:
            self.add_to_key(result)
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
        function, tensor = self._function, self._function.allocate(f"[{_BYTE_OFFSET + 1} x i64]")
        describe = self._api("PyLong_AsVoidPtr", self._field("describe"))
        with function.when(function.call(describe, "i32", value, tensor).ne(0)):
            self._give_up()  # it has no memory of its own
            self.add_operand(value, self._api.null)
            function.ret()
        data = tensor.at(_DATA).load("ptr")
        self.add_operand(value, data + tensor[_BYTE_OFFSET])
        self.add_to_key(data.eq(0).select(_NO_MEMORY, _OTHER_ARRAY))
        self.add_to_key(tensor[_DEVICE])
        self.add_to_key(tensor[_RANK_AND_TYPE])
        with function.range(0, tensor.at(_RANK_AND_TYPE).load("i32").cast("zext", "i64")) as axis:
            for field in (_SHAPE, _STRIDES):
                self.add_to_key(tensor.at(field).load("ptr")[axis])
        with self._each("probes") as probe, self._function.when(self.has_key):
            self._add_result(self._api("PyObject_CallOneArg", probe, value))


def define_reading(module: Module) -> None:
    function = module.define("read", "void", "ptr", "ptr", "i64")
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
