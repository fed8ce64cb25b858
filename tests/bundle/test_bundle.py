"""The GPU bundle's script, against the emulator, in a folder of its own."""

import json
import os
import select
import shutil
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest

from tests.bundle.jobs import distance
from tests.gpu.harness import ROOT, emulated

GEMM = "gemm 200x264x144"
# Some jobs of each stage.
CHOSEN = f"(smoke|kernels): {GEMM} (bf16|f32)(,|$)|copy|encoder.* f32,|digits.*sm_80|"
CHOSEN += f"sm_80-matmul-pointers-i8|recorded|sweeps: {GEMM}.*hand|sanitizer: {GEMM}|cpu_scaling"
RECORDED = "tests/gpu/test_tile_codes.py::test_every_code_is_decoded[sm_90a]"
# A stage is one file. The jobs of this one misbehave on request.
WAYWARD = """
import os, pathlib, time

def run(how):
    print(f"about to {how}")
    if how == "crash":
        os.abort()
    if how == "hang" and not pathlib.Path("pid").exists():
        pathlib.Path("written").write_text(str(os.getpid()))
        os.rename("written", "pid")
        time.sleep(600)
"""


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    archive = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    command = [sys.executable, "-m", "tests.bundle.pack", "examples/digits", "--output", archive]
    subprocess.run(
        [*command, "--small", "--match", CHOSEN, "--tests", RECORDED], cwd=ROOT, check=True
    )
    return archive


@pytest.fixture
def bundle(packed, tmp_path):
    with tarfile.open(packed) as archive:
        archive.extractall(tmp_path)
    return tmp_path / "heddle-gpu"


def start(bundle, *flags, **variables):
    env = emulated(HEDDLE_COMPILER="/no/compiler", PYTHONPATH="", **variables)
    command = [sys.executable, "run", "--jobs", "1", "--timeout", "200", *flags]
    return subprocess.Popen(command, cwd=bundle, env=env, stdout=subprocess.PIPE, text=True)


def outcomes_in(bundle):
    heading, *lines = map(json.loads, (bundle / "report.jsonl").read_text().splitlines())
    assert heading["emulated"]
    return lines


def run(bundle, *flags, status=0, **variables):
    process = start(bundle, *flags, **variables)
    output, _ = process.communicate()
    assert process.returncode == status and "This is no GPU" in output, output
    return {outcome["job"]: outcome for outcome in outcomes_in(bundle)}


def with_sanitizer(bundle, script):
    tool = bundle / "bin" / "compute-sanitizer"
    tool.write_text(f"#!{shutil.which('sh')}\n{script}\n")
    tool.chmod(0o755)
    return {"PATH": tool.parent}


def make_wayward(bundle, *deeds):
    (bundle / "tests/bundle/stages/wayward.py").write_text(WAYWARD)
    jobs = {f"{i} {how}": {"how": how} for i, how in enumerate(deeds)}
    stages = {"wayward": {"seconds": 200, "parallel": False, "jobs": jobs}}
    (bundle / "manifest.json").write_text(json.dumps({"id": "0", "stages": stages}))


def test_every_stage_passes_in_order(bundle):
    outcomes = run(bundle, **with_sanitizer(bundle, 'shift 6; exec "$@"'))
    stages = [*dict.fromkeys(job.split(":")[0] for job in outcomes)]
    assert stages == [
        "smoke",
        "kernels",
        "models",
        "cpu_scaling",
        "calibration",
        "recorded",
        "sweeps",
        "sanitizer",
    ]
    for job, outcome in outcomes.items():
        assert outcome["verdict"] == ("skip" if job.endswith(("cuBLAS", "PyTorch")) else "ok"), (
            outcome
        )
    timed = outcomes[f"kernels: {GEMM} f32, Heddle"]
    assert timed["result"]["seconds"] > 0 and 0 < timed["result"]["error"] < 1e-6
    assert ("in place of the cubin" in timed["detail"]) == bool(shutil.which("ptxas"))


def test_a_wrong_value_costs_only_its_own_times(bundle):
    stages = json.loads((bundle / "manifest.json").read_text())["stages"]
    jobs = stages["smoke"]["jobs"] | stages["models"]["jobs"]
    for job, key in {
        f"smoke: {GEMM} bf16": "values",
        "models: digits.tflite sm_80": "output 2 0",
    }.items():
        arrays = dict(np.load(bundle / jobs[job]["data"]))
        np.savez(bundle / jobs[job]["data"], **{**arrays, key: 1.02 * arrays[key]})
    outcomes = run(bundle, "--match", "smoke|kernels.*Heddle|digits", status=1)
    assert [one["verdict"] for one in outcomes.values()] == ["FAIL", "ok", "skip", "ok", "FAIL"]
    assert all(
        "the error is 0.0" in one["detail"] for one in outcomes.values() if one["verdict"] == "FAIL"
    )


def test_a_crash_or_a_hang_costs_one_job(bundle):
    make_wayward(bundle, "crash", "pass", "hang", "pass")
    outcomes = run(bundle, "--match", "0|1", status=1)
    assert outcomes["0 crash"]["detail"] == "about to crash\nit ended with status -6"
    assert outcomes["1 pass"]["verdict"] == "ok"
    assert (
        "did not end" in run(bundle, "--match", "2", "--timeout", "1", status=1)["2 hang"]["detail"]
    )
    (bundle / "pid").touch()
    outcomes = run(bundle, "--retry", status=1)
    assert [one["verdict"] for one in outcomes.values()] == ["FAIL", "ok", "ok", "ok"]
    assert outcomes["3 pass"]["detail"] == "about to pass"


def test_a_kill_leaves_what_had_finished_and_the_next_run_goes_on(bundle):
    make_wayward(bundle, "pass", "hang", "pass")
    with start(bundle) as process:
        while not (bundle / "pid").exists():
            assert process.poll() is None
            time.sleep(0.05)
        worker = os.pidfd_open(int((bundle / "pid").read_text()))
        process.kill()
    assert select.select([worker], [], [], 120)[0], "the worker outlived the script"
    assert [one["job"] for one in outcomes_in(bundle)] == ["0 pass"]
    with (bundle / "report.jsonl").open("a") as report:
        report.write('{"job": "1 ha')
    assert list(run(bundle, "--seconds", "0", status=2)) == ["0 pass"]
    run(bundle)
    assert [one["job"] for one in outcomes_in(bundle)] == ["0 pass", "1 hang", "2 pass"]


def test_another_file_is_not_taken_for_a_report(bundle):
    (bundle / "report.jsonl").write_text("notes")
    process = start(bundle)
    process.communicate()
    assert process.returncode == 1 and (bundle / "report.jsonl").read_text() == "notes"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("echo '========= Error: Device not supported.'; exit 1", "skip"),
        ("echo Invalid __global__ write; exit 1", "FAIL"),
    ],
)
def test_the_sanitizer_fails_or_is_refused(bundle, script, verdict):
    variables = with_sanitizer(bundle, script)
    [outcome] = run(bundle, "--only", "sanitizer", status=verdict == "FAIL", **variables).values()
    assert outcome["verdict"] == verdict, outcome


def test_values_that_are_not_finite_must_match():
    want = np.float32([1, np.inf, np.nan])
    assert distance(want, want) == 0
    assert distance(np.float32([np.nan, np.inf, np.nan]), want) == np.inf
    assert distance(np.float32([1, 0, np.nan]), want) == np.inf
