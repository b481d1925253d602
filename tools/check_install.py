"""Installs eltwise into empty environments, and runs `install_job.py` there with an empty PATH.

    python -m tools.check_install [PYTHON ...]

This Python gets a wheel, the last commit by its git URL, and a wheel beside the lowest declared
version of each dependency. Each Python that is named gets a wheel. It needs the package index.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
JOB = Path(__file__).with_name("install_job.py")


def lowest_dependencies() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def run(*command: str | Path, **options: object) -> None:
    subprocess.run(command, check=True, **options)


def pip(python: str, *arguments: str | Path) -> None:
    # On a PYTHONPATH, pip would take the checkout for part of the environment.
    run(python, "-I", "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def check(python: str, requirements: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-m", "venv", folder)  # with its own pip, since ours may be too old for it
        scripts = Path(folder, "Scripts" if os.name == "nt" else "bin")
        own = shutil.which("python", path=scripts)
        pip(own, "install", "--no-compile", "--only-binary=:all:", *requirements)
        bare = {"PATH": "", "ELTWISE_CACHE_DIR": str(Path(folder, "cache"))}
        run(own, "-I", "-W", "error", JOB, cwd=folder, env=os.environ | bare)
        run(scripts / "eltwise", "info", cwd=folder, env=bare, stdout=subprocess.DEVNULL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", help="other interpreters")
    pythons = parser.parse_args().pythons
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = map(str, Path(folder).iterdir())
        for name, python, requirements in [
            ("wheel", sys.executable, [wheel]),
            ("git URL", sys.executable, [f"git+{ROOT.as_uri()}@{commit}"]),
            ("lowest", sys.executable, [wheel, *lowest_dependencies()]),
            *(("wheel", python, [wheel]) for python in pythons),
        ]:
            print(f"{name}: ", end="", flush=True)
            try:
                check(python, requirements)
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"FAILED. {error}")
                failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main())
