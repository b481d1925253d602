"""The contract, on every backend. `backends.py` says how those are chosen."""
