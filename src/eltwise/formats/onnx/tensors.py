"""What a model says about its tensors: their types and shapes, and the values of its constants."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.graph.dtypes import STORED, DType

_SPECIAL_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
ELEMENT_TYPES: dict[DType, int] = {
    dtype: TensorProto.DataType.Value(_SPECIAL_NAMES.get(name, name.upper()))
    for name, dtype in STORED.items()
}
DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}
_NUMBERS = {
    AttributeProto.FLOAT: np.float32,
    AttributeProto.FLOATS: np.float32,
    AttributeProto.INT: np.int64,
    AttributeProto.INTS: np.int64,
}


class Tensors:
    def __init__(self, graph: Any, folder: Path) -> None:
        self._folder = folder
        self._bytes_read = 0
        self._values: dict[str, Any] = {}
        self.dtypes: dict[str, DType | None] = {}
        self.shapes: dict[str, tuple[int | None, ...]] = {}
        # Read only when an element-wise node needs them: a model's weights may be huge.
        self.constants: dict[str, Any] = {}
        for info in (*graph.value_info, *graph.output, *graph.input):
            tensor = info.type.tensor_type
            self.dtypes[info.name] = DTYPES.get(tensor.elem_type)
            if tensor.HasField("shape"):
                self.shapes[info.name] = tuple(axis.dim_value or None for axis in tensor.shape.dim)
        for initializer in graph.initializer:
            self.define(initializer.name, initializer)

    def define(self, name: str, tensor: Any) -> None:
        self.constants[name] = tensor
        self.dtypes[name] = DTYPES.get(tensor.data_type)
        self.shapes[name] = tuple(tensor.dims)

    def is_number(self, name: str) -> bool:
        return name in self.constants and not self.shapes[name] and self.dtypes[name] is not None

    def length(self, name: str, axis: int) -> int | None:
        shape = self.shapes.get(name, ())
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def notes(self, names: Sequence[str]) -> dict[str, Any]:
        """Metadata for what has these inputs, so that it can be written before it is built."""
        ranks = [len(self.shapes[name]) if name in self.shapes else None for name in names]
        return {"onnx": {"dtypes": [str(self.dtypes.get(name)) for name in names], "ranks": ranks}}

    def value(self, name: str) -> Any:
        """The same array for every reader, which makes it one tied parameter."""
        if name not in self._values:
            self._values[name] = self._read(name)
        return self._values[name]

    def _read(self, name: str) -> Any:
        tensor = self.constants[name]
        dtype = self.dtypes[name]
        if dtype is None or min(tensor.dims, default=0) < 0:
            raise FormatError(f"the tensor {name!r} is damaged: it has a wrong type or shape.")
        size = math.prod(tensor.dims) * dtype.size
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                size = max(size, self._external_size(name, tensor))
            self._bytes_read += size
            limits.FILE_BYTES.check(self._bytes_read)
            return np.array(numpy_helper.to_array(tensor, str(self._folder)))
        except FormatError:
            raise
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise FormatError(f"the tensor {name!r} cannot be read: {error}") from error

    def _external_size(self, name: str, tensor: Any) -> int:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        folder = self._folder.resolve()
        target = (folder / location).resolve()  # through any symbolic link
        if not target.is_relative_to(folder):
            raise FormatError(
                f"the tensor {name!r} is kept in {location!r}, outside the model's folder."
            )
        if not target.is_file():
            raise FormatError(f"the tensor {name!r} is kept in {location!r}, which is missing.")
        return int(entries.get("length", target.stat().st_size))


def constant_of(node: Any) -> Any | None:
    """The tensor that a Constant node holds, unless it is sparse or text."""
    for attribute in node.attribute:
        if attribute.type == attribute.TENSOR:
            return attribute.t
        if attribute.type in _NUMBERS and not attribute.ref_attr_name:
            value = helper.get_attribute_value(attribute)
            return numpy_helper.from_array(np.array(value, _NUMBERS[attribute.type]))
    return None
