"""How each primitive is written: as the ONNX operator for it, or else as a composition."""

from collections.abc import Container, Sequence

from eltwise.errors import FormatError
from eltwise.formats.onnx.compositions import COMPOSED
from eltwise.graph.dtypes import BOOL, FLOAT32
from eltwise.graph.node import Node, node, placeholders, substitute, topological
from eltwise.graph.symbol import Symbol
from eltwise.hosts.replay import in_common_operations

OPSET = 20  # the first with Gelu

_SAME_NAME = "add sub mul div neg abs where and or xor not sqrt floor ceil exp log pow sin cos tanh"
_RENAMED = {
    **{op: op.capitalize() for op in _SAME_NAME.split()},
    "lt": "Less",
    "le": "LessOrEqual",
    "eq": "Equal",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
}
# For float64 onnxruntime lacks these (or, for sigmoid, the tail), so there they are composed.
_SINGLE_ONLY = (
    *("erf", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh", "sigmoid"),
)


def check_expressible(results: Sequence[Node], inputs: Container[Node]) -> None:
    for item in topological(results, lambda item: () if item in inputs else item.args):
        if item.op == "nextafter":
            raise FormatError(f"ONNX cannot express {item.op}.")


def spelt(item: Node) -> Node:
    """The node itself if it can be written, or else one with its value that is nearer to that."""
    if item.op in ("array", "constant", "convert") or item.op[0].isupper():
        return item
    args = [Symbol(arg) for arg in item.args]
    if item.op == "where" and item.dtype is BOOL:  # onnxruntime has no Where for those
        return ((args[0] & args[1]) | (~args[0] & args[2])).node
    if item.op in _RENAMED or (item.op in _SINGLE_ONLY and item.dtype is FLOAT32):
        return node(_RENAMED.get(item.op, item.op.capitalize()), item.args, item.dtype, ())
    if item.op in COMPOSED:
        return COMPOSED[item.op](*args, *([] if item.attr is None else [item.attr])).node
    return _as_for_any_host(item)


def _as_for_any_host(item: Node) -> Node:
    places = placeholders(arg.dtype for arg in item.args)
    (common,) = in_common_operations((node(item.op, places, item.dtype, item.attr),), COMPOSED)
    if common.op == item.op:
        raise FormatError(f"ONNX cannot express {item.op}.")
    return substitute([common], dict(zip(places, item.args, strict=True)))[0]
