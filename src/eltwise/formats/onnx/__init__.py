"""ONNX models: the element-wise operators on reading, and any formula on writing."""

from eltwise.formats.onnx.reader import read
from eltwise.formats.onnx.writer import write

__all__ = ["read", "write"]
