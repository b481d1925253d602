"""ONNX's own test cases, for each element-wise operator on floats and booleans."""

import importlib
import pkgutil

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.backend.test.case import node as onnx_cases

import eltwise as ew
from eltwise.formats.onnx.operators import ELEMENT_WISE
from tests.formats.helpers import as_tuple
from tests.formats.onnx.models import type_of

OURS = ("float16", "bfloat16", "float32", "float64", "bool")
KINDS = sorted(kind for kind in ELEMENT_WISE if onnx.defs.has(kind))
KINDS.remove("Equal")  # whose cases are all on integers and strings


@pytest.fixture(scope="module")
def cases():
    """Importing an operator's module makes its cases. Importing all of them takes far longer."""
    wanted = {kind.lower() for kind in KINDS} | {"greaterequal", "lessequal"}
    with np.errstate(all="ignore"):
        for module in pkgutil.iter_modules(onnx_cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{onnx_cases.__name__}.{module.name}")
    return onnx_cases._NodeTestCases


def applies(case):
    graph = case.model.graph
    if not all(info.type.HasField("tensor_type") for info in graph.input):
        return False
    if any(node.op_type == "If" for node in graph.node):  # as in the expansion of Selu
        return False
    data = [graph.input[0], *graph.output]
    is_random = "training" in case.name or "mask" in case.name  # of Dropout
    return not is_random and all(type_of(info).name in OURS for info in data)


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if type(v) is onnx.TensorProto else v for v in values]


@pytest.mark.parametrize("kind", KINDS)
def test_node_cases(kind, cases, tmp_path):
    plain = [c.name for c in cases if [n.op_type for n in c.model.graph.node] == [kind]]
    # Many also come expanded into the simpler operators that define them.
    own = [case for case in cases if case.name.partition("_expanded")[0] in plain and applies(case)]
    assert own
    for case in own:
        onnx.save(case.model, tmp_path / "case.onnx")
        network = ew.load(tmp_path / "case.onnx")
        for inputs, outputs in case.data_sets:
            results = as_tuple(network.fused(*arrays(inputs), *network.parameters.values()))
            for result, expected in zip(results, arrays(outputs), strict=True):
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case.name
                assert_allclose(
                    result.astype(float),
                    expected.astype(float),
                    rtol=2**-6 if expected.dtype.name == "bfloat16" else case.rtol,  # as ONNX does
                    atol=case.atol,
                    err_msg=case.name,
                )
