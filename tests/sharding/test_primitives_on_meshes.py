"""Every primitive in random layouts, against NumPy. HEDDLE_TEST_ROUNDS=N runs N times as many."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from tests import models
from tests.differential.harness import Harness
from tests.sharding.programs import CASES, MPIRUN, RandomCases, run

# Read now: the fixtures clear every variable of Heddle's.
ROUNDS = range(int(os.environ.get("HEDDLE_TEST_ROUNDS", "1")))
FIRST_SEED = int(os.environ.get("HEDDLE_TEST_SEED", "0"))

MESHES = {
    "uneven": ["x=3"],
    "two axes": ["x=2,y=3"],
    "mostly empty": ["x=5,y=1,z=2"],
    "several meshes": ["x=2,y=2", "z=3@3,4,5", "x=2@1,0"],
}


def check(command, meshes, seed, folder, plan_at_random):
    cases = RandomCases(meshes, seed)
    for case in CASES:
        cases.add(case)
    # The cost model gathers tensors this small at once, so most plans are drawn instead.
    if seed % 4:
        plan_at_random(seed)
    graph = cases.graph
    outputs = run(command, graph.text(), graph.inputs, folder, "--mesh", meshes[0])
    for index, (name, got, want) in enumerate(
        zip(cases.names, outputs, graph.outputs, strict=True)
    ):
        np.testing.assert_array_equal(got, want.value, f"output {index}, {name}")
        assert (got.shape, got.dtype) == (want.shape, want.dtype)


def test_seeds_draw_different_plans(heddle_cli, tmp_path, plan_at_random):
    model = models.save(models.dense(), tmp_path / "model.tflite")

    def plan(seed):
        plan_at_random(seed)
        command = [heddle_cli, "compile", model, "--mesh=x=2,y=2", "--emit=sharded"]
        return subprocess.check_output(command)

    assert plan(1) == plan(1)
    assert len({plan(seed) for seed in range(4)}) > 1


@pytest.mark.parametrize("seed", [FIRST_SEED + 2 * i + j for i in ROUNDS for j in range(2)])
@pytest.mark.parametrize("name", MESHES)
def test_threads(heddle_cli, name, seed, tmp_path, plan_at_random):
    seed = 1000 * list(MESHES).index(name) + seed
    check([heddle_cli], MESHES[name], seed, tmp_path, plan_at_random)


@pytest.mark.parametrize("seed", [FIRST_SEED + i for i in ROUNDS])
@pytest.mark.parametrize("name", ["two axes", "several meshes"])
def test_ranks(heddle_cli, name, seed, tmp_path, plan_at_random):
    assert shutil.which("mpirun"), "Open MPI is not installed"
    check([*MPIRUN, "2", heddle_cli], MESHES[name], 9001 + seed, tmp_path, plan_at_random)


@pytest.mark.parametrize("seed", [FIRST_SEED + i for i in ROUNDS])
@pytest.mark.parametrize(
    ("key", "mesh"),
    [
        ("graph/images", "x=3"),
        ("WHILE", "x=2,y=2"),
        ("IF", "x=3"),
        ("graph/tensors", "x=2,y=2"),
        ("GATHER", "x=3"),
        ("ASSIGN_VARIABLE", "x=3"),
        ("SVDF", "x=2"),
        ("WHILE", "stage=2,x=2"),
    ],
)
def test_operators_match_litert(tflite_library, key, mesh, seed, plan_at_random):
    """Quantized types, symbolic shapes, control flow and state, split at random."""
    plan_at_random(seed)
    with Harness(tflite_library, mesh=mesh) as harness:
        tally = harness.run(key, [12 * seed + i for i in (0, 1, 2, 5)])
    assert not tally.failed, "\n".join(tally.failed)
    assert tally.passed > 0
