"""The comparison's checks and arithmetic. Nothing here depends on how long anything takes."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from bench.compare import FLOAT_ERROR, Case
from bench.report import HEDDLE, LITERT, OPENVINO, Figures, Row
from tests import models


def test_wrong_outputs_are_far_from_the_wanted_ones(tmp_path):
    case = Case(models.save(models.dense(), tmp_path / "m.tflite"))
    right = np.tanh(case.inputs[0] @ models.WEIGHTS.T)
    assert case.error([right.tobytes()]) <= FLOAT_ERROR
    for wrong in (right * 1.001, right * np.nan, right[:, :2]):
        assert not case.error([wrong.tobytes()]) <= FLOAT_ERROR


def test_the_speedup_is_over_the_faster_peer_round_by_round():
    rounds = {HEDDLE: [1, 2, 10], LITERT: [4, 8, 10], OPENVINO: [3, 6, 50]}
    row = Row("m", 1, 0, {name: Figures(0, 0, times) for name, times in rounds.items()}, {})
    assert row.speedup() == pytest.approx(3)


def test_it_writes_its_part_of_a_page(tmp_path, pytestconfig):
    models.save(models.dense(), tmp_path / "a&b.tflite")
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- make bench -->\nstale\n<!-- end of make bench -->\nAfter\n")
    flags = ["--threads=1", "--rounds=1", "--seconds=0", "--output", tmp_path, "--page", page]
    command = [sys.executable, "-m", "bench.compare", tmp_path, *flags]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n")
    assert "| a&b |" in text and "stale" not in text
    assert "a&b" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()
