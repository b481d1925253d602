"""What a user gets: the wheel, and the types in it. `tools/check_install.py` installs it too."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT
from tools.check_install import JOB

USER_CODE = """
import numpy as np
import eltwise as ew

@ew.fuse
def snake(x, alpha=1.0):
    return x + ew.sin(alpha * x) ** 2 / alpha

@ew.fuse(static="n")
def power(x: float, n: int) -> float:
    return x**n

x = np.ones(3)
y: np.ndarray = ew.gelu(x, approximate="tanh", out=x)
snake(x, alpha=x, dtype="float16")
power([1.0], 2, out=x)
(dx,) = ew.relu.backward(x, grad=x)
ops: list[ew.Op] = [ew.gelu, snake, ew.fuse(lambda a, b: a * b), ew.fuse(snake), ew.grad(power)]
for op in [ew.gelu, ew.relu, snake]:
    op.backward(op(x), grad=x)
chosen = ew.relu
chosen = {"smooth": ew.gelu, "wavy": snake}["wavy"]
chosen = ew.gelu
ew.Layer("act", ew.gelu, approximate="tanh")

reveal_type(ew.gelu)
reveal_type(snake)
reveal_type(power)
ew.gleu(x)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the unpacked wheel."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def python_beside(site, *arguments):
    environment = os.environ | {"PATH": "", "PYTHONPATH": str(site)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=site.parent, env=environment, capture_output=True, text=True)


def test_the_wheel_holds_the_whole_package(site):
    def files(folder):
        return {path.relative_to(folder) for path in (folder / "eltwise").rglob("*.*")}

    assert files(site) == {path for path in files(ROOT / "src") if path.suffix != ".pyc"}


def test_the_wheel_does_the_main_job_with_no_compiler(site):
    done = python_beside(site, "-B", JOB)
    assert done.stdout.startswith("right on Python"), done.stderr


def test_a_type_checker_sees_real_signatures_and_accepts_valid_calls(site):
    pytest.importorskip("mypy")
    (site.parent / "user.py").write_text(USER_CODE)
    (site.parent / "mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,jax.*,dask.*,xarray.*,pandas.*,onnx.*,google.*,matplotlib.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = True\n"  # which takes most of the time
    )
    report = python_beside(site, "-m", "mypy", "--no-error-summary", "user.py").stdout
    assert report.count("\n") == 4, report
    gelu, snake, power, misspelt = report.splitlines()
    assert "[x: eltwise.graph.symbol.Symbol, approximate: str =]" in gelu
    assert "[x: Any, alpha: Any =]" in snake
    assert "[x: float, n: int]" in power
    assert 'no attribute "gleu"' in misspelt
