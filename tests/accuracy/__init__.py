"""The proof that the built-ins keep their bounds. References are in `tools/accuracy`."""
