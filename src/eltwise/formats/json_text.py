"""JSON text to typed values, within the limits."""

import difflib
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from eltwise.errors import FormatError
from eltwise.formats import limits

Shape = TypeVar("Shape")


def check_size(text: str) -> None:
    limits.JSON_ITEMS.check(sum(map(text.count, ",[{")))


def parsed(text: str, shape: type[Shape]) -> Shape:
    check_size(text)
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError as error:
        raise FormatError(f"{error}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"it is not valid JSON ({_with_line(str(error), text)}).") from None
    except RecursionError:
        raise FormatError(f"it has more than {limits.NESTING.most} levels of nesting.") from None


def converted(value: Any, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise FormatError(f"{error}.") from None


def report_unknown(place: str, given: Mapping[str, Any], known: Iterable[str]) -> None:
    """Warn of keys that the file's own system passes over, since they are usually misspelt."""
    names = list(known)
    for key in [key for key in given if key not in names][:10]:
        close = difflib.get_close_matches(key[:100], names, 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        warnings.warn(f"{place}: {key!r} is unknown, and has no effect.{hint}", stacklevel=2)


def _with_line(message: str, text: str) -> str:
    def line(match: re.Match[str]) -> str:
        return f", line {text.encode()[: int(match[1])].count(10) + 1}"

    return re.sub(r" \(byte (\d+)\)", line, message.removeprefix("JSON is malformed: "))
