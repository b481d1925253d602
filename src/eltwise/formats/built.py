"""What a writer can know of the arrays that a component takes."""

from eltwise.layers import Component
from eltwise.plan.layout import Layout


def built_inputs(component: Component) -> list[Layout] | None:
    """Their shapes and types, if it has been built."""
    build = component._build
    return None if build is None else list(build.inputs.values())
