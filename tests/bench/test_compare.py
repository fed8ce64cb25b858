"""The comparison's checks and arithmetic. Nothing here depends on how long anything takes."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from heddle._measure import FLOAT_ERROR, Case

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
    row = Row("set", "m", 1, 0, {name: Figures(0, 0, times) for name, times in rounds.items()}, {})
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


def compare(*arguments):
    command = [sys.executable, "-m", "heddle.compare", *arguments, "--rounds=1", "--seconds=0"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_user_sees_agreement_and_speed(tmp_path):
    model = models.save(models.dense(), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", Case(model).inputs[0] * 2)
    done = compare(model, "--input", tmp_path / "x.npy")
    assert done.returncode == 0, done.stderr
    assert "The answers agree" in done.stdout and "speed-up" in done.stdout


def test_inputs_are_taken_as_numpy_saves_them(tmp_path):
    model = models.save(models.dense(), tmp_path / "m.tflite")
    np.savez(tmp_path / "x.npz", np.asfortranarray(np.random.default_rng(0).random((5, 4))))
    done = compare(model, "--input", tmp_path / "x.npz")
    assert done.returncode == 0, done.stderr


def test_a_user_is_told_what_is_wrong(tmp_path):
    model = models.save(models.dense(), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.zeros(99, np.float32))
    (tmp_path / "bad.tflite").write_text("no model")
    for arguments in ([tmp_path / "bad.tflite"], [model, "--input", tmp_path / "x.npy"]):
        done = compare(*arguments)
        assert done.returncode == 2 and "error:" in done.stderr and "Traceback" not in done.stderr
