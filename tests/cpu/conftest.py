import subprocess
from pathlib import Path

import numpy as np
import pytest

CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
# Each target, with the flag that it needs of this machine.
NEEDS = {
    "sse4": "sse4_2",
    "avx2": "avx2",
    "avx2+avxvnni": "avx_vnni",
    "avx512": "avx512bw",
    "avx512+avx512vnni": "avx512_vnni",
    "neon": "asimd",
    "neon+dotprod": "asimddp",
}


@pytest.fixture(params=[target for target, flag in NEEDS.items() if flag in CPU_FLAGS])
def target(request):
    return request.param


@pytest.fixture
def heddle(target, heddle_cli):
    """Runs the command for the target, and gives what it prints."""

    def heddle(*arguments):
        command = [heddle_cli, *arguments, "--target", target]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return heddle


@pytest.fixture
def run_file(heddle, tmp_path):
    """Gives the first output of a model or of graph text, and its dispatches and kernels."""

    def run_file(source, inputs, *flags):
        listing, folder = tmp_path / "listing.txt", tmp_path / "out"
        heddle("compile", source, "--emit", "dispatch", "-o", listing)
        for index, array in enumerate(inputs):
            np.save(tmp_path / f"x{index}.npy", array)
            flags += ("--input", tmp_path / f"x{index}.npy")
        heddle("run", source, "--output-dir", folder, *flags)
        return np.load(min(folder.glob("*.npy"))), listing.read_text()

    return run_file
