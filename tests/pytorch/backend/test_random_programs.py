"""Seeded programs that mix element-wise work with views, writes and changes of mode."""

import random

import pytest
import torch

from tests.pytorch.backend.comparing import EVERYTHING, compare, leaf, run

# Each gives a (4, 4) tensor from such tensors.
VALUES = """
{a} + {b}; {a} * {b}; {a} - 0.5 * {b}; {a} / (2 + {b} * {b}); torch.sin({a}); {a}.tanh(); -{a}
F.silu({a}); F.gelu({a}) * {b}; torch.sigmoid({a} * 2); {a}.relu(); {a}.clamp(-0.7, 0.9)
torch.where({a} > 0.1, {b}, {a} * 0.3); {a} * row; {a} + column; {a} * row.cos(); {a}.abs() * number
torch.lerp({a}, {b}, 0.25); {a}.cos().exp(); ({b} > 0.1) * {a}; {a}.pow(2).add_(1).log()
{a}.t(); {a}.view_as({a}); {a}.contiguous(); {a}.clone(); {a}.detach(); {a}.double(); {a}.flip(0)
F.dropout({a}, 0.5, False); F.dropout({a}, 0.5); {a} @ {b} / 4; {a}.softmax(0)
torch.cat([{a}[:, :2] * {a}[:, 2:], {b}[:, ::2].sin() - {b}[:, 1::2]], 1)
torch.cat([torch.mul(*({a} + row).chunk(2)), {b}[2:].cos()])
"""
WRITES = """
{a} += {b} * 1; {a} *= 0.5; {a}.relu_(); {a}.add_(row); {a}.mul_({b}.cos()); F.silu({a}, True)
{a}[1] = 0.25; {a}[:, :2].sub_(1); {a}.masked_fill_({b} > 0.1, 0.3); {a}.copy_({b} * 2)
with torch.no_grad(): {a}.mul_(0.9)
"""
STATEMENTS = 14


def _choices(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(";")]


def _arguments():
    return leaf(4, 4), leaf(4, 4).detach(), leaf(4), leaf(4, 1), 1.5


def _function(lines, results):
    source = "def program(x, y, row, column, number):\n"
    source += "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)}"])
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(source, scope)
    return scope["program"], source


def _is_valid(lines, names):
    """Eager refuses some writes at once, and others in backward."""
    try:
        run(_function(lines, names)[0], _arguments(), {})
    except (RuntimeError, AssertionError):
        return False
    return True


def random_program(seed):
    rng = random.Random(seed)
    lines, names = [], ["x", "y"]
    while len(lines) < STATEMENTS:
        operands = {"a": rng.choice(names[-3:]), "b": rng.choice(names)}
        if rng.random() < 0.3:
            line, new = rng.choice(_choices(WRITES)), []
        else:
            new = [f"v{len(names)}"]
            line = f"{new[0]} = {rng.choice(_choices(VALUES))}"
        if _is_valid([*lines, line.format(**operands)], names + new):
            lines.append(line.format(**operands))
            names += new
    return _function(lines, [names[-1], *rng.sample(names, 2)])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_matches_eager(seed):
    program, source = random_program(seed)
    print(source)
    report = compare(program, *_arguments(), options=EVERYTHING, dynamic=seed % 8 == 0)
    assert report.fused
