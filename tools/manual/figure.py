"""The picture of each activation and its derivative, as eltwise computes them."""

import numpy as np
from matplotlib.figure import Figure

import eltwise as ew
from tools.manual.markdown import DOCS

PATH = DOCS / "images/activations.png"
_COLUMNS = 6
_DEFAULTS = (
    "relu relu6 squared_relu hardtanh hardsigmoid hardswish hardshrink softshrink sigmoid tanh "
    "softsign tanhshrink softplus logsigmoid silu mish gelu elu selu xielu"
)
CURVES = [
    *((name, {}) for name in _DEFAULTS.split()),
    ("gelu", {"approximate": "tanh"}),
    ("gelu", {"approximate": "sigmoid"}),
    ("celu", {"alpha": 2.0}),
    ("leaky_relu", {"negative_slope": 0.1}),
    ("prelu", {"weight": 0.25}),
    ("threshold", {"threshold": 1.0, "value": -1.0}),
    ("snake", {"alpha": 2.0}),
    ("snake_beta", {"alpha": 2.0, "beta": 1.0}),
]


def _broken_at_jumps(y: np.ndarray) -> np.ndarray:
    return np.where(abs(np.diff(y, prepend=y[0])) > 0.08, np.nan, y)


def draw() -> None:
    rows = -(-len(CURVES) // _COLUMNS)
    figure = Figure(figsize=(2.1 * _COLUMNS, 1.9 * rows), layout="constrained")
    panels = figure.subplots(rows, _COLUMNS).ravel()
    for panel, (name, settings) in zip(panels, CURVES, strict=False):
        op, x = getattr(ew, name), np.linspace(-4, 8 if name == "relu6" else 4, 2000)
        panel.axhline(0, color="0.85", linewidth=0.8)
        panel.axvline(0, color="0.85", linewidth=0.8)
        panel.plot(x, _broken_at_jumps(op(x, **settings)), color="#1f5fa8", label="value")
        slope = _broken_at_jumps(ew.grad(op)(x, **settings))
        panel.plot(x, slope, color="#d9731a", linewidth=1.2, label="derivative")
        caption = ", ".join(f"{key}={value}" for key, value in settings.items())
        panel.set_title(f"{name}\n{caption}".strip(), fontsize=9)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels[len(CURVES) :]:
        panel.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig(PATH, dpi=90, metadata={"Software": None})
