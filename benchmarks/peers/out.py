"""Passing `out=` to a function that may not take it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.cell import Call, one_or_tuple


def writing_into(function: Callable[..., Any], buffers: Sequence[Any]) -> Call | None:
    call = partial(function, out=one_or_tuple(buffers))
    try:
        call()
    except TypeError as error:  # native functions have no signature to ask
        if "keyword argument" in str(error) or "out=" in str(error):
            return None
        raise
    return call
