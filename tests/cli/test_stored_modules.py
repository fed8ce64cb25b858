"""Modules that released versions wrote, kernels included, still give their answers."""

import platform
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
DIGITS = HERE.parents[1] / "examples" / "digits"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the module holds SSE4 code")
@pytest.mark.parametrize("name", ["digits", "digits_mesh", "digits_cpus"])
def test_format_version_1(heddle_cli, name):
    def best_digits(model):
        command = [heddle_cli, "run", model, "--input", DIGITS / "seven.png", "--top", "3"]
        done = subprocess.run([*command, "--target", "sse4"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert best_digits(HERE / f"{name}_version1.heddle") == best_digits(DIGITS / "digits.tflite")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the module holds SSE4 code")
def test_a_module_that_records_no_options_says_so(heddle):
    module = HERE / "digits_version1.heddle"
    assert "warning" not in heddle("run", module).stderr
    assert "whether it was compiled with exact=1" in heddle("run", module, "--exact").stderr
