"""The routines that stage blocks. `test_layouts.py` runs them, on each x86 level."""

import itertools

from eltwise.backends.cpu import movers
from tests.core.test_targets import AARCH64, unresolved


def test_movers_for_aarch64_need_no_library():
    walks = [(4, 1, 3), (0, 1, 3), (40, 1, 9), (1, 0, 9), (1, 50, 9), (50, 3, 9)]  # in elements
    chosen = {
        movers.choose_copy(AARCH64, size, down * size, across * size, columns, writes=False)
        for size, (down, across, columns) in itertools.product((1, 2, 4, 8), walks)
    }
    for routine, size in itertools.product((movers.sum_rows, movers.sum_columns), (4, 8)):
        chosen.add(movers.Mover(routine, size, AARCH64.vector_bytes // size))
    assert len({mover.routine for mover in chosen}) == 7
    for mover in chosen:
        assert unresolved(mover.source()) == set()
