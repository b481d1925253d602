"""Times eltwise beside the fastest of its peers. Run `python -m benchmarks --help`."""
