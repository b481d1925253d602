"""Named components with a life cycle and known memory, each of which runs one fused `Op`."""

from eltwise.layers.component import Component
from eltwise.layers.context import Context
from eltwise.layers.layer import Layer
from eltwise.layers.network import Network
from eltwise.layers.wiring import Source

__all__ = ["Component", "Context", "Layer", "Network", "Source"]
