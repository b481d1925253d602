"""Making and running ONNX files with ONNX's own tools."""

import onnx
import pytest
from onnx import helper, numpy_helper, parser


def model_file(folder, text, opset=20, **initializers):
    """A file from ONNX's text syntax for a graph."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in initializers.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def run(model, *inputs):
    """The results in onnxruntime, of a model that has passed the checker."""
    runtime = pytest.importorskip("onnxruntime")
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    onnx.checker.check_model(model, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(model.SerializeToString(), options)
    names = [item.name for item in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def with_all_tensors(model):
    """The model with every result as an output."""
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.output.extend(model.graph.value_info)
    return model


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]


def type_of(info):
    return helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
