"""The network in `version1.eltwise`, and in NumPy what it must compute in every release.

The file is never written again: it stands for the files that users have.
"""

from pathlib import Path

import numpy as np

import eltwise as ew
from eltwise.graph.primitives import with_slopes
from eltwise.layers import Layer, Network

PATH = Path(__file__).with_suffix(".eltwise")
ALPHA = np.array([0.5, 1.5, 2.0], np.float32)


@ew.fuse
def rounded_halves(packed, scale):
    """Pieces, two results, a stated slope, and a constant that depends on the type."""
    a, b = ew.split(packed, 2)
    return with_slopes(ew.round(a * scale), (a, 3.0)), ew.where(b > 0.1, b**2, packed.dtype.eps)


@ew.fuse
def wave(x, alpha):
    return x + ew.sin(alpha * x) ** 2 / alpha


def network():
    inner = Network("inner", ("p", "q"))
    inner.add(Layer("mix", ew.combine, coeffs=(0.5, 2.0), activation="tanh"), "p", "q")
    inner.add(Layer("wave", wave, parameters={"alpha": ALPHA.copy()}), "mix")
    outer = Network("block", ("x",), device="cpu")
    outer.add(Layer("halves", rounded_halves, scale=4), "x")
    outer.add(Layer("floor", ew.clamp, min=-1, max=np.inf), ("halves", 0))
    outer.add(inner, "floor", ("halves", 1))
    outer.metadata["note"] = {"größe": [1, 2.5, None, True, -np.inf]}
    return outer


def value_and_slope(x):
    eps, x = np.finfo(x.dtype).eps, x.astype(np.float64)
    a, b = np.split(x, 2, -1)
    rounded = np.rint(4 * a)
    mix = np.tanh(0.5 * np.maximum(rounded, -1) + 2 * np.where(b > 0.1, b**2, eps))
    through = (1 + np.sin(2 * ALPHA * mix)) * (1 - mix**2)
    slopes = [through * 0.5 * 3 * (rounded >= -1), through * 2 * 2 * b * (b > 0.1)]
    return mix + np.sin(ALPHA * mix) ** 2 / ALPHA, np.concatenate(slopes, -1)
