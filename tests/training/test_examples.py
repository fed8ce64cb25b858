"""The training examples follow the one-device loss curve on every mesh, and survive a kill."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
STEPS = 20
SIZES = ["--vocabulary=16", "--width=16", "--heads=2", "--layers=1", "--length=8", "--batch=6"]
MESHES = ["data=2", "model=2", "data=2,model=2"]
MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--mca",
    "btl",
    "self,vader",
    "-n",
    "2",
]


def python_example(mesh, *options):
    return [sys.executable, "-m", "examples.transformer.train", "--mesh", mesh, *SIZES, *options]


def losses(command, **environment):
    """By step."""
    run = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert run.returncode == 0, run.stderr
    return {int(line.split()[1]): float(line.split()[3]) for line in run.stdout.splitlines()}


def assert_follows(got, curve, steps):
    assert list(got) == list(steps)
    np.testing.assert_allclose(list(got.values()), [curve[step] for step in steps], rtol=1e-4)


@pytest.fixture(scope="module")
def curve():
    found = losses(python_example("data=1", f"--steps={STEPS}"))
    assert found[STEPS - 1] < 0.9 * found[0]
    return found


@pytest.mark.parametrize("mesh", MESHES)
def test_python_example(curve, mesh):
    assert_follows(losses(python_example(mesh, f"--steps={STEPS}")), curve, range(STEPS))


def test_cpp_example(build_dir, tmp_path):
    def train(mesh, *arguments):
        return losses([build_dir / "bin" / "train_transformer", *arguments], HEDDLE_MESH=mesh)

    curve = train("data=1", "30")
    assert curve[29] < 0.7 * curve[0]
    # Each mesh goes on from where the one before it stopped.
    for index, mesh in enumerate(MESHES):
        steps = range(10 * index, 10 * index + 10)
        assert_follows(train(mesh, str(steps.stop), tmp_path / "state"), curve, steps)


def test_resumes_on_another_mesh_after_a_kill_in_the_middle_of_a_save(curve, tmp_path):
    path = tmp_path / "state.safetensors"
    partial = tmp_path / "state.safetensors.partial"
    saving = ["--checkpoint", str(path), "--save-every=5"]
    losses(python_example("data=2", "--steps=5", *saving))
    saved = path.read_bytes()

    # A save locks what it writes, so holding a late byte stops the next one part of the way.
    with partial.open("wb") as obstacle:
        fcntl.lockf(obstacle, fcntl.LOCK_EX, 1, len(saved) * 3 // 4)
        command = python_example("data=2", "--steps=10", *saving)
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
            while partial.stat().st_size < len(saved) // 2 and process.poll() is None:
                time.sleep(0.02)
            process.kill()
    assert len(saved) // 2 <= partial.stat().st_size < len(saved)
    assert path.read_bytes() == saved

    resumed = losses(python_example("data=2,model=2", f"--steps={STEPS}", *saving))
    assert_follows(resumed, curve, range(5, STEPS))
    assert not partial.exists()


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="needs Open MPI")
def test_ranks_write_their_own_parts(curve, tmp_path):
    saving = ["--checkpoint", str(tmp_path / "state.safetensors"), "--save-every=5"]
    assert_follows(
        losses(MPIRUN + python_example("model=2", "--steps=5", *saving)), curve, range(5)
    )
    assert_follows(losses(python_example("data=1", "--steps=8", *saving)), curve, range(5, 8))


def test_the_examples_in_the_manual(tmp_path):
    page = (ROOT / "docs/guide/training.md").read_text()
    source = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    subprocess.run([sys.executable, "-c", source], cwd=tmp_path, check=True)
