"""What goes on around a model: the program exits, forks or is interrupted, and files change."""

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
from tests.tflite_builder import Model, options

pytestmark = pytest.mark.usefixtures("empty_cache")


def summing(weight, rows=8, depth=64):
    """Tensor 1 holds the weights."""
    model = Model()
    graph = model.main
    operands = [graph.input([1, depth]), graph.constant(np.full((rows, depth), weight, "f4")), None]
    graph.output(
        graph.op("FULLY_CONNECTED", operands, graph.tensor("float32"), options("FullyConnected"))
    )
    return model.serialize()


def weight_of(interpreter, batch=1):
    depth = interpreter.get_input_details()[0]["shape"][1]
    interpreter.resize_tensor_input(0, [batch, depth])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ones((batch, depth), "f4"))
    interpreter.invoke()
    return interpreter.get_tensor(2)[-1, -1] / depth


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def gate(build_dir, tmp_path, monkeypatch):
    """Holds the first compiler back until "go" exists. "gate/pid" then names it."""
    compiler = os.environ.get("HEDDLE_COMPILER", build_dir / "bin" / "heddle-compile")
    script = tmp_path / "compiler"
    script.write_text(f"""#!/bin/sh
if mkdir gate 2>/dev/null; then
  echo $$ >pid && mv pid gate/pid
  for i in $(seq 6000); do [ -e go ] || sleep 0.01; done
fi
exec "{compiler}" "$@"
""")
    script.chmod(0o700)
    monkeypatch.setenv("HEDDLE_COMPILER", str(script))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "gate" / "pid"


def start(program, folder):
    models.save(models.dense(), folder / "m.tflite")
    preamble = """
import os, signal, threading, time
import heddle as hd
from heddle.tflite import Interpreter
"""
    command = [sys.executable, "-W", "ignore", "-c", preamble + program]
    return subprocess.Popen(command, cwd=folder, start_new_session=True)


@pytest.mark.parametrize("work", ["interpreter.invoke()", "interpreter.reset_state()", "square()"])
def test_it_exits_while_a_daemon_thread_works(work, tmp_path):
    program = f"""
interpreter = Interpreter("m.tflite")
interpreter.allocate_tensors()
x = hd.ones((300, 300))
square = lambda: (x @ x).wait()
started = threading.Event()

def serve():
    while True:
        {work}
        started.set()

threading.Thread(target=serve, daemon=True).start()
started.wait()
"""
    assert start(program, tmp_path).wait(120) == 0


def test_signals_for_the_process_group_spare_the_compiler(gate, tmp_path):
    signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    program = f"""
for number in {[int(number) for number in signals]}:
    signal.signal(number, lambda *_: None)
Interpreter("m.tflite").allocate_tensors()
"""
    host = start(program, tmp_path)
    eventually(gate.exists)
    for number in signals:
        os.killpg(host.pid, number)
    (tmp_path / "go").touch()
    assert host.wait(120) == 0


def test_ctrl_c_ends_a_compilation_if_it_is_not_handled(tmp_path, monkeypatch):
    # It interrupts its host once that is waiting, and never answers.
    script = tmp_path / "compiler"
    script.write_text("""#!/bin/sh
head -c 1 <&3
until grep -q '^State:.S' /proc/$PPID/status; do sleep 0.01; done
kill -INT $PPID
exec cat <&3
""")
    script.chmod(0o700)
    monkeypatch.setenv("HEDDLE_COMPILER", str(script))
    program = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    Interpreter("m.tflite").allocate_tensors()
except KeyboardInterrupt:
    os._exit(7)
"""
    assert start(program, tmp_path).wait(120) == 7


def test_a_compiler_that_has_ended_is_no_zombie(gate, tmp_path):
    (tmp_path / "go").touch()
    interpreter = Interpreter(model_content=summing(1))
    interpreter.allocate_tensors()
    eventually(lambda: not Path("/proc", gate.read_text().strip()).exists())
    assert weight_of(interpreter, batch=2) == 1


@pytest.mark.parametrize("work", ["Interpreter('m.tflite').allocate_tensors()", "(x + x).wait()"])
def test_a_child_forked_during_a_compilation_compiles(gate, tmp_path, work):
    program = f"""
x = hd.asarray([1.0, 2.0])
work = lambda: {work}
thread = threading.Thread(target=work)
thread.start()
while not os.path.exists("gate/pid"):
    time.sleep(0.01)
if (child := os.fork()) == 0:
    signal.alarm(50)
    work()
    os._exit(0)
status = os.waitpid(child, 0)[1]
open("go", "w").close()
thread.join()
assert status == 0
"""
    assert start(program, tmp_path).wait(120) == 0


def test_a_file_may_be_touched_or_given_the_same_contents(tmp_path):
    path = tmp_path / "m.tflite"
    path.write_bytes(summing(1))
    interpreter = Interpreter(path)
    os.utime(path, (1, 1))
    assert weight_of(interpreter) == 1
    path.write_bytes(summing(1))
    assert weight_of(interpreter, batch=2) == 1


def test_a_file_may_be_touched_during_its_compilation(gate, tmp_path):
    host = start("Interpreter('m.tflite').allocate_tensors()", tmp_path)
    eventually(gate.exists)
    os.utime(tmp_path / "m.tflite", (1, 1))
    (tmp_path / "go").touch()
    assert host.wait(120) == 0


@pytest.mark.parametrize("contents", [summing(-1), b""], ids=["same size", "empty"])
def test_a_rewritten_file_gives_errors_and_poisons_nothing(tmp_path, contents):
    path = tmp_path / "m.tflite"
    path.write_bytes(summing(1))
    os.utime(path, (1, 1))
    interpreter = Interpreter(path)
    assert weight_of(interpreter) == 1
    path.write_bytes(contents)
    os.utime(path, (1, 1))
    assert weight_of(interpreter) == 1
    for use in (lambda: interpreter.get_tensor(1), lambda: weight_of(interpreter, batch=2)):
        with pytest.raises(RuntimeError, match="rewritten while it was open"):
            use()
    assert weight_of(Interpreter(model_content=summing(1)), batch=2) == 1


@pytest.mark.parametrize(
    "size", [{"rows": 100}, {"rows": 2100, "depth": 2048}], ids=["small", "large"]
)
def test_a_loaded_module_outlasts_its_file(heddle_cli, tmp_path, monkeypatch, empty_cache, size):
    monkeypatch.setenv("HEDDLE_ALLOW_MODULES", "1")
    source, module = tmp_path / "m.tflite", tmp_path / "m.heddle"
    source.write_bytes(summing(3, **size))
    subprocess.run([heddle_cli, "compile", source, "-o", module], check=True)
    module.chmod(0o444)
    loaded, opened = Interpreter(module), Interpreter(module)
    loaded.allocate_tensors()
    module.chmod(0o644)
    for contents in (bytes(module.stat().st_size), b""):
        module.write_bytes(contents)
        assert weight_of(loaded) == 3
    with pytest.raises(RuntimeError, match="rewritten while it was open"):
        opened.allocate_tensors()


def test_a_large_file_is_hashed_once_and_never_stale(tmp_path, empty_cache):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    path = tmp_path / "m.tflite"
    first, second = (summing(weight, rows=2100, depth=2048) for weight in (1, 2))
    path.write_bytes(first)
    os.utime(path, (1, 1))
    assert weight_of(Interpreter(path)) == 1
    if not list(empty_cache.glob("*.hash")):
        pytest.skip("this file system's time stamps do not vouch for a file's contents")
    before = bytes_read()
    assert weight_of(Interpreter(path)) == 1
    assert bytes_read() - before < len(first) / 10

    # Only the first write to each page of a mapping stamps the file.
    mapped = np.memmap(path, "u1", "r+")
    for weight, contents in ((2, second), (1, first)):
        mapped[:] = np.frombuffer(contents, "u1")
        assert weight_of(Interpreter(path)) == weight
