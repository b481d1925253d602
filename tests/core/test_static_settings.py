"""The settings of built-ins that are fixed at trace time."""

import numpy as np
import pytest

import eltwise as ew


def test_text_can_give_a_static_setting():
    x = np.array([[0.25, 16.0], [0.0, 0.0]])
    assert ew.parse("round(x, 1) + round(x, decimals=-1)")(x)[0].tolist() == [0.2, 36]
    assert ew.parse("glu(x, dim=-2)")(x).tolist() == [[0.125, 8]]
    with pytest.raises(ew.ParseError, match="whole number"):
        ew.parse("round(x, n)")


@pytest.mark.parametrize("decimals", [400, -400, 1.5])
def test_round_refuses_decimals_that_are_no_place(decimals):
    with pytest.raises(ew.ArgumentError, match="decimals"):
        ew.round(np.ones(2), decimals)
