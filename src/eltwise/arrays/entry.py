"""The native entry of a call: from Python's arguments to a result without running any Python.

`dispatch(args, kwargs)` looks the call's key up in a table. It finds a program, which it runs, or a
callable, which it gives the operands. Anything else is a miss: an unknown key, a guard that no
longer holds, or an output that overlaps another operand.

`execute(*operands)` runs one program, and does not look for overlap.
A program is a tuple whose first item is the words that `program.py` describes.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from eltwise.arrays import cpython
from eltwise.arrays.cpython import Api, NativeMethod
from eltwise.arrays.frame import READERS, Frame, define_reading
from eltwise.arrays.program import Allocation, Notice, Order, Overlap
from eltwise.backends.cpu import runtime
from eltwise.backends.cpu.ir import Function, Module, Operand, Value, Variable
from eltwise.backends.cpu.jit import Library, keep_forever
from eltwise.locking import COMPILE_LOCK

Dispatch = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_TABLE, _ON_MISS, _GUARDS = range(3)  # what `dispatch` is bound to


def dispatch(
    table: Mapping[bytes, object],
    on_miss: Callable[[bytes | None, tuple[Any, ...], dict[str, Any]], Any],
    guards: list[tuple[object, ...]],
) -> Dispatch:
    """`on_miss` gets the key, which is None for a call that has none, and the arguments.

    The one item of `guards` alternates between a callable and the object that it must return.
    """
    bound: Dispatch = _load()["dispatch"].bind((table, on_miss, guards))
    return bound


def execute(program: tuple[Any, ...]) -> Callable[..., Any]:
    bound: Callable[..., Any] = _load()["execute"].bind(program)
    return bound


@cache
def _load() -> dict[str, NativeMethod]:
    with COMPILE_LOCK:
        own = {"run": runtime.load().addresses["run"], "object.readers": id(READERS)}
        names = ("dispatch", "execute")
        library = Library(
            f"entry {object.__basicsize__}", entry_source, names, cpython.symbols() | own
        )
    keep_forever((library, READERS))
    return {name: NativeMethod(name, library.addresses[name]) for name in names}


def entry_source() -> str:
    module = Module()
    define_reading(module)
    _define_build(module.define("build", "ptr", "ptr", "ptr"))
    _define_perform(module.define("perform", "ptr", "ptr", "ptr", "i64"))
    _define_dispatch(module.define("dispatch", "ptr", "ptr", "ptr", "i64"))
    _define_execute(module.define("execute", "ptr", "ptr", "ptr", "i64"))
    return str(module)


def _define_execute(function: Function) -> None:
    program, operands, count = function.args
    frame = Frame.allocate(function, keyed=False)
    with function.range(0, count) as index:
        frame.read(operands.at(index).load("ptr"))
    function.ret(function.call("perform", "ptr", program, frame.address, 0))


def _define_dispatch(function: Function) -> None:
    (owner, arguments, _), api = function.args, Api(function)
    args, kwargs = (arguments.at(index).load("ptr") for index in range(2))
    is_current = _guards_hold(api("PyList_GetItem", api("PyTuple_GetItem", owner, _GUARDS), 0))
    frame = Frame.allocate(function, keyed=True)
    frame.read(args)
    with api.each_entry(kwargs) as (name, value):
        frame.add_to_key(name)
        frame.read(value, 1)
    frame.read_library_state()

    key = function.variable(api.object("None"))
    with function.when(frame.has_key):
        key.value = frame.key()
        api.fail_if_null(key.value)
        found = api("PyDict_GetItem", api("PyTuple_GetItem", owner, _TABLE), key.value)
        with function.when(found.ne(0) & is_current):
            # Owned, since another thread may empty the table while the GIL is released.
            result = _follow(api.owned(found), frame)
            api("Py_DecRef", found)
            with function.when(result.ne(0) | api("PyErr_Occurred").ne(0)):
                api("Py_DecRef", key.value)
                function.ret(result)
    answer = api.call(api("PyTuple_GetItem", owner, _ON_MISS), key.value, args, kwargs)
    with function.when(key.value.ne(api.object("None"))):
        api("Py_DecRef", key.value)
    function.ret(answer)


def _guards_hold(guards: Value) -> Value:
    function, api = guards.function, Api(guards.function)
    broken = function.variable(0)
    count = api("PyTuple_Size", api.owned(guards))
    with function.range(0, count, 2) as index:
        now = api("PyObject_CallNoArgs", api("PyTuple_GetItem", guards, index))
        with function.when(now.ne(api("PyTuple_GetItem", guards, index + 1))):
            api("PyErr_Clear")
            broken.value = 1
        api("Py_DecRef", now)
    api("Py_DecRef", guards)
    return broken.value.eq(0)


def _follow(found: Value, frame: Frame) -> Value:
    function, api = found.function, Api(found.function)
    result = function.variable(api.null)

    def run_program() -> None:
        result.value = function.call("perform", "ptr", found, frame.address, 1)

    def call_delegate() -> None:
        result.value = api("PyObject_Vectorcall", found, frame.operands, frame.count, api.null)

    function.either(api.is_tuple(found), run_program, call_delegate)
    return result.value


def _take(cursor: Variable, words: Operand = 1) -> Value:
    """The address of the program's next words, which are then passed over."""
    address = cursor.value
    cursor.value = address.at(words)
    return address


def _take_record(cursor: Variable, record: Any) -> Any:
    """The next record, with the address of each field."""
    address = _take(cursor, len(record._fields))
    return record(*(address.at(index) for index in range(len(record._fields))))


def _define_perform(function: Function) -> None:
    """Run a program. Null without an exception means that an overlap check has failed."""
    (program, address, checks_overlap), api = function.args, Api(function)
    frame = Frame(address)
    frame.drop_key()  # what is allocated below needs only its address read
    cursor = function.variable(api("PyBytes_AsString", api("PyTuple_GetItem", program, 0)))
    template = _take(cursor).load("ptr")
    with function.range(0, _take(cursor)[0]):
        frame.add_operand(api.null, _take(cursor)[0])
    with function.range(0, _take(cursor)[0]):
        order = _take_record(cursor, Order)
        lower, upper = (frame.slots.at(field.load()).load("double") for field in order[:2])
        with function.when(function.emit("i1", f"fcmp ogt {lower}, {upper.text}")):
            function.ret(api("PyObject_CallNoArgs", order.refuse.load("ptr")))
    with function.range(0, _take(cursor)[0]):
        overlaps = _overlaps(frame, _take_record(cursor, Overlap))
        with function.when(overlaps & checks_overlap.ne(0)):
            function.ret(api.null)

    first_allocated = frame.count
    result = function.variable(api.null)
    with function.loop() as proceed_if:  # a block that any failure leaves early
        with function.range(0, _take(cursor)[0]):
            made = _allocate(function, cursor)
            proceed_if(made.ne(0))
            frame.read(made)
        with function.range(0, _take(cursor)[0]):
            notice = _take_record(cursor, Notice)
            answer = api.call(notice.notify.load("ptr"), frame.operand(notice.written.load()))
            proceed_if(answer.ne(0))
            api("Py_DecRef", answer)
        team = frame.team()
        with function.range(0, _take(cursor)[0]):
            launch = _take(cursor, _take(cursor)[0])
            proceed_if(function.call("run", "i32", launch, frame.slots, team).eq(0))
        result.value = function.call("build", "ptr", template, address)
        proceed_if(Value(function, "i1", "false"))
    with function.range(first_allocated, frame.count) as index:
        api("Py_DecRef", frame.operand(index))
    function.ret(result.value)


def _overlaps(frame: Frame, fields: Any) -> Value:
    check: Any = Overlap(*(field.load() for field in fields))
    written, other = frame.slots[check.written], frame.slots[check.other]
    starts_early = written + check.written_low < other + check.other_high
    ends_late = written + check.written_high > other + check.other_low
    result: Value = starts_early & ends_late & ~(check.may_coincide.ne(0) & written.eq(other))
    return result


def _allocate(function: Function, cursor: Variable) -> Value:
    api, allocation = Api(function), _take_record(cursor, Allocation)
    allocator, rank = allocation.allocator.load("ptr"), allocation.rank.load()
    geometry = (rank.cast("trunc", "i32"), _take(cursor, rank), _take(cursor, rank))
    made = function.variable(api.null)
    with function.when(allocator.ne(0)):
        made.value = api("PyObject_CallNoArgs", allocator)
    with function.when(allocator.eq(0)):
        kind = (api.object("ndarray"), api.owned(allocation.dtype.load("ptr")))
        no_data = (api.null, Value(function, "i32", "0"), api.null)
        made.value = api("PyArray_NewFromDescr", *kind, *geometry, *no_data)
    return made.value


def _define_build(function: Function) -> None:
    """The result that a template describes."""
    (template, address), api = function.args, Api(function)
    with function.when(api.has_type(template, "int")):
        function.ret(api.owned(Frame(address).operand(api("PyLong_AsSsize_t", template))))
    with function.when(~api.has_type(template, "tuple")):
        function.ret(api.owned(template))
    size = api("PyTuple_Size", template)
    result = api("PyTuple_New", size)
    api.fail_if_null(result)
    with function.range(0, size) as index:
        item = function.call("build", "ptr", api("PyTuple_GetItem", template, index), address)
        with function.when(item.eq(0)):
            api("Py_DecRef", result)
            function.ret(item)
        api("PyTuple_SetItem", result, index, item)
    function.ret(result)
