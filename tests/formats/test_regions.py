"""Regions of random models can stand in for the layers that they hold."""

import graphlib
import itertools
import random

import numpy as np
import pytest

import eltwise as ew
from eltwise.formats.assemble import networks_of
from eltwise.formats.model import Model, Step
from eltwise.formats.regions import Dataflow


def step(name, *inputs, is_foreign=False, output=None):
    op = None if is_foreign else [ew.negative, ew.subtract][len(inputs) - 1]
    return Step(name, "kind", inputs, (output or name,), op)


def random_model(seed):
    chance, names, steps = random.Random(seed), ["x", "y"], []
    for index in range(chance.randint(1, 14)):
        inputs = chance.choices(names[-5:], k=chance.randint(1, 2))
        steps.append(step(f"s{index}", *inputs, is_foreign=chance.random() < 0.3))
        names.append(f"s{index}")
    return Model("m", ("x", "y"), (names[-1], chance.choice(names)), steps)


def groups(*steps):
    regions = Dataflow(Model("m", ("x",), (), steps)).regions()
    return [[steps[position].name for position in region.steps] for region in regions]


def test_regions_cover_the_model_and_run_in_the_order_given():
    for seed in range(500):
        model = random_model(seed)
        flow = Dataflow(model)
        regions = flow.regions()
        ours = [position for position, item in enumerate(model.steps) if item.op]
        assert sorted(position for region in regions for position in region.steps) == ours
        unit = {position: region for region in regions for position in region.steps}
        order = graphlib.TopologicalSorter()
        for earlier, later in itertools.pairwise(regions):
            order.add(later, earlier)
        for position, reads in enumerate(flow.reads):
            for tensor in reads:
                source, target = (
                    unit.get(tensor.writer, tensor.writer),
                    unit.get(position, position),
                )
                if source != target:
                    order.add(target, source)
                    assert tensor.writer not in unit or tensor in source.outputs
                    assert position not in unit or tensor in target.inputs
        order.prepare()  # which raises on a cycle


@pytest.mark.parametrize("seed", range(6))
def test_regions_give_the_values_of_their_layers(seed):
    model, values = random_model(seed), {"x": np.array([3.0]), "y": np.array([-0.25])}
    for item in model.steps:
        first, *rest = (values[name] for name in item.inputs)
        values[item.name] = (
            np.cos(first) if item.op is None else first - rest[0] if rest else -first
        )
    for net in networks_of(model, "cpu").values():
        names = net.metadata["tensors"]
        results = net(*(values[name] for name in names["inputs"]))
        assert np.ravel(results).tolist() == [values[name].item() for name in names["outputs"]]


def test_a_path_through_a_foreign_layer_divides_a_region():
    conv = step("conv", "a", is_foreign=True)
    assert groups(step("a", "x"), conv, step("sum", "a", "conv")) == [["a"], ["sum"]]


def test_a_layer_waits_to_join_its_reader():
    conv = step("conv", "x", is_foreign=True)
    assert groups(step("a", "x"), conv, step("sum", "a", "conv")) == [["a", "sum"]]


def test_two_regions_never_wait_for_each_other():
    crossing = [step("f", "a", is_foreign=True), step("g", "b", is_foreign=True)]
    found = groups(
        step("a", "x"), step("b", "x"), *crossing, step("c", "a", "g"), step("d", "b", "f")
    )
    assert not (["a", "c"] in found and ["b", "d"] in found)


def test_a_name_that_is_written_twice_is_two_tensors():
    steps = [step("a", "x"), step("f", "x", is_foreign=True, output="x"), step("b", "a", "x")]
    (net,) = networks_of(Model("m", ("x",), ("b",), steps), "cpu").values()
    assert net.inputs == ("x", "x_2")
    assert net(np.array([1.0]), np.array([10.0])) == -11
