"""Reuses the memory of large results, which otherwise cost more in page faults than in arithmetic.

The pool remembers the blocks that results were made in, and hands one out again once nothing else
refers to it. Forgetting a block that is in use is harmless: it is freed with its last user.
"""

import sys
from collections.abc import Callable
from typing import Any

SMALLEST_POOLED = 1 << 19  # the C allocator reuses smaller ones well
MAX_BYTES = 1 << 30
_MAX_BLOCKS = 128

# (kind, size, block), the most recently used last. The list is replaced, never changed, and a
# thread that is looking at a block makes it look taken. So there is no lock to deadlock in a
# finaliser or to inherit in a fork.
_blocks: list[tuple[object, int, Any]] = []


def _references_when_free() -> int:
    block = (object(), None)
    memory, _ = block
    return sys.getrefcount(memory)


# What `getrefcount` says of an object that only its block, and the asking function, refer to.
REFERENCES_WHEN_FREE = _references_when_free()


def allocate(
    kind: object, size: int, reuse: Callable[[Any], Any], make: Callable[[], tuple[Any, Any]]
) -> Any:
    """An array from `reuse(block)`, which is None for a block in use, or else from `make()`.

    `make` returns a new block of this kind and size, and an array in it.
    """
    global _blocks
    blocks = _blocks
    for entry in reversed(blocks):
        if entry[1] == size and entry[0] is kind and (array := reuse(entry[2])) is not None:
            if entry is not blocks[-1]:
                _blocks = [other for other in _blocks if other is not entry] + [entry]
            return array
    blocks = entry = None  # type: ignore[assignment]  # or `release_memory` could not free them
    try:
        block, array = make()
    except (MemoryError, RuntimeError):  # PyTorch raises the second
        release_memory()
        block, array = make()
    if size <= MAX_BYTES:
        kept, total = [(kind, size, block)], size
        for entry in reversed(_blocks):
            total += entry[1]
            if total > MAX_BYTES or len(kept) == _MAX_BLOCKS:
                break
            kept.append(entry)
        _blocks = kept[::-1]
    return array


def forget(kind: object, is_useless: Callable[[int, Any], bool]) -> None:
    global _blocks
    _blocks = [entry for entry in _blocks if entry[0] is not kind or not is_useless(*entry[1:])]


def release_memory() -> None:
    """Give back the memory kept for future results (at most 1 GiB). Live arrays are untouched."""
    global _blocks
    _blocks = []
