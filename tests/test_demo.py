import re

import numpy as np

from examples import digits


def test_the_demo_learns_the_digits(capsys):
    digits.main()
    accuracies = dict(re.findall(r"(\w+) +test accuracy ([\d.]+)%", capsys.readouterr().out))
    assert float(accuracies["eltwise"]) >= 95
    assert abs(float(accuracies["eltwise"]) - float(accuracies["NumPy"])) <= 0.5


def test_both_sides_of_the_demo_do_the_same_work(rng):
    x, grad = rng.standard_normal((2, 37, 19))
    bias, beta = rng.standard_normal((2, 19))
    ours, plain = (
        (activation(x, bias, beta), *activation.backward(x, bias, beta, grad=grad))
        for activation in (digits.swish, digits.NumPySwish())
    )
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)
