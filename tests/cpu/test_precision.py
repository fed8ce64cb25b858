"""`--precision bf16` on a CPU."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.cpu.conftest import CPU_FLAGS, EMULATES
from tests.graph_text import Graph


@pytest.fixture
def target():
    return "neon+bf16"


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype("f")


def convolution(x, weights):
    g = Graph()
    padded = g.pad(g.input(x), [(0, 0), (1, 1), (1, 1), (0, 0)], 0.25)
    return g.returning(g.conv(padded, g.constant(weights)))


@pytest.mark.skipif(not EMULATES and "bf16" not in CPU_FLAGS, reason="needs Arm's bf16")
@pytest.mark.parametrize("seed", range(8))
def test_operands_are_rounded_and_sums_are_not(run_file, tmp_path, seed):
    rng = np.random.default_rng(seed)
    taps, channels, features = (rng.choice(sizes) for sizes in ([1, 3], [3, 32, 70], [2, 23, 64]))
    x = rng.normal(size=(1, *rng.integers(1, 12, 2), channels)).astype("f")
    weights = rng.normal(size=(taps, taps, channels, features)).astype("f")
    (tmp_path / "p.mlir").write_text(convolution(x, weights).text())
    got, kernels = run_file(tmp_path / "p.mlir", [x], "--precision", "bf16")
    assert "bfmmla" in kernels
    want = convolution(rounded(x), rounded(weights)).outputs[0].value
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize(("cpu", "precision"), [("avx2", "bf16"), ("neon+bf16", "f16")])
def test_a_precision_that_the_target_lacks_is_refused(heddle_cli, tmp_path, cpu, precision):
    ones = np.ones((1, 1, 4, 4), "f")
    (tmp_path / "p.mlir").write_text(convolution(ones, ones).text())
    flags = ["--target", cpu, "--precision", precision, "-o", tmp_path / "p.heddle"]
    command = [heddle_cli, "compile", tmp_path / "p.mlir", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert f"precision {precision} is not supported for the target {cpu}" in done.stderr
