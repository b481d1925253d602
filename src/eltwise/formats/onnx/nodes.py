"""Checks one node against ONNX's schema, and finds the op that it stands for, if any."""

from typing import Any, NamedTuple

import onnx
from onnx import helper

from eltwise.errors import FormatError
from eltwise.formats.model import Meaning
from eltwise.formats.onnx import operators
from eltwise.formats.onnx.tensors import DTYPES, ELEMENT_TYPES, Tensors
from eltwise.formats.variadic import input_names
from eltwise.graph.dtypes import BOOL, DType
from eltwise.op import Op

VIEWS = ("Split", "Slice")  # element-wise only as the pieces that `split` gives
_TO_THE_END = 2**31 - 1
_BEFORE_OPSET_7 = {"broadcast", "consumed_inputs", "is_test"}


class Reading(NamedTuple):
    op: Op
    settings: dict[str, Any]
    operands: dict[str, str]  # the tensor for each of the op's other arguments
    outputs: tuple[str, ...]


def is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")


def _checked_schema(node: Any, opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    plain = type(node)()
    plain.CopyFrom(node)
    plain.ClearField("domain")  # the checker knows only the empty spelling
    try:
        onnx.checker.check_node(plain, context)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
        raise FormatError(str(error).partition("\n")[0]) from error
    return onnx.defs.get_schema(node.op_type, opset)


def reading_of(node: Any, opset: int, tensors: Tensors, used: set[str]) -> Reading | None:
    """None for a foreign node, which arithmetic on integers is too."""
    kind = node.op_type
    if not is_standard(node) or (kind not in operators.ELEMENT_WISE and kind not in VIEWS):
        return None
    schema = _checked_schema(node, opset)
    if schema.since_version > operators.NEWEST_VERSION:
        return None
    if opset < 7 and (kind == "PRelu" or _BEFORE_OPSET_7.intersection(schema.attributes)):
        raise FormatError(
            f"{kind} had other rules before opset 7. Convert the model with onnx.version_converter."
        )
    _check_types(node, schema, tensors)
    given = {name: item.default_value for name, item in schema.attributes.items()}
    given |= {attribute.name: attribute for attribute in node.attribute}
    attributes = {name: _plain(item) for name, item in given.items() if item.type}
    inputs, outputs = list(node.input), tuple(node.output)
    first = tensors.dtypes.get(inputs[0])
    if kind in VIEWS:
        view = _view(node, attributes, tensors) if _is_ours(first) else None
        return view and Reading(*view, {"x": inputs[0]}, outputs)

    op, settings = operators.op_for(kind, attributes)
    if kind in ("Cast", "CastLike"):
        target = tensors.dtypes.get(inputs.pop()) if inputs[1:] else DTYPES.get(attributes["to"])
        if target is None or not _is_ours(target):
            return None
        settings["to"] = target.name
        if tensors.is_number(inputs[0]):
            return Reading(op, settings, {"x": inputs[0]}, outputs)
    elif kind == "Dropout":
        mode = "".join(inputs[2:])
        if used.intersection(outputs[1:]) or (mode and not _is_false(mode, tensors)):
            return None
        inputs, outputs = inputs[:1], outputs[:1]
    arguments = input_names(len(inputs)) if kind in operators.VARIADIC else op.formula.named
    operands = {a: name for a, name in zip(arguments, inputs, strict=False) if name}
    dtypes = [tensors.dtypes.get(name) for name in operands.values()]
    if None in dtypes or not all(map(_is_ours, dtypes[:1] if kind == "Pow" else dtypes)):
        return None

    # A number has no type of its own, so where only numbers have the result's, it is stated.
    numbers = [tensors.is_number(name) for name in inputs]
    if kind == "Pow" and dtypes[0] is not dtypes[1] and (numbers[0] or not numbers[1]):
        op, settings = operators.mixed_pow, {"to": str(dtypes[0])}
    elif kind == "Where" and all(numbers[1:]):
        op, settings = operators.where_numbers, {"to": str(dtypes[1])}
    elif kind == "Clip" and len(operands) == 1 and not settings:
        op = operators.identity
    return Reading(op, settings, operands, outputs)


def _is_ours(dtype: DType | None) -> bool:
    return dtype is not None and (dtype.is_float or dtype is BOOL)


def _is_false(name: str, tensors: Tensors) -> bool:
    return tensors.is_number(name) and not tensors.value(name)


def _plain(attribute: Any) -> Any:
    if attribute.ref_attr_name:
        raise FormatError(f"its `{attribute.name}` refers to a function that it is not in.")
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_types(node: Any, schema: Any, tensors: Tensors) -> None:
    bound: dict[str, DType] = {}
    for position, name in enumerate(node.input):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if (dtype := tensors.dtypes.get(name)) is None:
            continue
        spelt = f"tensor({onnx.TensorProto.DataType.Name(ELEMENT_TYPES[dtype]).lower()})"
        # Exporters often give 16-bit floats to operators that list them only in later versions.
        if spelt not in formal.types and not (dtype.is_float and "tensor(float)" in formal.types):
            raise FormatError(f"{node.op_type} does not take {name!r}, which is {dtype}.")
        if bound.setdefault(formal.type_str, dtype) is not dtype:
            raise FormatError(
                f"{node.op_type} needs inputs of one type, but has {bound[formal.type_str]} and "
                f"{dtype} ({name!r})."
            )


def _view(node: Any, attributes: dict[str, Any], tensors: Tensors) -> Meaning | None:
    source, *rest = node.input
    if not all(name in tensors.constants for name in rest if name):
        return None
    lists: list[list[int]] = [tensors.value(name).ravel().tolist() if name else [] for name in rest]
    if node.op_type == "Split":
        sizes = lists[0] if lists else attributes.get("split", [])
        parts, axis = len(node.output), attributes["axis"]
        if len(set(sizes)) > 1 or (tensors.length(source, axis) or 0) % parts:
            return None
        return Meaning(operators.pieces, {"parts": parts, "axis": axis})
    match lists:
        case [[start], [end], [axis], [step]] if 0 <= start < step and 1 < step <= 64:
            length = tensors.length(source, axis)
            if end >= (length or _TO_THE_END) and not (length or 0) % step:
                return Meaning(operators.every_nth, {"start": start, "step": step, "axis": axis})
    return None
