"""Runs functions on a group of real processes, which talk through gloo on the loopback interface.

Importing PyTorch is slow, so one group serves many tests.
"""

import functools
import importlib
import multiprocessing.connection
import os
import sys
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from examples.sharded_training import LOOPBACK

SIZE = 4
_PATIENCE = 180  # seconds


class Ranks:
    def __init__(self, folder):
        self._folder = folder
        self._starts = 0
        self._workers = []

    def _start(self):
        # Forking a server that has done the imports is quicker than importing four times.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "torch.distributed.fsdp", "torch._dynamo"])
        self._starts += 1
        store = self._folder / f"store{self._starts}"
        for rank in range(SIZE):
            ours, theirs = context.Pipe()
            settings = (rank, store, dict(os.environ), theirs)
            process = context.Process(target=_serve, args=settings, daemon=True)
            process.start()
            theirs.close()
            self._workers.append((process, ours))

    def run(self, function, *args, **kwargs):
        if not self._workers:
            self._start()
        waiting = [pipe for _, pipe in self._workers]
        for pipe in waiting:
            pipe.send((function.__module__, function.__name__, args, kwargs))
        try:
            while waiting:
                ready = multiprocessing.connection.wait(waiting, _PATIENCE)
                assert ready, "the ranks are waiting for each other"
                for pipe in ready:
                    waiting.remove(pipe)
                    if failure := pipe.recv():
                        raise AssertionError(failure)
        except BaseException:
            self.stop()  # the others may be stuck in a collective
            raise

    def stop(self):
        for process, _ in self._workers:
            process.kill()
            process.join()
        self._workers = []


def _serve(rank, store, environment, pipe):
    os.environ.update(environment, GLOO_SOCKET_IFNAME=LOOPBACK)
    torch.set_num_threads(1)
    patience = timedelta(seconds=_PATIENCE)
    dist.init_process_group("gloo", store.as_uri(), patience, SIZE, rank)
    while True:
        try:
            module, name, args, kwargs = pipe.recv()
        except EOFError:
            return
        try:
            torch.manual_seed(0)
            getattr(importlib.import_module(module), name).on_rank(*args, **kwargs)
            pipe.send(None)
        except BaseException:  # noqa: BLE001 - pytest's own failures are not Exceptions
            pipe.send(f"on rank {rank}:\n{traceback.format_exc()}")
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()


def on_every_rank(function):
    """Makes a test that passes if the function returns on every rank."""

    @functools.wraps(function)
    def test(*args, **kwargs):
        current[0].run(function, *args, **kwargs)

    test.on_rank = function
    return test


current = []  # the running group, which conftest.py provides


@functools.cache
def mesh(*shape):
    names = ("dp", "tp")[-len(shape) :]
    return DeviceMesh("cpu", torch.arange(SIZE).view(shape), mesh_dim_names=names)
