"""Modules for machines that have no compiler, or other CPUs."""

import json
import platform
import shutil
import subprocess

import numpy as np
import pytest

from tests import models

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
