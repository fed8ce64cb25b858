"""The GPU bundle's script, against the emulator, in a folder of its own."""

import json
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from tests.bundle.jobs import distance
from tests.gpu.harness import ROOT, emulated

GEMM = "small gemm 200x264x136 sm_90a"


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    archive = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    command = [sys.executable, "-m", "tests.bundle.pack", "examples/digits", "--output", archive]
    command += ["--small", "--match", "gemm", "--calibration", "sm_80-matmul-pointers-i8"]
    subprocess.run(command, cwd=ROOT, check=True)
    return archive


@pytest.fixture
def bundle(packed, tmp_path):
    with tarfile.open(packed) as archive:
        archive.extractall(tmp_path)
    return tmp_path / "heddle-gpu"


def keep_only(bundle, *names):
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["checks"] = {name: manifest["checks"][name] for name in names}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    return manifest["checks"]


def run(bundle, *flags, **variables):
    env = emulated(HEDDLE_COMPILER="/no/compiler", PYTHONPATH="", **variables)
    command = [sys.executable, "run", "--jobs", "2", "--timeout", "200", *flags]
    done = subprocess.run(command, cwd=bundle, env=env, capture_output=True, text=True)
    assert (bundle / "report.json").exists(), done.stderr
    report = json.loads((bundle / "report.json").read_text())
    outcomes = {(one["section"], one["name"]): one for one in report["outcomes"]}
    assert done.returncode == any(one["verdict"] == "FAIL" for one in outcomes.values())
    assert report["emulated"] and "This is no GPU" in done.stdout
    return outcomes


def test_it_checks_calibrates_and_times(bundle):
    keep_only(bundle, GEMM, f"{GEMM} specialize=0", "digits.tflite sm_90a", "digits.tflite sm_80")
    outcomes = run(bundle, "--only", "check", "calibration", "time")
    assert [one["verdict"] for one in outcomes.values()] == ["ok"] * 6, outcomes
    times = outcomes["time", "small gemm 200x264x136"]["result"]
    assert set(times["seconds"]) == {"Heddle", "Heddle specialize=0"}
    assert times["notes"] == ["peers skipped: they need a GPU"]


def test_wrong_values_fail_and_are_not_timed(bundle):
    for check in keep_only(bundle, GEMM, "digits.tflite sm_90a").values():
        arrays = dict(np.load(bundle / check["data"]))
        key = "values" if "values" in arrays else "output 2 0"
        np.savez(bundle / check["data"], **{**arrays, key: 1.02 * arrays[key]})
    outcomes = run(bundle, "--only", "check", "time")
    assert [section for section, _ in outcomes] == ["check", "check"]
    assert all("the error is 0.0" in one["detail"] for one in outcomes.values()), outcomes


def test_a_check_that_does_not_end_fails(bundle):
    keep_only(bundle, GEMM)
    outcomes = run(bundle, "--only", "check", "--timeout", "0.001")
    assert "did not end within" in outcomes["check", GEMM]["detail"]


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ('shift 6; exec "$@"', "ok"),
        ("echo '========= Error: Device not supported.'; exit 1", "skip"),
        ('shift 6; "$@"; [ "$4" = name ] || { echo Invalid __global__ write; exit 1; }', "FAIL"),
    ],
)
def test_the_sanitizer_passes_fails_or_is_refused(bundle, script, verdict):
    keep_only(bundle, "digits.tflite sm_90a")
    tool = bundle / "bin" / "compute-sanitizer"
    tool.write_text(f"#!{shutil.which('sh')}\n{script}\n")
    tool.chmod(0o755)
    [outcome] = run(bundle, "--only", "sanitizer", PATH=tool.parent).values()
    assert outcome["verdict"] == verdict, outcome


def test_values_that_are_not_finite_must_match():
    want = np.float32([1, np.inf, np.nan])
    assert distance(want, want) == 0
    assert distance(np.float32([np.nan, np.inf, np.nan]), want) == np.inf
    assert distance(np.float32([1, 0, np.nan]), want) == np.inf
