"""A progress bar, shown only on a terminal, and only once the work has taken a moment."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 0.3


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives the function to tell how much more is done. The work does not need the bar."""
    if not (sys.stderr and sys.stderr.isatty() and importlib.util.find_spec("tqdm")):
        yield lambda done: None
        return
    from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]

    with tqdm(
        total=total, unit=unit, unit_scale=unit == "B", delay=_DELAY_SECONDS, leave=False
    ) as bar:
        yield bar.update
