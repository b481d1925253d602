"""The `eltwise` command."""
