from benchmarks import sharded
from tests.pytorch.distributed.ranks import mesh, on_every_rank


@on_every_rank
def test_the_benchmark_checks_and_times_each_formula_both_ways():
    report = sharded.report(mesh(4), [(8, 16)], rounds=1)
    assert report.count("x) |") == 2 * len(sharded.FORMULAS)
