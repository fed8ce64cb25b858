"""Modules for machines that have no compiler, or other CPUs."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import models

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
OWN, FOREIGN = ("sse4", "neon") if platform.machine() == "x86_64" else ("neon", "sse4")


@pytest.fixture
def run_alone(heddle_cli, tmp_path, monkeypatch):
    """Runs a copy of the command that has no compiler beside it."""
    (tmp_path / "alone" / "bin").mkdir(parents=True)
    program = shutil.copy(heddle_cli, tmp_path / "alone" / "bin")
    monkeypatch.delenv("HEDDLE_COMPILER", raising=False)
    np.save(tmp_path / "x.npy", np.ones((2, 4), np.float32))

    def run(model, *flags):
        command = [program, "run", model, "--input", "x.npy", "--output-dir", "out", *flags]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    return run


def test_a_filled_cache_moves_and_needs_no_compiler(heddle, dense, run_alone, tmp_path):
    heddle("compile", dense, "--to-cache", "--cache-dir=built", f"--target={FOREIGN},{OWN}")
    (entry,) = (tmp_path / "built").iterdir()
    assert entry.stat().st_mode & 0o777 == 0o644
    cache = (tmp_path / "built").rename(tmp_path / "moved")
    cache.chmod(0o555)
    done = run_alone(dense, "--cache-dir", cache)
    assert done.returncode == 0 and "warning" not in done.stderr
    wanted = np.tanh(np.ones((2, 4)) @ models.WEIGHTS.T)
    np.testing.assert_allclose(np.load(tmp_path / "out" / "scores.npy"), wanted, atol=1e-6)

    other_options = run_alone(dense, "--cache-dir", cache, "--exact")
    assert other_options.returncode == 1 and "--to-cache" in other_options.stderr


def test_trimming_spares_a_deployed_entry(heddle, dense, run_dense, tmp_path):
    heddle("compile", dense, "--to-cache", "--cache-dir=cache")
    (entry,) = (tmp_path / "cache").iterdir()
    with entry.open("ab") as file:
        file.truncate(3 << 20)
    run_dense(dense, "--cache-dir=cache", "--cache-size=1")
    assert entry.exists()


def test_the_first_target_that_runs_is_taken(heddle, dense, run_dense):
    targets = f"{FOREIGN}@32,256,2048,{OWN}@16,128,1024,host"
    heddle("compile", dense, "-o", "m.heddle", "--target", targets)
    run_dense("m.heddle")
    described = json.loads(heddle("inspect", "m.heddle", "--json").stdout)
    assert described["targets"] == [f"{OWN}@16,128,1024"]


def test_a_machine_that_runs_none_is_told_which(heddle, dense, run_alone):
    heddle("compile", dense, "--to-cache", "--cache-dir=cache", f"--target={FOREIGN},{FOREIGN}")
    done = run_alone(dense, "--cache-dir=cache")
    assert done.returncode == 1 and FOREIGN in done.stderr


@pytest.mark.parametrize("kept", [10, 100, 70_000])
def test_a_bundle_that_is_cut_short_is_refused(heddle, dense, tmp_path, kept):
    heddle("compile", dense, "-o", "m.heddle", "--target", f"{FOREIGN},{OWN}")
    module = tmp_path / "m.heddle"
    module.write_bytes(module.read_bytes()[:kept])
    assert "damaged" in heddle("run", module, status=1).stderr


@pytest.mark.parametrize("flag", ["--exact", "--optimize=0", f"--target={OWN}@16,128,1024"])
def test_a_module_honours_an_option_or_names_it(heddle, dense, run_dense, flag):
    heddle("compile", dense, "-o", "with.heddle", flag)
    heddle("compile", dense, "-o", "without.heddle")
    run_dense("with.heddle")
    run_dense("with.heddle", flag)
    assert flag[2:].split("=")[0] in heddle("run", "without.heddle", flag, status=1).stderr


def test_an_option_that_is_set_to_its_default_counts(heddle, dense):
    heddle("compile", dense, "-o", "m.heddle", "--optimize=0")
    assert "optimize=1" in heddle("run", "m.heddle", status=1, HEDDLE_OPTIMIZE=1).stderr


def test_the_target_chooses_among_several(heddle, dense, run_dense):
    second = f"{OWN}@16,128,1024"
    heddle("compile", dense, "-o", "m.heddle", "--target", f"host,{second},{FOREIGN}")
    run_dense("m.heddle", "--target", second)
    described = json.loads(heddle("inspect", "m.heddle", "--json", "--target", second).stdout)
    assert described["targets"] == [second]
    assert FOREIGN in heddle("run", "m.heddle", "--target", FOREIGN, status=1).stderr


def test_a_plain_entry_is_kept_apart(heddle, dense, run_alone, tmp_path):
    heddle("compile", dense, "--to-cache", "--cache-dir=cache")
    refused = run_alone(dense, "--cache-dir=cache", "--optimize=0")
    assert refused.returncode == 1 and "optimize=0" in refused.stderr
    heddle("compile", dense, "--to-cache", "--cache-dir=cache", "--optimize=0")
    assert len(list((tmp_path / "cache").iterdir())) == 2
    for flag in ("--optimize=0", "--optimize=1"):
        assert run_alone(dense, "--cache-dir=cache", flag).returncode == 0


# What the first release called its entries for examples/digits, by the flags that it was given.
RELEASED_NAMES = {
    "": "3471636b3d8ef5ccab1f189f5fd9b034",
    "--exact": "7696915db4a9ae458ba63fb20adcf61f",
    "--mesh=x=2": "ad619cf8767fe2feb1716d2542f90f96",
    "--shape=1,9,9,1": "78ba7aab074ba4a57da828c0d2c9bdc5",
    "--custom-op=MINE": "d973cb3a901309a99d1de213c824ab8b",
}


@pytest.mark.parametrize("flags", RELEASED_NAMES)
def test_entries_keep_the_names_of_the_first_release(heddle, tmp_path, flags):
    heddle("compile", DIGITS / "digits.tflite", "--to-cache", "--cache-dir=cache", *flags.split())
    (entry,) = (tmp_path / "cache").iterdir()
    assert entry.name == f"{RELEASED_NAMES[flags]}.deployed.heddle"


@pytest.mark.skipif(OWN != "sse4", reason="the modules hold SSE4 code")
@pytest.mark.parametrize(
    ("module", "flags"), [("digits", ""), ("digits_cpus", ""), ("digits_mesh", "--mesh=x=2")]
)
def test_an_entry_of_the_first_release_is_found(heddle, run_alone, tmp_path, module, flags):
    (tmp_path / "cache").mkdir(0o755)
    entry = tmp_path / "cache" / f"{RELEASED_NAMES[flags]}.deployed.heddle"
    shutil.copy(Path(__file__).parent / f"{module}_version1.heddle", entry).chmod(0o644)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1, 8, 8, 1), np.float32))
    done = run_alone(DIGITS / "digits.tflite", "--cache-dir=cache", *flags.split())
    assert done.returncode == 0, done.stderr
    heddle("run", DIGITS / "digits.tflite", "--input=x.npy", "--output-dir=wanted")
    got, wanted = (np.load(tmp_path / folder / "output_0.npy") for folder in ("out", "wanted"))
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)


EMPTIES_ITS_ENTRY = """
import ctypes, pathlib, sys
library = ctypes.CDLL("./libtensorflowlite_c.so")
def call(name, *arguments, gives=ctypes.c_int):
    function = getattr(library, "TfLite" + name)
    function.restype = gives
    return function(*arguments)
class Handle(ctypes.c_void_p): pass
model = call("ModelCreateFromFile", sys.argv[1].encode(), gives=Handle)
interpreter = call("InterpreterCreate", model, None, gives=Handle)
assert call("InterpreterAllocateTensors", interpreter) == 0
(entry,) = pathlib.Path("cache").iterdir()
entry.write_bytes(b"")
assert call("InterpreterInvoke", interpreter) == 0
"""


def test_a_loaded_entry_outlasts_its_file(heddle, tflite_library, tmp_path, monkeypatch):
    heddle("compile", DIGITS / "digits.tflite", "--to-cache", "--cache-dir=cache")
    (tmp_path / "alone").mkdir()
    shutil.copy(tflite_library, tmp_path / "alone")
    (tmp_path / "cache").rename(tmp_path / "alone" / "cache")
    monkeypatch.delenv("HEDDLE_COMPILER", raising=False)
    monkeypatch.setenv("HEDDLE_CACHE_DIR", "cache")
    command = [sys.executable, "-c", EMPTIES_ITS_ENTRY, DIGITS / "digits.tflite"]
    subprocess.run(command, cwd=tmp_path / "alone", check=True)
