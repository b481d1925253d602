"""What components and their inputs may be called, and what an op calls them."""

import keyword
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence

from eltwise.calls.formula import RESERVED
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.layers.errors import DuplicateNameError

MAX_NAME_LENGTH = 1024


def checked_name(name: object) -> str:
    """Any printable text will do, since model files have names such as "/0/act:1"."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"A name must be a string, not a {type(name).__name__}.")
    if len(name) > MAX_NAME_LENGTH or not name.isprintable() or not name.strip():
        raise ArgumentError(
            f"{reprlib.repr(name)} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable "
            "characters, not all of them spaces."
        )
    return name


def checked_inputs(owner: str, names: str | Iterable[str]) -> tuple[str, ...]:
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    inputs = tuple(map(checked_name, (names,) if is_one else names))
    for name, count in Counter(inputs).items():
        if count > 1:
            raise DuplicateNameError(f"{owner} has {count} inputs called {name!r}. Rename one.")
    return inputs


def identifiers(names: Sequence[str]) -> list[str]:
    """Distinct parameter names for an op, as like the given ones as Python allows."""
    taken = dict.fromkeys(RESERVED)
    for position, name in enumerate(names):
        plain = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
        while plain in taken or keyword.iskeyword(plain):
            plain += f"_{position}"
        taken[plain] = None
    return list(taken)[len(RESERVED) :]
