"""Fine-tune DistilGPT2 for a few steps on one batch, eagerly and then with the eltwise backend.

The model is unchanged, and both runs draw the same dropout masks, so their losses should agree.
It is downloaded from the Hugging Face hub; a folder can be named instead.
"""

import copy
import inspect
import statistics
import sys
from time import perf_counter

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from eltwise.hosts.pytorch.backend import FusionReport

STEPS, BATCH, LENGTH, LEARNING_RATE = 6, 2, 128, 1e-4


def saved_megabytes(model, tokens):
    """What a forward pass keeps for backward, apart from the weights."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(tokens, labels=tokens, use_cache=False)
    for weight in model.parameters():
        storages.pop(weight.data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values()) / 1e6


def fine_tune(title, model, tokens):
    torch.manual_seed(0)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    losses, seconds = [], []
    for _ in range(STEPS):
        start = perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds.append(perf_counter() - start)
        losses.append(f"{loss.item():.4f}")
    print(f"{title:8} loss {' '.join(losses)}")
    print(f"{'':8} first step {seconds[0]:.2f} s, then {statistics.median(seconds[1:]):.2f} s")
    print(f"{'':8} {saved_megabytes(model, tokens):.0f} MB saved for backward")


def compare(model, tokens):
    model.train()
    fine_tune("eager", copy.deepcopy(model), tokens)
    with FusionReport() as report:
        fine_tune("eltwise", torch.compile(model, backend="eltwise"), tokens)
    print(f"\n{report}")


def main(name="distilbert/distilgpt2"):
    text = inspect.getsource(statistics)  # a text that everyone has
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids
    batch = tokens[0, : BATCH * LENGTH].view(BATCH, LENGTH)
    compare(AutoModelForCausalLM.from_pretrained(name), batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
