"""`heddle with` and `heddle.install` move programs that name other runtimes onto Heddle."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

MODEL = str(Path(__file__).resolve().parents[2] / "examples/digits/digits.tflite")
RUN = f"""
interpreter = Interpreter({MODEL!r})
interpreter.allocate_tensors()
interpreter.invoke()
print(Interpreter.__module__)
"""
RAN = f"heddle: ran on Heddle: {MODEL}"
CLIENT = """
#include <stdio.h>
void* TfLiteModelCreateFromFile(const char*);
void* TfLiteInterpreterCreate(void*, void*);
int TfLiteInterpreterAllocateTensors(void*);
int TfLiteInterpreterInvoke(void*);
int main(int count, char** words) {
  void* interpreter = TfLiteInterpreterCreate(TfLiteModelCreateFromFile(words[1]), 0);
  return TfLiteInterpreterAllocateTensors(interpreter) + TfLiteInterpreterInvoke(interpreter);
}
"""
BUNDLED = """
void* TfLiteModelCreateFromFile(const char* path) { return 0; }
void* TfLiteInterpreterCreate(void* model, void* options) { return 0; }
int TfLiteInterpreterAllocateTensors(void* interpreter) { return 20; }
int TfLiteInterpreterInvoke(void* interpreter) { return 22; }
"""
BY_PATH = f"""
import ctypes
library = ctypes.CDLL("./bundled/libtensorflowlite_c.so.2")
library.TfLiteModelCreateFromFile.restype = ctypes.c_void_p
library.TfLiteInterpreterCreate.restype = ctypes.c_void_p
model = ctypes.c_void_p(library.TfLiteModelCreateFromFile({MODEL.encode()!r}))
interpreter = ctypes.c_void_p(library.TfLiteInterpreterCreate(model, None))
print(library.TfLiteInterpreterAllocateTensors(interpreter))
"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A program with a library of its own, and a Python that has nothing but NumPy."""
    folder = tmp_path_factory.mktemp("with")
    (folder / "bundled").mkdir()
    (folder / "client.c").write_text(CLIENT)
    (folder / "bundled.c").write_text(BUNDLED)
    library = "libtensorflowlite_c.so.2"
    subprocess.run(
        f"cc -shared -fPIC bundled.c -Wl,-soname,{library} -o bundled/{library} && "
        f"cc client.c bundled/{library} -Wl,--disable-new-dtags,-rpath,$PWD/bundled -o client && "
        f"{sys.executable} -m venv --without-pip bare",
        shell=True,
        cwd=folder,
        check=True,
    )
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "bare"}))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / path.name).symlink_to(path)
    return folder


@pytest.fixture
def run(desk, tmp_path):
    def run(*command, **variables):
        environment = os.environ | {"PYTHONPATH": "", "TMPDIR": str(tmp_path)} | variables
        done = subprocess.run(command, cwd=desk, env=environment, capture_output=True, text=True)
        assert not list(tmp_path.glob("heddle-report*"))
        return done

    return run


@pytest.mark.parametrize(
    ("python", "line"),
    [
        (sys.executable, "from ai_edge_litert.interpreter import Interpreter"),
        ("bare/bin/python", "from ai_edge_litert.interpreter import Interpreter"),
        ("bare/bin/python", "import tflite_runtime.interpreter as t; Interpreter = t.Interpreter"),
        ("bare/bin/python", "import tensorflow as tf; Interpreter = tf.lite.Interpreter"),
        ("bare/bin/python", "from tensorflow.lite.python.interpreter import Interpreter"),
    ],
)
def test_imports_are_served_in_a_grandchild(run, heddle_cli, python, line):
    done = run(heddle_cli, "with", "sh", "-c", '"$0" -c "$1"; true', python, line + RUN)
    assert done.stdout == "heddle.tflite\n", done.stderr
    assert RAN in done.stderr


@pytest.mark.parametrize("python", [sys.executable, "bare/bin/python"])
def test_onnxruntime_is_served(run, heddle_cli, python):
    program = """
import importlib.metadata, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
assert onnxruntime.__version__ and importlib.metadata.version("onnxruntime")
try:
    onnxruntime.InferenceSession("missing.onnx")
except NoSuchFile:
    print(onnxruntime.get_build_info())
"""
    done = run(heddle_cli, "with", python, "-c", program)
    assert done.stdout.startswith("Heddle"), done.stderr
    assert "no model ran on Heddle" in done.stderr
    assert "got Heddle for onnxruntime" in done.stderr


def test_a_probe_for_all_of_tensorflow_finds_none(run, heddle_cli):
    done = run(heddle_cli, "with", "bare/bin/python", "-c", "import tensorflow")
    assert "No module named 'tensorflow'" in done.stderr


def test_the_programs_own_sitecustomize_runs(run, heddle_cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    program = "import sys; print('numpy' in sys.modules)"
    done = run(heddle_cli, "with", sys.executable, "-c", program, PYTHONPATH=str(tmp_path))
    assert done.stdout == "own\nFalse\n"
    assert "no process loaded" in done.stderr


def test_a_library_that_an_rpath_finds_is_replaced(run, heddle_cli):
    assert run("./client", MODEL).returncode == 42
    done = run(heddle_cli, "with", "./client", MODEL)
    assert (done.returncode, RAN in done.stderr) == (0, True), done.stderr


def test_a_library_that_is_opened_by_path_is_replaced(run, heddle_cli):
    assert run(sys.executable, "-c", BY_PATH).stdout == "20\n"
    done = run(heddle_cli, "with", sys.executable, "-c", BY_PATH)
    assert (done.stdout, RAN in done.stderr) == ("0\n", True), done.stderr


def test_a_refusal_is_reported_although_the_program_hides_it(run, heddle_cli):
    done = run(heddle_cli, "with", "--compiler", "/none", "sh", "-c", f"./client {MODEL} 2>&-")
    assert f"refused {MODEL}" in done.stderr
    assert "cannot run the compiler /none" in done.stderr


def test_options_become_variables(run, heddle_cli, desk):
    flags = ["--threads=3", "--exact", "--cache-dir", "c", "--shard", "a=x", "--shard", "b=x"]
    show = "echo $HEDDLE_THREADS $HEDDLE_EXACT $HEDDLE_CACHE_DIR $HEDDLE_SHARD $0; exit 7"
    done = run(heddle_cli, "with", *flags, "sh", "-c", show, "--threads")
    assert (done.returncode, done.stdout) == (7, f"3 1 {desk}/c a=x;b=x --threads\n")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 2, "expected a command"),
        (["--thread", "2", "true"], 2, "no flag --thread"),
        (["--threads"], 2, "--threads needs N"),
        (["--threads", "many", "true"], 1, "option threads"),
        (["./missing"], 127, "cannot run ./missing"),
    ],
)
def test_mistakes(run, heddle_cli, words, code, message):
    done = run(heddle_cli, "with", *words)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr


def test_a_signal_reaches_the_command_and_ends_both(heddle_cli):
    command = [heddle_cli, "with", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"no model ran" in process.communicate()[1]
    assert process.returncode == -signal.SIGTERM


def test_the_packages_command_leaves_no_signal_ignored(run, build_dir):
    command = [sys.executable, "-m", "heddle", "with", "sh", "-c", "kill -PIPE $$"]
    assert run(*command, PYTHONPATH=str(build_dir / "python")).returncode == -signal.SIGPIPE


def test_install_serves_imports_libraries_and_children(run, build_dir):
    program = f"""
import heddle, os, subprocess
heddle.install(threads=1)
from tflite_runtime.interpreter import Interpreter
{RUN}{BY_PATH}
print(subprocess.call(["./client", {MODEL!r}]), os.environ["HEDDLE_THREADS"])
"""
    done = run("bare/bin/python", "-c", program, PYTHONPATH=str(build_dir / "python"))
    assert done.stdout == "heddle.tflite\n0\n0 1\n", done.stderr
    assert done.stderr.count(RAN) == 1


def test_a_late_install_patches_the_original_and_warns(run, build_dir):
    program = f"""
import ai_edge_litert.interpreter as original, heddle
heddle.install()
Interpreter = original.Interpreter
{RUN}"""
    done = run(sys.executable, "-c", program, PYTHONPATH=str(build_dir / "python"))
    assert done.stdout == "heddle.tflite\n", done.stderr
    assert "came after the import of ai_edge_litert.interpreter" in done.stderr
