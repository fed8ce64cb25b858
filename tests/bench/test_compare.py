"""The comparison's checks and arithmetic. Nothing here depends on how long anything takes."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from heddle import _drift, _operator_drift
from heddle._measure import FLOAT_ERROR, Case, Tflite

from bench.report import HEDDLE, LITERT, OPENVINO, Figures, Row
from tests import models
from tests.cli.test_input_files import png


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


def test_it_reads_what_run_reads_and_takes_shapes(tmp_path):
    model = models.save(models.identity([1, 4, 4, 3]), tmp_path / "m.tflite")
    (tmp_path / "x.png").write_bytes(png(np.full((5, 7, 3), 9, np.uint8)))
    done = compare(model, "--input", tmp_path / "x.png", "--shape=1,6,6,3", "--mean=3")
    assert done.returncode == 0, done.stderr


def test_an_engine_may_drift_as_far_as_its_peer_does_on_any_input():
    wanted = [[np.float32([1, np.inf, np.nan])], [np.float32([2, 0, 0])]]

    def drift(first, second):
        got = [[wanted[0][0] + np.float32(first)], [wanted[1][0] * np.float32(second)]]
        return _drift.Drift.between(got, wanted, [])

    allowed = drift(0, 1.125).allowance(FLOAT_ERROR)
    assert drift(0.25, 1).error == 0.25 <= allowed < drift(0.5, 1).error
    assert drift([0, np.nan, 0], 1).error == np.inf
    assert drift(0, np.nan).allowance(FLOAT_ERROR) == FLOAT_ERROR
    image = np.arange(192).reshape(1, 8, 8, 3)
    shifted = [inputs[0] for inputs in _drift.variations([[image]], 9)]
    assert len({x.tobytes() for x in shifted}) > 4 and all(
        (x % 3 == image % 3).all() for x in shifted
    )


class WrongWeights(Tflite):
    def load(self, model, threads, inputs):
        wrong = model.with_name("wrong.tflite")
        weights = models.WEIGHTS.tobytes(), (models.WEIGHTS * np.float32(1.5)).tobytes()
        wrong.write_bytes(model.read_bytes().replace(*weights))
        return super().load(wrong, threads, inputs)


def test_only_the_operator_that_loses_accuracy_is_blamed(tmp_path):
    model, inputs = models.save(models.dense(), tmp_path / "m.tflite"), [np.ones((3, 4), "f4")]
    engines = _drift.engines_for(model, inputs)
    assert all(layer.agrees for layer in _operator_drift.check(engines, model, inputs))
    engines.heddle = lambda: WrongWeights("heddle.tflite")
    assert [(x.name, x.agrees) for x in _operator_drift.check(engines, model, inputs)] == [
        ("FULLY_CONNECTED#0 -> h float32[3, 3]", False),
        ("TANH#1 -> y float32[3, 3]", True),
    ]


def test_a_user_is_told_what_is_wrong(tmp_path):
    model = models.save(models.dense(), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.zeros(99, np.float32))
    (tmp_path / "bad.tflite").write_text("no model")
    for arguments in ([tmp_path / "bad.tflite"], [model, "--input", tmp_path / "x.npy"]):
        done = compare(*arguments)
        assert done.returncode == 2 and "error:" in done.stderr and "Traceback" not in done.stderr
