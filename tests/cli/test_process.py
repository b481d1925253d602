"""The command as a process: signals, pipes, a full disk, a terminal, and a base install."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")
ENVIRONMENT = {"PYTHONPATH": str(ROOT / "src")}


def start(*words, setup=None, **streams):
    """`setup` is code that runs first."""
    code = f"import sys\n{setup}\nfrom eltwise.cli import main\nsys.exit(main())"
    command = [sys.executable, *(("-c", code) if setup else ("-m", "eltwise")), *words]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen(command, env=os.environ | ENVIRONMENT, text=True, **streams)


def finish(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err


def zeros_on_disk(elements):
    """A sparse file, which takes no room."""
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (elements,))


@pytest.mark.parametrize(
    ("name", "message"), [("SIGINT", "eltwise: interrupted\n"), ("SIGTERM", "")]
)
def test_a_signal_while_writing_leaves_the_old_file_and_nothing_else(name, message):
    zeros_on_disk(5_000_000)
    Path("r.npz").write_text("old")
    after_the_first_piece = f"""
import contextlib, signal, eltwise.cli.progress as module
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
module.progress = lambda *_: contextlib.nullcontext(lambda _: signal.raise_signal(signal.{name}))
"""
    process = start("run", "x+1", "x.npy", "-o", "r.npz", setup=after_the_first_piece)
    assert finish(process) == (128 + getattr(signal, name), "", message)
    assert (sorted(os.listdir()), Path("r.npz").read_text()) == (["r.npz", "x.npy"], "old")


@pytest.mark.parametrize("output", ["r.npz", "r.safetensors"])
def test_running_out_of_room_leaves_the_old_file_and_nothing_else(output):
    zeros_on_disk(1_000_000)
    Path(output).write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    process = start("run", "x+1", "x.npy", "-o", output, setup=limit)
    assert finish(process) == (1, "", f"eltwise: {output}: File too large.\n")
    assert (sorted(os.listdir()), Path(output).read_text()) == ([output, "x.npy"], "old")


@pytest.mark.parametrize("words", [("explain", "gelu", "--code", "llvm"), ("run", "x", "x=1")])
def test_a_closed_pipe_ends_it_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*words, stdout=writer)
    os.close(writer)
    assert finish(process) == (141, None, "")


def test_a_terminal_gets_a_progress_bar():
    zeros_on_disk(5_000_000)
    screen, terminal = os.openpty()
    at_once = "import termios, eltwise.cli.progress as module; module._DELAY_SECONDS = 0\n"
    at_once += "termios.tcsetwinsize(2, (24, 80))"
    process = start("run", "x+1", "x.npy", "-o", "r.npy", setup=at_once, stderr=terminal)
    assert finish(process)[0] == 0
    assert b"/20.0M" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)


def test_memory_stays_far_below_the_size_of_the_arrays():
    zeros_on_disk(25_000_000)
    report = "import atexit, tracemalloc; tracemalloc.start()\n"
    report += "atexit.register(lambda: print(tracemalloc.get_traced_memory()[1]))"
    words = ("run", "x * k + 1", "x.npy", "k=2", "--wrt", "k", "-o", "r.npz")
    status, out, _ = finish(start(*words, setup=report))
    assert status == 0
    assert int(out.split()[-1]) < 50e6
    assert (np.load("r.npz")["result"] == 1).all()


def test_the_base_install_is_enough_except_to_plot():
    optional = "tqdm matplotlib safetensors msgspec google onnx torch jax scipy ml_dtypes pyopencl"
    without = f"sys.modules.update(dict.fromkeys({optional.split()}))"
    np.save("x.npy", np.ones(3))
    lines = ["info", "explain gelu", "run gelu x.npy -o r.safetensors", "bench gelu --shape 99"]
    assert [finish(start(*line.split(), setup=without))[::2] for line in lines[:3]] == [(0, "")] * 3
    assert "NumPy is left out: it has no erf" in finish(start(*lines[3].split(), setup=without))[1]
    status, _, message = finish(start("explain", "gelu", "--plot", "p.png", setup=without))
    assert status == 1
    assert "pip install matplotlib" in message
    status, _, message = finish(start("run", "x", "x=r.safetensors", setup=without))
    assert status == 1
    assert "pip install safetensors" in message


def test_a_warning_is_one_line():
    Path("op.json").write_text('{"type": "Threshold", "options": {"treshold": 3}}')
    status, _, message = finish(start("run", "op.json", "x=2"))
    assert (status, message.count("\n")) == (0, 1)
    assert message.startswith("eltwise: warning: op.json: operator 'op': 'treshold' is unknown")
