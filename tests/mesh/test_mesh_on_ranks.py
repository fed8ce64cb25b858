"""Meshes over MPI ranks: on this host, and on two that are network namespaces. See rank.py."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import models
from tests.mesh.programs import SHARDS, check_layers, dense, features, layers
from tests.mesh.two_hosts import UNSHARE
from tests.tflite_builder import Model

ROOT = Path(__file__).resolve().parents[2]
FLAGS = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
ONE_HOST = ["mpirun", *FLAGS, "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
RANK = [sys.executable, "-m", "tests.mesh.rank"]

pytestmark = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")


def launch(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=ROOT, timeout=600
    )


@pytest.mark.parametrize("scenario", ["interfaces", "failures", "cancelled", "own_mpi"])
def test_on_one_host(scenario, tmp_path):
    result = launch(*ONE_HOST, "-n", 2, *RANK, scenario, tmp_path)
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


def test_one_rank_speaks_for_the_command_line(heddle_cli, tmp_path):
    model = models.save(layers(), tmp_path / "model.tflite")
    np.save(tmp_path / "x.npy", features())
    command = [*ONE_HOST, "-n", 3, heddle_cli]
    flags = [model, "--mesh", "x=2,y=2", "--shard", ";".join(SHARDS)]
    result = launch(
        *command, "run", *flags, "--input", tmp_path / "x.npy", "--output-dir", tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("y: float32"), result.stderr.count("wrote")) == (1, 1)
    check_layers(np.load(tmp_path / "y.npy"), features())

    # The ranks' clocks must not make them stop after different numbers of runs.
    result = launch(*command, "bench", *flags, "--seconds", 0.05, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["runs"] >= 3


def test_each_rank_caches_only_its_own_weights(heddle_cli, tmp_path, empty_cache):
    weights = np.random.default_rng(0).standard_normal((512, 512), "float32")
    model = Model()
    model.main.output(dense(model.main, model.main.input([1, 512]), weights, "w", "y"))
    path = models.save(model, tmp_path / "wide.tflite")
    command = [*ONE_HOST, "-n", 2, heddle_cli, "run", path, "--mesh", "x=2", "--shard", "w=x,-"]
    cold = launch(*command)
    assert cold.returncode == 0, cold.stderr
    entries = {entry: entry.stat() for entry in empty_cache.iterdir()}
    assert len(entries) == 2
    assert all(0.5 < status.st_size / weights.nbytes < 0.6 for status in entries.values())
    assert launch(*command).stdout == cold.stdout
    assert all(entry.stat().st_ino == status.st_ino for entry, status in entries.items())


@pytest.fixture(scope="module")
def two_hosts():
    probe = launch(*UNSHARE, "ip", "link", "add", "name", "near", "type", "veth")
    if probe.returncode != 0:
        pytest.skip(f"this system gives no network namespaces: {probe.stderr.strip()}")
    kept = ("HEDDLE_", "XDG_", "PYTHON")
    exported = [part for name in os.environ if name.startswith(kept) for part in ("-x", name)]
    return [*UNSHARE, sys.executable, "-m", "tests.mesh.two_hosts", *FLAGS, *exported]


def test_two_hosts_over_tcp(two_hosts):
    result = launch(*two_hosts, *RANK, "over_tcp")
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


def test_a_killed_rank_gives_the_other_an_error(two_hosts):
    # Otherwise the launcher would end the survivor before Heddle could.
    result = launch(*two_hosts, "--enable-recovery", *RANK, "killed")
    assert result.stdout.count("passed") == 1, result.stderr


def test_a_cut_link_ends_the_job_with_an_error(two_hosts):
    result = launch(*two_hosts, *RANK, "cut_off")
    assert "passed" in result.stdout, result.stderr
    assert result.returncode != 0
