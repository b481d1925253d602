"""Models train on four processes to the weights that they reach on one."""

import copy
import re
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from eltwise.hosts.pytorch.backend import FusionReport
from tests.helpers import ROOT
from tests.pytorch.distributed.checks import kernels_only
from tests.pytorch.distributed.ranks import SIZE, mesh, on_every_rank
from tests.pytorch.helpers import gated, plain_gated, plain_snake, snake

HIDDEN = 8192  # so that a block fills a bucket of DDP, and Dynamo splits its graph


class Block(nn.Module):
    def __init__(self, snake, gated):
        super().__init__()
        self.snake, self.gated = snake, gated
        self.up, self.down = nn.Linear(6, 2 * HIDDEN), nn.Linear(HIDDEN, 6)
        self.alpha = nn.Parameter(torch.rand(6) + 0.5)

    def forward(self, x):
        return self.snake(self.down(self.gated(self.up(x), 0.25)), self.alpha)


def network(*functions):
    torch.manual_seed(0)
    return nn.Sequential(Block(*functions), Block(*functions)).double()


def under_ddp(model):
    return DistributedDataParallel(model, bucket_cap_mb=1), SIZE


def under_fsdp(model, on=None):
    on = on or mesh(4)
    for module in (*model, model):
        fully_shard(module, mesh=on, reshard_after_forward=True)
    return model, on.size()


def under_fsdp_and_tp(model):
    for block in model:
        layers = {"up": ColwiseParallel(use_local_output=False), "down": RowwiseParallel()}
        parallelize_module(block, mesh(2, 2)["tp"], layers)
    return under_fsdp(model, mesh(2, 2)["dp"])


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9, foreach=False)
    for x in batches:
        optimiser.zero_grad()
        (model(x) - x.cos()).square().mean().backward()
        optimiser.step()


def assert_trains_alike(model, shares):
    alone, batches = network(plain_snake, plain_gated), torch.randn(4, 8, 6, dtype=torch.float64)
    initial = copy.deepcopy(alone)
    train(alone, batches)
    with kernels_only():
        train(model, batches.chunk(shares, 1)[dist.get_rank() * shares // SIZE])
    for ours, theirs, start in zip(*(m.parameters() for m in (model, alone, initial)), strict=True):
        whole = ours.full_tensor() if isinstance(ours, DTensor) else ours
        torch.testing.assert_close(whole, theirs, rtol=1e-11, atol=1e-12)
        assert not torch.allclose(theirs, start)


@pytest.mark.parametrize("parallel", [under_ddp, under_fsdp, under_fsdp_and_tp])
@on_every_rank
def test_a_model_that_uses_our_ops(parallel):
    assert_trains_alike(*parallel(network(snake, gated)))


@pytest.mark.parametrize("blockwise", [False, True])
@pytest.mark.parametrize("parallel", [under_ddp, under_fsdp])
@on_every_rank
def test_a_model_that_uses_the_compile_backend(parallel, blockwise):
    blocks = network(plain_snake, plain_gated)
    model, shares = parallel(blocks)
    for module in blocks if blockwise else [model]:
        module.compile(backend="eltwise", options={"fuse": "all"})
    with FusionReport() as report:
        assert_trains_alike(model, shares)
    fused = {name for region in report.fused for name in region.operations}
    assert {"sin", "silu"} <= fused, str(report)
    assert "subclass" not in str(report)


def test_the_example_runs_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*command, "examples/sharded_training.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    first, last = map(float, re.findall(r"\d+\.\d{4}", done.stdout))
    assert last < first / 4
    assert float(done.stdout.split()[-1]) < 1e-10
