"""Meshes of emulated GPUs, with the stand-in for NCCL."""

import os

import numpy as np
import pytest

from tests.differential.harness import Harness
from tests.gpu.harness import ROOT, HeddleError, emulated, heddle
from tests.sharding.models import write_transformer
from tests.sharding.programs import CASES, RandomCases, relayout, run

ROUNDS = range(int(os.environ.get("HEDDLE_TEST_ROUNDS", "1")))
DIGITS = [
    "run",
    ROOT / "examples/digits/digits.tflite",
    "--input",
    ROOT / "examples/digits/seven.png",
]


def check(heddle_cli, mesh, seed, kinds, folder, monkeypatch):
    cases = RandomCases([f"{mesh}/cuda"], seed)
    for kind in kinds:
        cases.add(kind)
    for name, value in emulated(seed=seed, CUDA_EMULATOR_DEVICES=6).items():
        monkeypatch.setenv(name, value)
    graph = cases.graph
    outputs = run([heddle_cli], graph.text(), graph.inputs, folder, "--mesh", mesh)
    for name, got, want in zip(cases.names, outputs, graph.outputs, strict=True):
        np.testing.assert_array_equal(got, want.value, name)


@pytest.mark.parametrize("seed", ROUNDS)
@pytest.mark.parametrize("mesh", ["x=2", "x=2,y=3"])
def test_every_layout_converts_to_every_other(
    heddle_cli, mesh, seed, tmp_path, monkeypatch, plan_at_random
):
    plan_at_random(seed)
    check(heddle_cli, mesh, seed, [relayout] * 24, tmp_path, monkeypatch)


@pytest.mark.parametrize("seed", ROUNDS)
def test_every_primitive_on_two_gpus(heddle_cli, seed, tmp_path, monkeypatch, plan_at_random):
    plan_at_random(seed)
    check(heddle_cli, "x=2", seed, CASES, tmp_path, monkeypatch)


@pytest.mark.parametrize("key", ["CONV_2D", "WHILE"])
def test_operators_match_litert(emulated_nccl, tflite_library, key, plan_at_random):
    plan_at_random(1)
    with Harness(tflite_library, device="cuda", mesh="x=2") as harness:
        tally = harness.run(key, [0, 1])
    assert not tally.failed, "\n".join(tally.failed)
    assert tally.passed > 0


def test_a_table_on_cpus_feeds_gpus(tmp_path):
    model = write_transformer(tmp_path / "model.tflite", 1, 64, tokens=4, batch=2, vocabulary=99)
    np.save(tmp_path / "ids.npy", np.arange(8, dtype="int32").reshape(2, 4) * 14)

    def features(*flags, env):
        arguments = ["--input", tmp_path / "ids.npy", "--output-dir", tmp_path]
        heddle("run", model, *arguments, *flags, env=env)
        return np.load(tmp_path / "features.npy")

    layouts = "table=[x,-] on host:x=2;embedded=y,-,-"
    got = features("--mesh", "y=2", "--shard", layouts, env=emulated(CUDA_EMULATOR_DEVICES=2))
    np.testing.assert_allclose(got, features(env=os.environ), atol=1e-4)


def test_a_mesh_needs_enough_gpus():
    with pytest.raises(HeddleError, match="there is no GPU 2: the NVIDIA driver finds only 2"):
        heddle(*DIGITS, "--mesh", "x=3", env=emulated(CUDA_EMULATOR_DEVICES=2))


def test_after_a_failure_the_communicators_are_aborted_together(plan_at_random):
    plan_at_random(1)
    env = emulated(CUDA_EMULATOR_NCCL_FAILS=1)
    with pytest.raises(HeddleError, match=r"nccl\w+ failed") as caught:
        heddle(*DIGITS, "--mesh", "x=2", env=env)
    assert "abort outside a group" not in str(caught.value)
