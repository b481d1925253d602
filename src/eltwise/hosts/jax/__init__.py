"""JAX. Importing this registers it."""
