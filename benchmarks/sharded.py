"""Ops on DTensors, on two processes of one thread each that talk through gloo on loopback.

Each formula is timed as one op and in DTensor's own operations, forward and then with backward.
The input is sharded by rows, and a parameter is replicated. Times are the slower rank's, and
beside ours stands how many times as fast that is.
"""

import argparse
import math
import os
import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import eltwise as ew
from benchmarks.tables import duration, shape_text, table
from eltwise.cli.timing import keep_freed_memory
from examples.sharded_training import LOOPBACK

RANKS = 2
SHAPES = [(8, 128), (1024, 1024), (4096, 4096)]
_TURN_SECONDS = 0.01


def snake(x, alpha):
    return x + torch.sin(alpha * x).pow(2) / alpha


def swiglu(packed):
    gate, up = packed.chunk(2, dim=-1)
    return F.silu(gate) * up


# Ours, PyTorch's, and how many parameters they take.
FORMULAS = {
    "GELU": (ew.gelu, F.gelu, 0),
    "SwiGLU": (ew.swiglu, swiglu, 0),
    "Snake": (ew.fuse(snake), snake, 1),
}


def slowest(seconds):
    shared = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.item()


def turn(call, repeats):
    dist.barrier()
    start = perf_counter()
    for _ in range(repeats):
        call()
    return slowest((perf_counter() - start) / repeats)


def interleave(calls, rounds):
    """Median seconds. The ranks must agree on every count, or a collective would wait forever."""
    for call in calls.values():
        turn(call, 2)
    repeats = {name: math.ceil(_TURN_SECONDS / turn(call, 1)) for name, call in calls.items()}
    turns = [{name: turn(calls[name], repeats[name]) for name in calls} for _ in range(rounds)]
    return {name: statistics.median(item[name] for item in turns) for name in calls}


def forward(function, inputs, grad):
    detached = [item.detach() for item in inputs]
    return lambda: function(*detached)


def with_backward(function, inputs, grad):
    return lambda: torch.autograd.grad(function(*inputs), inputs, grad)


def compare(mesh, name, shape, rounds):
    ours, theirs, parameters = FORMULAS[name]
    inputs = [distribute_tensor(torch.randn(shape), mesh, [Shard(0)])]
    inputs += [distribute_tensor(torch.rand(shape[1]) + 0.5, mesh) for _ in range(parameters)]
    grad = torch.ones_like(theirs(*inputs))
    pieces = [item.to_local().detach().requires_grad_() for item in inputs]
    inputs = [item.requires_grad_() for item in inputs]
    row = {"Formula": f"{name}, {shape_text(shape)}"}
    for column, step in (("Forward", forward), ("With backward", with_backward)):
        calls = {
            "ours": step(ours, inputs, grad),
            "theirs": step(theirs, inputs, grad),
            "piece": step(ours, pieces, grad.to_local()),
        }
        _check(calls["ours"](), calls["theirs"]())
        seconds = interleave(calls, rounds)
        row[column] = f"{duration(seconds['ours'])} ({seconds['theirs'] / seconds['ours']:.1f}x)"
        row[f"{column}, on a plain piece"] = duration(seconds["piece"])
    return row


def _check(ours, theirs):
    for a, b in zip(ours, theirs, strict=True) if type(ours) is tuple else [(ours, theirs)]:
        assert a.placements == b.placements
        assert (a.to_local() - b.to_local()).norm() <= 1e-5 * b.to_local().norm()


def communication(mesh, shape, rounds):
    """What summing Snake's `alpha` gradient costs, and what a layout that disagrees does."""
    op, _, _ = FORMULAS["Snake"]
    x = distribute_tensor(torch.randn(shape), mesh, [Shard(0)])
    by_columns = x.redistribute(placements=[Shard(1)])
    (dalpha,) = op.backward(x, distribute_tensor(torch.ones(shape[1]), mesh), grad=x, wrt="alpha")
    terms = DTensor.from_local(torch.randn(shape), mesh, dalpha.placements)
    bare = torch.zeros(shape[1])
    calls = {
        "Summing alpha's gradient": lambda: dalpha.redistribute(placements=[Replicate()]),
        "A bare all-reduce of its size": lambda: dist.all_reduce(bare),
        "add, layouts agree": lambda: ew.add(x, x),
        "add, rows with columns": lambda: ew.add(x, by_columns),
        "add, rows with Partial": lambda: ew.add(x, terms),
    }
    seconds = interleave(calls, rounds)
    return {"Shape": shape_text(shape)} | {name: duration(item) for name, item in seconds.items()}


def report(mesh, shapes, rounds):
    torch.manual_seed(0)
    rows = [compare(mesh, name, shape, rounds) for shape in shapes for name in FORMULAS]
    return f"{table(rows)}\n\n{table([communication(mesh, shape, rounds) for shape in shapes])}"


def _on_rank(rank, store, rounds):
    torch.set_num_threads(1)
    keep_freed_memory()
    dist.init_process_group("gloo", store, world_size=RANKS, rank=rank)
    tables = report(init_device_mesh("cpu", (RANKS,)), SHAPES, rounds)
    if rank == 0:
        print(f"## DTensor\n\nfloat32 on {RANKS} processes, torch {torch.__version__}\n\n{tables}")
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharded", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_on_rank, (Path(folder, "store").as_uri(), rounds), RANKS)


if __name__ == "__main__":
    main()
