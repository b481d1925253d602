"""An op's methods survive a graph break in `torch.compile`, however they are held."""

import functools

import pytest
import torch

import eltwise as ew


def after_a_break(x):
    torch._dynamo.graph_break()
    return x + 1


def in_a_variable(x):
    call, backward = ew.gelu.__call__, ew.gelu.backward
    y = after_a_break(x)
    return call(y) + backward(y, grad=x)[0]


def while_arguments_are_computed(x):
    return ew.gelu.__call__(after_a_break(x)) + ew.gelu.backward(x, grad=after_a_break(x))[0]


def in_a_partial(x):
    call = functools.partial(ew.gelu.__call__, approximate="tanh")
    return call(after_a_break(x))


@pytest.mark.parametrize("function", [in_a_variable, while_arguments_are_computed, in_a_partial])
def test_a_bound_method_stays_bound_and_compiled(function):
    calls = []

    def backend(graph, _):
        calls.extend(node for node in graph.graph.nodes if node.name.startswith("call_op"))
        return graph

    x = torch.linspace(-2, 2, 5)
    assert torch.equal(torch.compile(function, backend=backend)(x), function(x))
    assert calls


def test_a_bound_method_can_be_given_to_the_compiler_itself():
    x = torch.linspace(-2, 2, 5)
    assert torch.equal(torch.compile(ew.gelu.__call__, backend="eager")(x), ew.gelu(x))
    (dx,) = torch.compile(ew.square.backward, backend="eager")(x, grad=x)
    assert torch.equal(dx, 2 * x * x)
