"""A training step of whole models: eager, with the eltwise backend, and with Inductor.

Run `python -m benchmarks.models [name ...]`. A step is forward and backward, with no optimiser.
"""

import argparse
import copy
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import torch
import transformers as hf
from tqdm import tqdm
from transformers.models.dac.modeling_dac import Snake1d

from benchmarks import machine, model_tables, runs
from benchmarks.model_tables import EAGER, INDUCTOR, NO_SNAKE, OURS
from eltwise.cli.timing import interleave

_TOLERATED_ERROR = 0.01  # loose: in DAC, a last bit can change which code is the nearest
_VOCABULARY = 1024


class Workload(NamedTuple):
    model: torch.nn.Module
    loss: Callable[[Callable], torch.Tensor]  # of the model, or of a compiled one
    has_second_derivatives: bool = False  # which Inductor refuses


def _dac(samples, **widths):
    audio = torch.randn(2, 1, samples)

    def loss(model):
        output = model(audio)
        return output.loss.mean() + (output.audio_values - audio[:, 0]).square().mean()

    return Workload(hf.DacModel(hf.DacConfig(**widths)), loss)


def _on_tokens(model):
    tokens, target = torch.randint(_VOCABULARY, (4, 256)), torch.randn(model.config.hidden_size)
    return Workload(model, lambda model: (model(tokens).last_hidden_state @ target).square().mean())


def _gpt2():
    """Blocks of the published width. Without the head, what is saved is what the blocks save."""
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(vocab_size=_VOCABULARY, n_layer=2, use_cache=False, **ends)
    return _on_tokens(hf.GPT2Model(config))


def _llama():
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=_VOCABULARY, num_hidden_layers=4, use_cache=False, **sizes)
    return _on_tokens(hf.LlamaModel(config))


def _resnet():
    config = hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    images = torch.randn(4, 3, 128, 128)
    return Workload(hf.ResNetModel(config), lambda model: model(images)[1].square().mean())


class _Wavelet(torch.nn.Module):
    """A Gabor activation."""

    def forward(self, x):
        return torch.sin(3 * x) * torch.exp(-0.5 * x**2)


def _physics(activation):
    """Burgers' equation, at 8,192 points."""
    layers = [torch.nn.Linear(2, 64), activation()]
    for _ in range(3):
        layers += [torch.nn.Linear(64, 64), activation()]
    points = torch.rand(8192, 2, requires_grad=True)

    def loss(model):
        u = model(points)[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
        return (u_t + u * u_x - 0.01 * u_xx).square().mean()

    return Workload(torch.nn.Sequential(*layers, torch.nn.Linear(64, 1)), loss, True)


WORKLOADS = {
    "dac-small": partial(_dac, 32768, encoder_hidden_size=16, decoder_hidden_size=256),
    "dac-default": partial(_dac, 16384),
    "gpt2": _gpt2,
    "llama": _llama,
    "resnet-18": _resnet,
    "pinn-tanh": partial(_physics, torch.nn.Tanh),
    "pinn-wavelet": partial(_physics, _Wavelet),
}


def _without_snake(model):
    bare = copy.deepcopy(model)
    for name, module in list(bare.named_modules()):
        if isinstance(module, Snake1d):
            bare.set_submodule(name, torch.nn.Identity())
    return bare


def _contenders(workload, with_inductor):
    model = workload.model
    contenders = {EAGER: model, OURS: torch.compile(model, backend="eltwise")}
    if with_inductor and not workload.has_second_derivatives:
        contenders[INDUCTOR] = torch.compile(model)
    if isinstance(model, hf.DacModel):
        contenders[NO_SNAKE] = _without_snake(model)
    return contenders


def _step(workload, model):
    torch.manual_seed(0)
    model.zero_grad()
    workload.loss(model).backward()


def _saved_bytes(workload, model):
    """Those of every distinct storage that autograd saves, apart from the parameters."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        workload.loss(model)
    for parameter in model.parameters():
        storages.pop(parameter.data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def measure(workload, rounds, with_inductor):
    contenders = _contenders(workload, with_inductor)
    steps = {name: partial(_step, workload, model) for name, model in contenders.items()}
    first, gradients = {}, {}
    for name, step in steps.items():
        start = perf_counter()
        step()
        first[name] = perf_counter() - start
        found = [item.grad for item in contenders[name].parameters() if item.grad is not None]
        gradients[name] = torch.cat([item.flatten() for item in found])
    error = (gradients[OURS] - gradients[EAGER]).norm() / gradients[EAGER].norm()
    if not error < _TOLERATED_ERROR:
        raise AssertionError(f"the backend's gradients differ from eager's by {error:.2%}")
    del gradients

    saved = {name: _saved_bytes(workload, model) for name, model in contenders.items()}
    timing = interleave(steps, rounds)
    seconds = {name: statistics.median(turns) for name, turns in timing.turns.items()}
    return {
        "seconds": seconds,
        "saved bytes": saved,
        "first step": first,
        "disturbed": timing.disturbed,
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"among {', '.join(WORKLOADS)}; by default all")
    add("--rounds", type=int, default=5)
    add("--no-inductor", action="store_true", help="it takes minutes to compile")
    add("--json", type=Path, metavar="FILE", help="save the figures, after each model")
    add("--warm", action="store_true", help="time nothing; fill Inductor's cache")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no model {', '.join(unknown)}")

    machine.prepare()
    run = {"machine": machine.description(), "interface": "pytorch", "caveats": [], "records": []}
    for name in tqdm(options.names or WORKLOADS, unit="model", leave=False, disable=None):
        torch.compiler.reset()
        torch.manual_seed(0)
        workload = WORKLOADS[name]()
        if options.warm:
            if not workload.has_second_derivatives:
                _step(workload, torch.compile(workload.model))
            continue
        record = measure(workload, options.rounds, not options.no_inductor)
        run["records"].append({"group": "models", "cell": name, **record})
        if options.json:
            runs.save(run, options.json)
    if not options.warm:
        print("## Models", run["machine"], *model_tables.full(run["records"]), sep="\n\n")


if __name__ == "__main__":
    main()
