"""Describes, allocates and passes the arrays of each library. NumPy's, so far."""
