"""Pickles an op by name if it can be imported, and otherwise with its formula's code."""

import copyreg
import io
import pickle
import sys
from functools import partial
from types import FunctionType
from typing import Any


def reduce_op(op: Any) -> str | tuple[Any, ...]:
    if _is_importable(op):
        return str(op.__qualname__)
    if not isinstance(op.formula.function, FunctionType | partial):
        return _by_state(op)  # so that a method stays bound to the object that is being pickled
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Keeps every op that this one leads to in one stream, so that cycles come to an end."""

        def reducer_override(self, value: Any) -> Any:
            if type(value) is type(op) and not _is_importable(value):
                return _by_state(value)
            return super().reducer_override(value)

    stream = io.BytesIO()
    Pickler(stream).dump(op)
    return pickle.loads, (stream.getvalue(),)


def _by_state(op: Any) -> tuple[Any, ...]:
    return copyreg.__newobj__, (type(op),), op.__getstate__()  # type: ignore[attr-defined]


def _is_importable(op: Any) -> bool:
    # Another program has another __main__.
    module = sys.modules.get(op.__module__) if op.__module__ != "__main__" else None
    return getattr(module, op.__qualname__, None) is op
