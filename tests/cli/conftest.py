import os
import subprocess

import numpy as np
import pytest

from tests import models


@pytest.fixture
def heddle(heddle_cli, tmp_path):
    """Runs the command line in a temporary folder. Keywords other than `status` are variables."""

    def run(*arguments, status=0, **variables):
        result = subprocess.run(
            [heddle_cli, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in variables.items()},
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def dense(tmp_path):
    return models.save(models.dense(), tmp_path / "dense modèle.tflite")


@pytest.fixture
def run_dense(heddle, tmp_path):
    """Runs `models.dense`, or a module made from it, on a batch of two and checks the answer."""

    def run(model, *arguments, **variables):
        x = np.float32([[1, 2, 3, 4], [0.5, 0, -1, 0]]) / 4
        np.save(tmp_path / "x.npy", x)
        result = heddle(
            "run", model, "--input", "x.npy", "--output-dir", "out", *arguments, **variables
        )
        scores = tmp_path / "out" / "scores.npy"
        np.testing.assert_allclose(np.load(scores), np.tanh(x @ models.WEIGHTS.T), atol=1e-6)
        scores.unlink()
        return result

    return run
