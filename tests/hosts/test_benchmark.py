import subprocess
import sys

from tests.helpers import ROOT


def test_the_benchmark_runs_and_its_two_sides_agree():
    command = [sys.executable, "-m", "benchmarks.hosts", "dask", "--quick"]
    report = subprocess.check_output(command, cwd=ROOT, text=True, timeout=300)
    assert report.count("x)") == 9  # six formulas forward, and three backward
