import numpy as np

import eltwise as ew
from tests.helpers import normal

LARGE = (16, 1024)  # enough to be given buffers


def on(context, rng, *shape, dtype=np.float32):
    return context.upload(normal(rng, *shape, dtype=dtype))


def values(array):
    return ew.Context.download(array).copy()


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(values(actual), values(expected), rtol=tolerance, atol=tolerance)


def scale(device, size=1024):
    """x * w, whose gradients are easy to state."""
    weights = np.linspace(1, 2, size, dtype=np.float32)
    return ew.Layer("scale", ew.multiply, parameters={"other": weights}, device=device)


def block(device, size=1024):
    network = ew.Network("block", inputs=("x", "skip"), device=device)
    network.add(ew.Layer("sum", ew.combine, activation="relu", coeffs=[0.5, 2]), "x", "skip")
    alpha = np.linspace(0.5, 1.5, size, dtype=np.float32)
    network.add(ew.Layer("wave", ew.snake, parameters={"alpha": alpha}), "sum")
    return network
