"""Times five-layer networks against their layers run one by one, and a layer against its op.

python -m benchmarks.networks [--device opencl:0]
"""

import argparse
import statistics
import sys

import numpy as np

import eltwise as ew
from eltwise.cli.timing import interleave

LARGE = (8192, 4096)  # 128 MiB an array, four times the last-level cache
SMALL = (1024,)
LEAST_SPEED_UP = 3
MOST_OVERHEAD = 1e-6  # seconds, of forward
ROUNDS = 5


def _weights(seed):
    return np.random.default_rng(seed).uniform(0.5, 1.5, LARGE[-1]).astype(np.float32)


def _chains():
    """A star marks a layer with a parameter for each column, whose gradient is a sum."""
    return {
        "scale, shift, silu, scale, clamp": [
            ew.Layer("scale", ew.multiply, other=1.5),
            ew.Layer("shift", ew.add, other=0.25),
            ew.Layer("silu", ew.silu),
            ew.Layer("halve", ew.multiply, other=0.5),
            ew.Layer("clamp", ew.clamp, max=6),
        ],
        "scale*, shift*, relu, scale, clamp": [
            ew.Layer("scale", ew.multiply, parameters={"other": _weights(0)}),
            ew.Layer("shift", ew.add, parameters={"other": _weights(1)}),
            ew.Layer("relu", ew.relu),
            ew.Layer("halve", ew.multiply, other=0.5),
            ew.Layer("clamp", ew.clamp, max=6),
        ],
        "shift*, gelu, scale*, tanh, leaky_relu": [
            ew.Layer("shift", ew.add, parameters={"other": _weights(2)}),
            ew.Layer("gelu", ew.gelu, approximate="tanh"),
            ew.Layer("scale", ew.multiply, parameters={"other": _weights(3)}),
            ew.Layer("tanh", ew.tanh),
            ew.Layer("leaky", ew.leaky_relu),
        ],
    }


def _seconds(calls, context):
    def waiting(call):
        return lambda: (call(), context.synchronize())

    timed = calls if context.device == "cpu" else {k: waiting(v) for k, v in calls.items()}
    timing = interleave(timed, ROUNDS)
    if timing.disturbed:
        print("Other processes were running: do not trust the next figures.", file=sys.stderr)
    return {name: statistics.median(turns) for name, turns in timing.turns.items()}


def _time_chain(layers, context, x, grad):
    """Both sides are built, so neither compiles nor allocates while it is timed."""
    alone = [layer.copy(device=context) for layer in layers]
    network, last = ew.Network("chain", device=context), "x"
    for layer in layers:
        last = network.add(layer, last)
    for component in (network, *alone):
        component.build(LARGE, training=True)

    def forward_in_turn():
        values = [x]
        for layer in alone:
            values.append(layer.forward(values[-1]))
        return values

    *inputs, result = forward_in_turn()

    def backward_in_turn():
        slope = grad
        for layer, value in zip(alone[::-1], inputs[::-1], strict=True):
            (slope,) = layer.backward(value, grad=slope)
        return slope

    pairs = (network.forward(x), result), (*network.backward(x, grad=grad), backward_in_turn())
    for fused, in_turn in pairs:
        sample = (context.download(array[:64]) for array in (fused, in_turn))
        np.testing.assert_allclose(*sample, rtol=1e-4, atol=1e-6)
    del pairs, fused, in_turn
    calls = {
        ("forward", "fused"): lambda: network.forward(x),
        ("forward", "in turn"): forward_in_turn,
        ("backward", "fused"): lambda: network.backward(x, grad=grad),
        ("backward", "in turn"): backward_in_turn,
    }
    return _seconds(calls, context)


def _time_overhead(context, x):
    layer = ew.Layer("act", ew.gelu, device=context)
    layer.build(SMALL, training=True)
    calls = {
        ("forward", "layer"): lambda: layer.forward(x),
        ("forward", "op"): lambda: ew.gelu(x),
        ("backward", "layer"): lambda: layer.backward(x, grad=x),
        ("backward", "op"): lambda: ew.gelu.backward(x, grad=x),
    }
    return _seconds(calls, context)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    context, rng = ew.Context(parser.parse_args().device), np.random.default_rng(0)
    x, grad = (context.upload(rng.standard_normal(LARGE, np.float32)) for _ in range(2))
    misses = []

    print("| Chain | Pass | Layer by layer | Fused | Speed-up |")
    print("| --- | --- | ---: | ---: | ---: |")
    for name, layers in _chains().items():
        times = _time_chain(layers, context, x, grad)
        for way in ("forward", "backward"):
            slow, fast = times[way, "in turn"], times[way, "fused"]
            figures = f"{slow * 1e3:.1f} ms | {fast * 1e3:.1f} ms | {slow / fast:.1f}x"
            label = name.replace("*", r"\*") + " " if way == "forward" else ""
            print(f"| {label}| {way} | {figures} |")
            if slow < LEAST_SPEED_UP * fast:
                misses.append(f"{name}, {way}: under {LEAST_SPEED_UP}x")

    times = _time_overhead(context, context.upload(rng.standard_normal(SMALL, np.float32)))
    forward, backward = (times[way, "layer"] - times[way, "op"] for way in ("forward", "backward"))
    print(
        f"\nOn {SMALL[0]:,} elements, a layer adds {forward * 1e6:.1f} µs to its op's forward pass "
        f"and {backward * 1e6:.1f} µs to its backward pass."
    )
    if context.device == "cpu" and forward > MOST_OVERHEAD:
        misses.append(f"forward: overhead above {MOST_OVERHEAD * 1e6:.0f} µs")
    for miss in misses:
        print(f"\nMissed: {miss}.")


if __name__ == "__main__":
    main()
