"""Memory under long use, and a process that is killed while it compiles.

LOAD_SCALE=100 gives a million invokes and 10,000 interpreters.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from heddle.tflite import Interpreter

from tests import models

SCALE = int(os.environ.get("LOAD_SCALE", "1"))
# The C library's allocator and Python's settle a little late.
SLACK_BYTES = 256 << 10


def growth(action, count):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    for _ in range(count // 4):
        action()
    before = resident()
    for _ in range(count):
        action()
    return resident() - before


def run(interpreter):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones((1, 4), np.float32))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.fixture
def dense(tmp_path):
    return models.save(models.dense(), tmp_path / "m.tflite")


def test_invoking_does_not_grow_memory(dense):
    interpreter = Interpreter(dense, num_threads=2)
    interpreter.allocate_tensors()
    assert growth(interpreter.invoke, 10_000 * SCALE) <= SLACK_BYTES


def test_creating_and_deleting_does_not_grow_memory(dense):
    def cycle():
        interpreter = Interpreter(dense, num_threads=2)
        interpreter.allocate_tensors()
        np.testing.assert_allclose(run(interpreter)[0], np.tanh(models.WEIGHTS.sum(1)), atol=1e-6)

    assert growth(cycle, 100 * SCALE) <= SLACK_BYTES


def test_a_kill_in_the_middle_of_a_write_leaves_a_sound_cache(dense, build_dir, tmp_path):
    cache, stalled = tmp_path / "cache", tmp_path / "compiler"
    # It takes the request's descriptors as the compiler does, writes a little, and hangs.
    stalled.write_text(
        f"#!{sys.executable}\nimport os, socket, time\n"
        "_, (source, output), *_ = socket.recv_fds(socket.socket(fileno=3), 1 << 20, 2)\n"
        "os.write(output, b'\\x89HEDDLE\\n' + bytes(999))\ntime.sleep(600)\n"
    )
    stalled.chmod(0o700)
    command = [build_dir / "bin" / "heddle", "run", dense, "--cache-dir", cache]
    with subprocess.Popen([*command, "--compiler", stalled], start_new_session=True) as process:
        while process.poll() is None and not any(f.stat().st_size for f in cache.glob("*")):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    assert {file.name.split(".")[1][:5] for file in cache.iterdir()} == {"draft"}

    interpreter = Interpreter(dense, heddle_options={"cache-dir": cache})
    interpreter.allocate_tensors()
    np.testing.assert_allclose(run(interpreter)[0], np.tanh(models.WEIGHTS.sum(1)), atol=1e-6)
