import copy

import pytest
import torch
from transformers.activations import ACT2CLS, ACT2FN

from eltwise.hosts.pytorch.backend import FusionReport
from tests.pytorch.backend import architectures as arch
from tests.pytorch.backend.comparing import (
    EVERYTHING,
    assert_close,
    assert_same,
    compare,
    leaf,
    reasons,
    regions,
    run,
)

GELU = "mul pow mul add mul tanh add mul"
# How often each region must appear.
EXPECTED = {
    arch.dac: {"add reciprocal mul sin pow mul add": 16},
    arch.gpt2: {GELU: 2},
    arch.llama: {"silu mul": 2, "add rsqrt mul to mul": 5, "mul mul add": 4},
    arch.gpt_oss: {"slice slice clamp clamp mul sigmoid mul add mul": 2},
    arch.apertus: {"softplus softplus add gt mul mul mul add min expm1 sub mul mul add where": 2},
    arch.convnext: {"gelu": 2},
}


@pytest.mark.parametrize("build", EXPECTED, ids=lambda build: build.__name__)
def test_an_architecture_is_fused_and_matches_eager(build):
    model, inputs = build()
    found = regions(compare(model, tolerance=1e-3, **inputs))
    assert {region: found.count(region) for region in EXPECTED[build]} == EXPECTED[build]


def test_resnets_shortcuts_are_left_alone_but_can_be_fused_without_saving_more():
    model, inputs = arch.resnet()
    assert "no faster" in reasons(compare(model, tolerance=1e-3, **inputs), "relu")
    report = compare(model, tolerance=1e-3, options=EVERYTHING, **inputs)
    assert [item.bytes_freed for item in report.fused if "iadd" in item.operations] == [0, 0]


@pytest.mark.parametrize("name", [name for name in ACT2CLS if name != "linear"])
def test_every_activation_becomes_one_op(name):
    layers = torch.nn.Sequential(torch.nn.Linear(6, 16), ACT2FN[name], torch.nn.Linear(16, 2))
    report = compare(layers.double(), 5 * leaf(4, 6).detach(), options=EVERYTHING)
    assert len(report.fused) == 1
    assert [item.operation for item in report.left] == ["linear", "linear"]


def test_the_linear_activation_still_returns_its_input():
    assert compare(ACT2FN["linear"], leaf(4), options=EVERYTHING).fused == []


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_with_dropout_gives_eagers_gradients(use_reentrant):
    model, inputs = arch.gpt2(dropout=0.3)
    twin = copy.deepcopy(model)
    for each in (model, twin):
        each.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    with FusionReport() as report:
        for each in (model, torch.compile(twin, backend="eltwise")):
            torch.manual_seed(1)
            each(**inputs).logits.square().mean().backward()
    gradients = [[p.grad for p in each.parameters()] for each in (twin, model)]
    assert_close(*gradients, tolerance=1e-4)
    assert GELU in regions(report)


def test_one_dynamic_graph_serves_every_batch_and_length():
    model, _ = arch.gpt2()
    compiled = torch.compile(model, backend="eltwise", dynamic=True)
    with FusionReport() as report:
        for shape in [(3, 10), (5, 17), (2, 40)]:
            inputs, parameters = arch.tokens(*shape), list(model.parameters())
            outcomes = [run(each, (), inputs, parameters) for each in (compiled, model)]
            assert_same(*outcomes, tolerance=1e-4)
    assert regions(report).count(GELU) == 2


def test_autocast_keeps_eagers_types():
    model, inputs = arch.llama()
    with torch.autocast("cpu", torch.bfloat16):
        assert "silu mul" in regions(compare(model, tolerance=0.05, **inputs))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode):
    model, inputs = arch.gpt2()
    with mode():
        assert regions(compare(model.eval(), tolerance=1e-5, **inputs)).count(GELU) == 2


def test_the_state_dict_is_kept_and_loading_one_takes_effect():
    (model, inputs), (other, _) = arch.gpt2(), arch.gpt2()
    model.eval().compile(backend="eltwise")
    model(**inputs)
    assert list(model.state_dict()) == list(other.state_dict())
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model(**inputs).logits, other.eval()(**inputs).logits)
