"""DTensor. Importing this registers it."""
