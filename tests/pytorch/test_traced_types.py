"""A traced value and its `dtype` are not PyTorch's own. Where that matters, the error says so."""

import pytest
import torch

import eltwise as ew


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        (lambda x: x + torch.finfo(x.dtype).eps, "x.dtype.eps"),
        (lambda x: x + torch.tensor(1.0, dtype=x.dtype), "plain number"),
        (lambda x: x * x.dtype.is_floating_point, "not PyTorch's"),
        (lambda x: x @ x, "element-wise functions"),
    ],
)
def test_the_error_has_the_line_and_a_remedy(formula, remedy):
    with pytest.raises(ew.TraceError, match=rf"(?s)test_traced_types.py:\d+.*{remedy}"):
        ew.fuse(formula)(torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["eps", "tiny", "max"])
def test_the_remedy_for_finfo_gives_its_values(dtype, name):
    op = ew.fuse(lambda x: x * getattr(x.dtype, name))
    assert op(torch.ones(1, dtype=dtype)).item() == getattr(torch.finfo(dtype), name)


def test_a_users_own_mistake_is_left_as_it_is():
    with pytest.raises(TypeError, match="NoneType") as raised:
        ew.fuse(lambda x: x * len(None))(torch.ones(3))
    assert not isinstance(raised.value, ew.EltwiseError)
