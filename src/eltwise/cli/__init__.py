"""The `eltwise` command. However it fails, the user gets one message and no traceback."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from eltwise.cli.text import printable
from eltwise.errors import EltwiseError

_KILLED = 128  # plus the signal's number is the status that a shell would report
_BROKEN_PIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give the exit status. Without `argv`, the process is ours to set up."""
    try:
        if argv is None:
            _set_up_process()
        from eltwise.cli.commands import dispatch

        try:
            dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            _flush_output()
    except KeyboardInterrupt:
        return _fail("interrupted", _KILLED + signal.SIGINT)
    except BrokenPipeError:  # the reader has all that it wanted, as `head` does
        return _KILLED + _BROKEN_PIPE
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(_message(error))
    return 0


def _set_up_process() -> None:
    # Unwinding removes a half-written file, which dying on the spot would leave behind.
    for number in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP")):
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(_KILLED + received))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: _as_message(f"warning: {message}")


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError:  # Python would try again at exit, and complain in its own words
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _message(error: Exception) -> str:
    if isinstance(error, EltwiseError | ModuleNotFoundError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return (
        f"unexpected {type(error).__name__}: {error}\n"
        "For the traceback, run it again as `python -X dev -m eltwise ...`."
    )


def _fail(message: str, status: int = 1) -> int:
    with suppress(OSError):
        print(_as_message(message), end="", file=sys.stderr)
    return status


def _as_message(text: str) -> str:
    return "eltwise: " + "".join(f"{printable(line)}\n" for line in text.splitlines())
