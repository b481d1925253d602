"""pandas. Importing this registers it."""
