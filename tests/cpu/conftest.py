import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cross import aarch64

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
    "neon+dotprod+i8mm": "i8mm",
}
# `make test-aarch64` sets this.
EMULATES = "HEDDLE_TEST_AARCH64" in os.environ
TARGETS = list(aarch64.CPUS) if EMULATES else [t for t, flag in NEEDS.items() if flag in CPU_FLAGS]


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def heddle(target, heddle_cli, tmp_path):
    """Runs the command for the target, and gives what it prints."""

    def heddle(*arguments):
        command = [heddle_cli, *arguments, "--target", target]
        if EMULATES and arguments[0] == "run":
            rest = list(arguments[2:])
            own = [i for i, flag in enumerate(rest) if flag in ("--input", "--output-dir")]
            running = [word for i in own for word in rest[i : i + 2]]
            compiling = [word for i, word in enumerate(rest) if i not in own and i - 1 not in own]
            heddle("compile", arguments[1], "-o", tmp_path / "arm.heddle", *compiling)
            command = [*aarch64.emulated(target), "run", tmp_path / "arm.heddle", *running]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return heddle


@pytest.fixture
def run_file(heddle, tmp_path):
    """Gives the first output of a model or of graph text, and its dispatches and kernels."""

    def run_file(source, inputs, *flags):
        listing, folder = tmp_path / "listing.txt", tmp_path / "out"
        precision = flags[:2] if flags[:1] == ("--precision",) else ()
        heddle("compile", source, "--emit", "dispatch", "-o", listing, *precision)
        for index, array in enumerate(inputs):
            np.save(tmp_path / f"x{index}.npy", array)
            flags += ("--input", tmp_path / f"x{index}.npy")
        heddle("run", source, "--output-dir", folder, *flags)
        return np.load(min(folder.glob("*.npy"))), listing.read_text()

    return run_file


@pytest.fixture
def check_graph(heddle, tmp_path):
    """Checks every output of a Graph, on 1 and 2 threads. Gives its dispatches and kernels."""

    def check_graph(graph, tolerance=0):
        source = tmp_path / "graph.mlir"
        source.write_text(graph.text())
        np.savez(tmp_path / "inputs.npz", *graph.inputs)
        for threads in ("1", "2"):
            folder = tmp_path / threads
            files = ["--input", tmp_path / "inputs.npz", "--output-dir", folder]
            heddle("run", source, *files, "--threads", threads)
            results = sorted(folder.glob("*.npy"), key=lambda path: (len(path.name), path.name))
            for index, (path, wanted) in enumerate(zip(results, graph.outputs, strict=True)):
                got, values = np.load(path), wanted.value.astype(wanted.dtype)
                np.testing.assert_allclose(got, values, tolerance, err_msg=f"output {index}")
        return heddle("compile", source, "--emit", "dispatch")

    return check_graph
