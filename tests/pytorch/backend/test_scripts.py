"""The example and the benchmark, at sizes that take a moment."""

import re

import pytest
import torch

from benchmarks import models
from examples import finetune_gpt2
from tests.pytorch.backend import architectures


def test_the_example_prints_equal_losses_and_fewer_saved_bytes(capsys):
    model, _ = architectures.gpt2()
    finetune_gpt2.compare(model, torch.randint(64, (4, 128)))
    printed = capsys.readouterr().out
    eager, ours = ([*map(float, line.split())] for line in re.findall(r" loss (.*)", printed))
    assert ours == pytest.approx(eager, abs=2e-4)
    eager, ours = map(float, re.findall(r"([\d.]+) MB saved", printed))
    assert ours < eager


def test_the_benchmark_measures_a_model_with_second_derivatives():
    measured = models.measure(models.WORKLOADS["pinn-wavelet"](), rounds=1, with_inductor=True)
    assert set(measured["seconds"]) == {models.EAGER, models.OURS}
    assert measured["saved bytes"][models.OURS] < measured["saved bytes"][models.EAGER]
