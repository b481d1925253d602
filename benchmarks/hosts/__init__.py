"""A package, so that the workers of a cluster do not import the benchmark and all its peers."""
