"""Caches and modules that one x86-64 CPU made, met by an older one under qemu-user."""

import json
import platform
import shutil

import pytest

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)


@pytest.fixture
def heddle_cli(heddle_cli, tmp_path):
    """The command, on the CPU that the variable QEMU_CPU names. Its compiler is not emulated."""
    script = tmp_path / "heddle"
    script.write_text(f'#!/bin/sh\nexec qemu-x86_64 "{heddle_cli}" "$@"\n')
    script.chmod(0o700)
    return script


def test_cpus_share_a_cache(run_dense, dense, empty_cache):
    for cpu in ["Haswell", "Nehalem", "Haswell"]:
        run_dense(dense, QEMU_CPU=cpu)
    assert len(list(empty_cache.iterdir())) == 2


def test_each_takes_the_best_code_that_it_runs(heddle, run_dense, dense):
    heddle("compile", dense, "-o", "m.heddle", "--target=avx512,avx2,sse4", QEMU_CPU="Nehalem")
    for cpu, target in [("Haswell", "avx2"), ("Nehalem", "sse4")]:
        run_dense("m.heddle", QEMU_CPU=cpu)
        described = json.loads(heddle("inspect", "m.heddle", "--json", QEMU_CPU=cpu).stdout)
        assert described["targets"][0].startswith(target)


def test_a_module_is_refused_by_name(heddle, dense):
    heddle("compile", dense, "-o", "m.heddle", "--target=avx512", QEMU_CPU="Haswell")
    error = heddle("run", "m.heddle", status=1, QEMU_CPU="Haswell").stderr
    assert "target avx512 needs" in error and "avx512bw" in error
