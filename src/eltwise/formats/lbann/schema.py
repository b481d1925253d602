"""The part of LBANN's protobuf schema that concerns element-wise layers, built at run time."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

from eltwise.formats.lbann.operators import OPERATORS
from eltwise.graph.dtypes import FLOAT16, FLOAT32, FLOAT64

PACKAGE = "lbann_data"
DATA_TYPES = ("DEFAULT_DATATYPE", "FLOAT", "DOUBLE", "FP16", "COMPLEX_FLOAT", "COMPLEX_DOUBLE")
REAL_TYPES = {"FLOAT": FLOAT32, "DOUBLE": FLOAT64, "FP16": FLOAT16}
DEVICES = ("DEFAULT_DEVICE", "CPU", "GPU")

# Layer types that have no options which concern us, with their field numbers.
_PLAIN_LAYERS = {
    "slice": 53,
    "split": 54,
    "sum": 55,
    "cross_grid_sum_slice": 56,
    "cross_grid_sum": 57,
    "hadamard": 60,
    "dummy": 68,
    "stop_gradient": 69,
    "identity": 181,
    "relu": 184,
    "external": 314,
}
# Up to version 0.102 an operator was a layer type of its own, as in `sigmoid {}`.
OLDER_LAYERS = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", name.replace("ErfInv", "Erfinv")).lower(): name
    for name, entry in OPERATORS.items()
    if name == "Clamp" or not entry.fields
}
_UNUSED_NUMBERS = 10_000  # for those, which are read from text only

Fields = Mapping[str, tuple[int, str]]  # name: (number, type)

_LAYER_TYPES: Fields = {
    "input": (20, "Input"),
    "operator_layer": (21, "OperatorLayer"),
    "weighted_sum": (58, "WeightedSum"),
    "elu": (180, "Elu"),
    "leaky_relu": (182, "LeakyRelu"),
    **{name: (number, "Empty") for name, number in _PLAIN_LAYERS.items()},
    **{
        field: (number, f"{name}Operator")
        for number, (field, name) in enumerate(OLDER_LAYERS.items(), _UNUSED_NUMBERS)
    },
}
_MESSAGES: Mapping[str, Fields] = {
    "LbannPB": {"model": (2, "Model")},
    "Model": {
        "objective_function": (2, "ObjectiveFunction"),
        "name": (3, "string"),
        "metric": (5, "repeated Metric"),
        "layer": (10, "repeated Layer"),
    },
    "ObjectiveFunction": {"layer_term": (1, "repeated LayerTerm")},
    "LayerTerm": {"layer": (2, "string")},
    "Metric": {"layer_metric": (11, "LayerMetric")},
    "LayerMetric": {"layer": (1, "string")},
    "Layer": {
        "name": (1, "string"),
        "parents": (2, "repeated string"),
        "children": (3, "repeated string"),
        "weights": (4, "repeated string"),
        "device_allocation": (5, "string"),
        "datatype": (6, "DataType"),
        "hint_layer": (10, "string"),
        "data_layout": (11, "string"),
        **_LAYER_TYPES,
    },
    "Empty": {},
    "Input": {"data_field": (1, "string")},
    "WeightedSum": {"scaling_factors": (1, "repeated double")},
    "Elu": {"alpha": (1, "double")},
    "LeakyRelu": {"negative_slope": (1, "double")},
    "OperatorLayer": {"ops": (1, "repeated Operator")},
    "Operator": {
        "input_datatype": (1, "DataType"),
        "output_datatype": (2, "DataType"),
        "device_allocation": (3, "DeviceAllocation"),
        "parameters": (4, ".google.protobuf.Any"),
    },
    "LogSoftmaxOperator": {},
    **{
        f"{name}Operator": {
            field: (number, "bool" if field.startswith("constant_if") else "double")
            for number, field in enumerate(entry.fields, 1)
        }
        for name, entry in OPERATORS.items()
    },
}


@cache
def pool(factors_as_text: bool, /) -> Any:
    """A pool of our own, so that LBANN's Python package can be loaded beside it.

    Older files give a weighted sum's factors as one string.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name="lbann.proto", package=PACKAGE, syntax="proto3", dependency=[any_pb2.DESCRIPTOR.name]
    )
    for name, values in (("DataType", DATA_TYPES), ("DeviceAllocation", DEVICES)):
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values):
            enum.value.add(name=value, number=number)
    messages = dict(_MESSAGES)
    if factors_as_text:
        messages["WeightedSum"] = {"scaling_factors": (1, "repeated string")}
    for name, fields in messages.items():
        _declare(file.message_type.add(name=name), fields)
    result = descriptor_pool.DescriptorPool()
    result.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    result.Add(file)
    return result


def _declare(message: Any, fields: Fields) -> None:
    if message.name == "Layer":
        message.oneof_decl.add(name="layer_type")
    for name, (number, declared) in fields.items():
        repeated, _, kind = declared.rpartition(" ")
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        if kind in ("string", "double", "bool"):
            field.type = field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            is_enum = kind in ("DataType", "DeviceAllocation")
            field.type = field.TYPE_ENUM if is_enum else field.TYPE_MESSAGE
            field.type_name = kind if kind.startswith(".") else f".{PACKAGE}.{kind}"
        if message.name == "Layer" and name in _LAYER_TYPES:
            field.oneof_index = 0


def new(name: str, factors_as_text: bool = False, /, **fields: Any) -> Any:
    """A message, by its unqualified name."""
    descriptor = pool(factors_as_text).FindMessageTypeByName(f"{PACKAGE}.{name}")
    return message_factory.GetMessageClass(descriptor)(**fields)
