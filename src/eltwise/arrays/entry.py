"""The native entry of a call: from Python's arguments to a result without running any Python.

`dispatch` is bound to `(programs, on_miss)`. It writes a key that holds everything a plan depends
on: each array's type, shape and strides, where numbers stand, and the identity of everything else.
If `programs` has that key it runs the program. Otherwise, or if an output overlaps another operand,
it returns `on_miss(key, args, kwargs)`; the key is None if it would be too long.

`execute` is bound to a program, takes the operands alone, and checks nothing.
A program is a tuple whose first item is the words that `program.py` describes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from eltwise.arrays import cpython
from eltwise.arrays.cpython import Api, NativeMethod
from eltwise.arrays.program import MAX_OPERANDS, Allocation, Overlap
from eltwise.backends.cpu import runtime
from eltwise.backends.cpu.ir import WORD, Function, Module, Operand, Value, Variable
from eltwise.backends.cpu.jit import Library, keep_forever

# A call's frame, in words: counts, then each operand's slot, each operand's object, and the key.
_OPERANDS, _KEY_LENGTH, _SLOTS = 0, 1, 2
_OBJECTS = _SLOTS + MAX_OPERANDS
_KEY = _OBJECTS + MAX_OPERANDS
_MAX_KEY = 510
# The tags in a key. Unlike an object's address, they are small.
_NUMBER, _TUPLE, _END, _ARRAY = range(4)
_MAX_NESTING = 32


class Entry(NamedTuple):
    dispatch: NativeMethod
    execute: NativeMethod


@cache
def load() -> Entry:
    """Call this under the compile lock."""
    imports = cpython.symbols() | {"run": runtime.load().addresses["run"]}
    library = Library(f"entry {object.__basicsize__}", entry_source, Entry._fields, imports)
    keep_forever(library)
    return Entry(*(NativeMethod(name, library.addresses[name]) for name in Entry._fields))


def entry_source() -> str:
    module = Module()
    _define_read(module.define("read", "void", "ptr", "ptr", "i64"))
    _define_build(module.define("build", "ptr", "ptr", "ptr"))
    _define_perform(module.define("perform", "ptr", "ptr", "ptr", "i64"))
    _define_dispatch(module.define("dispatch", "ptr", "ptr", "ptr", "ptr"))
    execute = module.define("execute", "ptr", "ptr", "ptr", "ptr")
    program, args, _ = execute.args
    execute.ret(execute.call("perform", "ptr", program, _frame_of(execute, args), 0))
    return str(module)


def _frame_of(function: Function, args: Value) -> Value:
    frame = function.allocate(f"[{_KEY + _MAX_KEY + 1} x i64]")
    frame[_OPERANDS] = frame[_KEY_LENGTH] = 0
    function.call("read", "void", frame, args, 0)
    return frame


def _add_to_key(frame: Value, word: Operand) -> None:
    """Past the limit, words pile up in one spare place and the length tells that they did."""
    length = frame[_KEY_LENGTH]
    frame[length.min(_MAX_KEY) + _KEY] = word
    frame[_KEY_LENGTH] = length + 1


def _add_operand(frame: Value, instance: Value, slot: Value) -> None:
    # With more operands than this, the key is too long as well, so the frame is never used.
    index = frame[_OPERANDS].min(MAX_OPERANDS - 1)
    frame[index + _SLOTS] = slot
    frame[index + _OBJECTS] = instance
    frame[_OPERANDS] = index + 1


def _define_read(function: Function) -> None:
    """Add one argument to the frame."""
    (frame, value, depth), api = function.args, Api(function)
    with function.when(api.has_type(value, "ndarray")):
        rank = api.field(value, cpython.RANK).load("i32").cast("zext", "i64")
        descr = api.field(value, cpython.DESCR).load("ptr")
        codes = api.field(descr, cpython.TYPE_CODES).load("i24").cast("zext", "i64")
        flags = api.field(value, cpython.FLAGS).load("i32").cast("zext", "i64")
        _add_to_key(frame, _ARRAY)
        _add_to_key(frame, (codes << 32) | (flags & cpython.WRITEABLE) | rank)
        _add_to_key(frame, api.field(descr, cpython.SCALAR_TYPE).load())
        with function.range(0, rank) as axis:
            for field in (cpython.SHAPE, cpython.STRIDES):
                _add_to_key(frame, api.field(value, field).load("ptr")[axis])
        _add_operand(frame, value, api.field(value, cpython.DATA).load("ptr"))
        function.ret()
    for kind, to_double in (("float", "PyFloat_AsDouble"), ("int", "PyLong_AsDouble")):
        with function.when(api.has_type(value, kind)):
            number = api(to_double, value)
            with function.when(api("PyErr_Occurred").eq(0)):
                _add_to_key(frame, _NUMBER)
                _add_operand(frame, value, number)
                function.ret()
            api("PyErr_Clear")
    with function.when(api.has_type(value, "tuple") & (depth < _MAX_NESTING)):
        _add_to_key(frame, _TUPLE)
        with function.range(0, api("PyTuple_Size", value)) as index:
            function.call("read", "void", frame, api("PyTuple_GetItem", value, index), depth + 1)
        _add_to_key(frame, _END)
        function.ret()
    _add_to_key(frame, value)


def _define_dispatch(function: Function) -> None:
    (owner, args, kwargs), api = function.args, Api(function)
    frame = _frame_of(function, args)
    with function.when(kwargs.ne(0)), _each_item(function, kwargs) as (name, value):
        _add_to_key(frame, name)
        function.call("read", "void", frame, value, 1)

    key = function.variable(api.object("None"))
    with function.when(frame[_KEY_LENGTH] <= _MAX_KEY):
        key.value = api("PyBytes_FromStringAndSize", frame.at(_KEY), frame[_KEY_LENGTH] * WORD)
        _fail_if_null(function, key.value)
        program = api("PyDict_GetItem", api("PyTuple_GetItem", owner, 0), key.value)
        with function.when(program.ne(0)):
            # Owned, since another thread may empty the table while the GIL is released.
            result = function.call("perform", "ptr", api.owned(program), frame, 1)
            api("Py_DecRef", program)
            with function.when(result.ne(0) | api("PyErr_Occurred").ne(0)):
                api("Py_DecRef", key.value)
                function.ret(result)
    with function.when(frame[_KEY_LENGTH] > _MAX_KEY):
        api.owned(key.value)

    request = api("PyTuple_New", 3)
    _fail_if_null(function, request)
    named = kwargs.eq(0).select(api.object("None"), kwargs)
    for index, item in enumerate((key.value, api.owned(args), api.owned(named))):
        api("PyTuple_SetItem", request, index, item)
    answer = api("PyObject_CallObject", api("PyTuple_GetItem", owner, 1), request)
    api("Py_DecRef", request)
    function.ret(answer)


@contextmanager
def _each_item(function: Function, mapping: Value) -> Iterator[tuple[Value, Value]]:
    position, name, value = (function.allocate("i64") for _ in range(3))
    position.store(0)
    with function.loop() as proceed_if:
        proceed_if(Api(function)("PyDict_Next", mapping, position, name, value).ne(0))
        yield name.load("ptr"), value.load("ptr")


def _fail_if_null(function: Function, instance: Value) -> None:
    with function.when(instance.eq(0)):
        function.ret(instance)


def _take(cursor: Variable, words: Operand = 1) -> Value:
    """The address of the program's next words, which are then passed over."""
    address = cursor.value
    cursor.value = address.at(words)
    return address


def _define_perform(function: Function) -> None:
    """Run a program. Null without an exception means that an overlap check has failed."""
    (program, frame, checks_overlap), api = function.args, Api(function)
    cursor = function.variable(api("PyBytes_AsString", api("PyTuple_GetItem", program, 0)))
    template = _take(cursor).load("ptr")
    with function.range(0, _take(cursor)[0]):
        _add_operand(frame, api.null, _take(cursor)[0])
    with function.range(0, _take(cursor)[0]):
        overlaps = _overlaps(frame, _take(cursor, len(Overlap._fields)))
        with function.when(overlaps & checks_overlap.ne(0)):
            function.ret(api.null)

    first_allocated = frame[_OPERANDS]
    result = function.variable(api.null)
    with function.loop() as proceed_if:  # a block that any failure leaves early
        with function.range(0, _take(cursor)[0]):
            made = _allocate(function, cursor)
            proceed_if(made.ne(0))
            _add_operand(frame, made, api.field(made, cpython.DATA).load("ptr"))
        with function.range(0, _take(cursor)[0]):
            launch = _take(cursor, _take(cursor)[0])
            proceed_if(function.call("run", "i32", launch, frame.at(_SLOTS)).eq(0))
        result.value = function.call("build", "ptr", template, frame)
        proceed_if(Value(function, "i1", "false"))
    with function.range(first_allocated, frame[_OPERANDS]) as index:
        api("Py_DecRef", frame.at(index + _OBJECTS).load("ptr"))
    function.ret(result.value)


def _overlaps(frame: Value, check: Value) -> Value:
    word = Overlap(*range(len(Overlap._fields)))
    written, other = frame[check[word.written] + _SLOTS], frame[check[word.other] + _SLOTS]
    meet = (written + check[word.written_low] < other + check[word.other_high]) & (
        other + check[word.other_low] < written + check[word.written_high]
    )
    return meet & ~(check[word.may_coincide].ne(0) & written.eq(other))


def _allocate(function: Function, cursor: Variable) -> Value:
    api, word = Api(function), Allocation(*range(len(Allocation._fields)))
    allocation = _take(cursor, len(word))
    allocator, rank = allocation.at(word.allocator).load("ptr"), allocation[word.rank]
    shape, strides = _take(cursor, rank), _take(cursor, rank)
    made = function.variable(api.null)
    with function.when(allocator.ne(0)):
        made.value = api("PyObject_CallNoArgs", allocator)
    with function.when(allocator.eq(0)):
        kind = (api.object("ndarray"), api.owned(allocation.at(word.dtype).load("ptr")))
        no_data = (api.null, Value(function, "i32", "0"), api.null)
        made.value = api(
            "PyArray_NewFromDescr", *kind, rank.cast("trunc", "i32"), shape, strides, *no_data
        )
    return made.value


def _define_build(function: Function) -> None:
    """The result that a template describes."""
    (template, frame), api = function.args, Api(function)
    with function.when(api.has_type(template, "int")):
        index = api("PyLong_AsSsize_t", template)
        function.ret(api.owned(frame.at(index + _OBJECTS).load("ptr")))
    with function.when(~api.has_type(template, "tuple")):
        function.ret(api.owned(template))
    size = api("PyTuple_Size", template)
    result = api("PyTuple_New", size)
    _fail_if_null(function, result)
    with function.range(0, size) as index:
        item = function.call("build", "ptr", api("PyTuple_GetItem", template, index), frame)
        with function.when(item.eq(0)):
            api("Py_DecRef", result)
            function.ret(item)
        api("PyTuple_SetItem", result, index, item)
    function.ret(result)
