"""What an op means: nodes, primitives, tracing and derivatives, with no memory or device."""
