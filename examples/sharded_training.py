"""Trains a small network with data and tensor parallelism, and checks it against one process.

    torchrun --nproc-per-node 4 --master-addr 127.0.0.1 examples/sharded_training.py

Two ranks share each layer, and the rest of the processes share the batch out under FSDP2. The
activation's input and its trained `alpha` are both sharded by channel, so it communicates nothing.
"""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import eltwise as ew

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
STEPS, BATCH, WIDTH, LEARNING_RATE = 40, 48, 32, 0.02


def network():
    return nn.Sequential(nn.Linear(2, WIDTH), ew.nn.Snake(WIDTH), nn.Linear(WIDTH, 1)).double()


def shard(model, mesh):
    layers = {"0": ColwiseParallel(use_local_output=False), "2": RowwiseParallel()}
    parallelize_module(model, mesh["tp"], layers)
    model[1].alpha = nn.Parameter(distribute_tensor(model[1].alpha.data, mesh["tp"], [Shard(0)]))
    return fully_shard(model, mesh=mesh["dp"])


def train(model, points):
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    heights = torch.sin(points[:, :1] + points[:, 1:])
    for _ in range(STEPS):
        loss = nn.functional.mse_loss(model(points), heights)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def main():
    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE"):  # all on one machine
        os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))

    torch.manual_seed(0)
    alone = network()
    points = torch.randn(mesh["dp"].size(), BATCH, 2, dtype=torch.float64)
    sharded = shard(copy.deepcopy(alone), mesh)
    first, *_, last = train(sharded, points[mesh["dp"].get_local_rank()])
    list(train(alone, points.flatten(0, 1)))

    pairs = zip(sharded.parameters(), alone.parameters(), strict=True)
    difference = max((ours.full_tensor() - theirs).abs().max().item() for ours, theirs in pairs)
    if dist.get_rank() == 0:
        print(f"loss on rank 0: {first:.4f} at first, {last:.4f} after {STEPS} steps")
        print(f"largest difference from one process's weights: {difference:.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
