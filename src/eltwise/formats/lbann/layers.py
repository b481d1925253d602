"""What one `Layer` message computes."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from eltwise.errors import FormatError
from eltwise.formats import variadic
from eltwise.formats.lbann import formulas, schema
from eltwise.formats.lbann.messages import Outline, suggestion, unknown_operator
from eltwise.formats.lbann.operators import OPERATORS, check_bounds, description, settings_for
from eltwise.formats.model import Step
from eltwise.op import CATALOGUE, Op

# Fields of a layer that say how it is trained or placed, and not what it computes.
_IGNORED = (
    *("parallel_strategy", "grid_tag", "freeze", "weights_data"),
    *("num_neurons_from_data_reader", "top", "bottom", "type"),
)
_BUILTINS = {
    "relu": "relu",
    "identity": "positive",
    "split": "positive",
    "stop_gradient": "detach",
    "leaky_relu": "leaky_relu",
    "elu": "elu",
}
SUMS = {"sum": variadic.total, "hadamard": variadic.product, "weighted_sum": formulas.weighted_sum}
_ELEMENT_WISE = ("operator_layer", *schema.OLDER_LAYERS, *_BUILTINS, *SUMS)


def kind_of(layer: Any, outline: Outline) -> str:
    """The layer's type. A binary file gives only a number for one that is not in our schema."""
    spelt = (item.name for item in outline.fields if item.is_message and item.name not in _IGNORED)
    return layer.WhichOneof("layer_type") or next(spelt, "layer of another type")


def step_for(layer: Any, outline: Outline, name: str, inputs: tuple[str, ...] | None) -> Step:
    """Without `inputs`, the layer stands alone, and has those of its op."""
    kind = kind_of(layer, outline)
    if kind not in _ELEMENT_WISE:
        if hint := _misspelling(kind):
            raise FormatError(f"LBANN has no layer type `{kind}`.{hint}")
        return Step(name, kind, inputs or (), (name,))
    _check_spelling(outline, [*layer.DESCRIPTOR.fields_by_name, *_IGNORED], "a layer")
    options = getattr(layer, kind)
    for spelt in outline.named(kind):
        _check_spelling(spelt, options.DESCRIPTOR.fields_by_name, f"`{kind}`")
    facts: dict[str, Any] = {
        "datatype": _data_type(layer.datatype),
        "device_allocation": _choice(layer, "device_allocation", ("cpu", "gpu")),
        "data_layout": _choice(layer, "data_layout", ("data_parallel", "model_parallel")),
    }
    operator = schema.OLDER_LAYERS.get(kind)
    if kind == "operator_layer":
        operator, options = _unpacked(options.ops, outline, facts)
    if operator == "LogSoftmax" or facts["datatype"] not in schema.REAL_TYPES:
        return Step(name, f"{facts['datatype']} {operator or kind}", inputs or (), (name,))

    fields = {field: getattr(options, field) for field in options.DESCRIPTOR.fields_by_name}
    metadata: dict[str, Any] = {"lbann": facts}
    if operator is None:
        op, settings = _plain_layer(kind, fields, len(inputs or ()))
    else:
        entry, dtype = OPERATORS[operator], schema.REAL_TYPES[facts["datatype"]]
        op, settings = entry.op, settings_for(operator, fields)
        if operator == "Clamp":
            check_bounds(settings["min"], settings["max"])
        facts |= {"type": entry.type, "backprop_requirements": entry.backprop_requirements}
        on_gpu = facts["device_allocation"] == "gpu"
        metadata["description"] = description(operator, settings, dtype, on_gpu=on_gpu)
    wanted = tuple(argument for argument in op.formula.required if argument not in settings)
    if kind in SUMS:
        wanted = variadic.input_names(len(inputs or ()))
    if inputs is not None and len(inputs) != len(wanted):
        raise FormatError(
            f"{operator or kind} takes {len(wanted)} parent{'s' * (len(wanted) != 1)}, but it has "
            f"{len(inputs)}: {list(inputs)}."
        )
    return Step(
        name, operator or kind, inputs or wanted, (name,), op, settings, {}, metadata, wanted
    )


@lru_cache(maxsize=256)
def _misspelling(kind: str) -> str:
    """None of LBANN's other layer types comes this near to an element-wise one."""
    return suggestion(kind[:100].lower(), _ELEMENT_WISE, 0.85)


def _unpacked(operators: Any, outline: Outline, facts: dict[str, str]) -> tuple[str, Any]:
    """The name and the message of the layer's one operator, which must agree with its layer."""
    if len(operators) != 1:
        raise FormatError(f"an operator layer holds exactly one of `ops`, not {len(operators)}.")
    (operator,) = operators
    spellings = [item for held in outline.named("operator_layer") for item in held.named("ops")]
    for spelt in spellings:
        _check_spelling(spelt, operator.DESCRIPTOR.fields_by_name, "an operator")
    message = operator.parameters.type_url.replace("/", ".").rpartition(".")[2]
    for parameters in (item for spelt in spellings for item in spelt.named("parameters")):
        _check_spelling(parameters, ("type_url", "value", message), "`parameters`")
    if not message:
        raise FormatError("its operator has no `parameters`, which say which operator it is.")
    name = message.removesuffix("Operator")
    if name == message or name not in (*OPERATORS, "LogSoftmax"):
        raise FormatError(unknown_operator(message))

    options = schema.new(message)
    try:
        options.ParseFromString(operator.parameters.value)
    except DecodeError as error:
        raise FormatError(f"the `value` of its {message} is damaged.") from error
    if unknown := UnknownFieldSet(options):
        raise FormatError(f"its {message} has no field {unknown[0].field_number} of that type.")
    for spelt in outline.descendants():
        if spelt.name == message:
            _check_spelling(spelt, options.DESCRIPTOR.fields_by_name, message)

    for side in ("input_datatype", "output_datatype"):
        found = _data_type(getattr(operator, side))
        if found != facts["datatype"] and facts["datatype"] in schema.REAL_TYPES:
            raise FormatError(f"its `{side}` is {found}, but its layer's is {facts['datatype']}.")
    # The default device depends on how LBANN was built, and so agrees with either.
    if operator.device_allocation:
        device = _enum(schema.DEVICES, operator.device_allocation, "device").lower()
        if (own := facts["device_allocation"]) not in ("", device):
            raise FormatError(f"its operator is on the {device}, but its layer on the {own}.")
        facts["device_allocation"] = device
    return name, options


def _plain_layer(kind: str, fields: dict[str, Any], count: int) -> tuple[Op, dict[str, Any]]:
    if kind in _BUILTINS:  # here 0 stands for the default, which is also ours
        return CATALOGUE[_BUILTINS[kind]], {name: value for name, value in fields.items() if value}
    if not count:
        raise FormatError(f"{kind} needs at least one parent.")
    if kind != "weighted_sum":
        return SUMS[kind], {}
    words = [word for entry in fields["scaling_factors"] for word in str(entry).split()]
    try:
        factors = tuple(map(float, words))
    except ValueError:
        raise FormatError(f"its `scaling_factors` are not all numbers: {words[:10]}.") from None
    if len(factors) != count:
        raise FormatError(f"it has {len(factors)} `scaling_factors` for {count} parents.")
    return SUMS[kind], {"scaling_factors": factors}


def _check_spelling(outline: Outline, known: Collection[str], owner: str) -> None:
    for item in outline.fields:
        if item.name not in known:
            hint = suggestion(item.name, known)
            raise FormatError(f"line {item.line}: {owner} has no field `{item.name}`.{hint}")


def _enum(names: tuple[str, ...], number: int, meaning: str) -> str:
    if not 0 <= number < len(names):
        raise FormatError(f"{number} is not a {meaning}. Choose among {', '.join(names)}.")
    return names[number]


def _data_type(number: int) -> str:
    return _enum(schema.DATA_TYPES, number, "data type") if number else "FLOAT"


def _choice(layer: Any, field: str, choices: tuple[str, ...]) -> str:
    value: str = getattr(layer, field)
    if value.lower() not in ("", *choices):
        raise FormatError(f"its `{field}` is {value!r}. Choose {' or '.join(choices)}.")
    return value.lower()
