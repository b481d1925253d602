"""Programs that must decide for themselves when eltwise is imported."""

import subprocess
import sys
import textwrap

from tests.helpers import ROOT


def run_script(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
