"""The benchmarks of operators and interfaces run, and check their answers."""

import subprocess
import sys

import pytest

from tests.onnx.nets import Net


@pytest.fixture
def bench(pytestconfig):
    def bench(name, *arguments):
        command = [
            sys.executable,
            "-m",
            f"bench.{name}",
            *arguments,
            "--rounds=1",
            "--seconds=1e-4",
        ]
        done = subprocess.run(
            command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout.splitlines(), done.stderr

    return bench


def test_operators_that_miss_the_limit_fail_the_run_and_are_saved(bench, tmp_path):
    task = ["ADD", "TRANSPOSE", "--count=1", "--elements=9999", "--clock=cpu"]
    status, lines, errors = bench("operators", *task, "--worst=inf")
    assert status == 0 and "In 2 cases" in lines[-1], errors
    status, _, _ = bench("operators", *task, "--worst=0", "--save", tmp_path)
    assert status == 1 and (tmp_path / "ADD-0.tflite").exists()


def test_a_workload_is_timed_through_every_interface(bench):
    status, lines, errors = bench("interfaces", "add", "--shapes=4x8")
    assert status == 0, errors
    assert len([float(cell) for cell in lines[1].split()[2:]]) == len(lines[0].split())


def test_an_onnx_model_is_timed_beside_onnx_runtime(bench, tmp_path):
    net = Net()
    product = net.MatMul(net.input("n", 8), net.normal(8, 8))
    (tmp_path / "m.onnx").write_bytes(net.model(product).SerializeToString())
    status, lines, errors = bench("onnx_models", tmp_path / "m.onnx")
    assert status == 0, errors
    assert float(lines[0].split()[-1]) < 1e-5 and "geometric mean" in lines[-1]
