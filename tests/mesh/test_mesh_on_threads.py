"""A mesh in one process, behind the interfaces of one device."""

import json
import subprocess

import numpy as np
import pytest

from tests import models
from tests.differential.engines import run_heddle
from tests.mesh import programs
from tests.mesh.programs import SHARDS, check_layers, features, interpreter, layers, plugin


@pytest.mark.parametrize("threads", [1, 2])
def test_any_mesh_runs_on_any_threads_and_resizes(threads):
    programs.check_resizing(mesh="x=3,y=2", threads=threads)


def test_state_strings_signatures_and_shapes_from_data():
    programs.check_kitchen_sink(mesh="x=3", threads=2)


def test_the_variable_sets_it_for_an_unchanged_program(tflite_library, tmp_path, monkeypatch):
    monkeypatch.setenv("HEDDLE_MESH", "x=2")
    monkeypatch.setenv("HEDDLE_SHARD", ";".join(SHARDS))
    settings = {"cache-dir": str(tmp_path / "cache"), "trace": str(tmp_path / "trace.json")}
    [[y]] = run_heddle(bytes(layers().serialize()), [[features()]], tflite_library, settings)
    check_layers(y, features())
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any("reduce" in event["name"] for event in events)


def test_a_custom_operator_has_one_caller(capfd):
    settings = {"mesh": "x=3", "threads": 2, "shard": SHARDS, "plugins": plugin("example_plugin")}
    run = interpreter(layers("RunningSum"), **settings).get_signature_runner()
    for count in (0, 1):
        check_layers(run(x=features())["y"], features(), lambda h, n=count: h + n * h.sum())
    del run
    assert "RunningSum ran 2 times" in capfd.readouterr().err


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failure_names_its_device_and_the_next_call_works(threads, monkeypatch):
    settings = {"mesh": "x=3", "threads": threads, "shard": SHARDS}
    machine = interpreter(layers("Trouble"), plugins=plugin("troublemaker"), **settings)
    run = machine.get_signature_runner()
    for _ in range(20):
        with monkeypatch.context() as patch:
            patch.setenv("TROUBLE", "fail")
            with pytest.raises(RuntimeError, match=r"device \d \(x=\d\): .*asked to fail"):
                run(x=features())
        check_layers(run(x=features())["y"], features(), lambda h: h)


def test_a_pipeline_and_a_driver_from_a_plugin():
    settings = {"plugins": plugin("deferred_driver"), "device": "deferred", "threads": 2}
    machine = interpreter(layers(batch=8), mesh="stage=2", micro_batches=4, **settings)
    check_layers(machine.get_signature_runner()(x=features(8))["y"], features(8))


@pytest.fixture
def heddle(heddle_cli, tmp_path):
    models.save(layers(), tmp_path / "model.tflite")
    np.save(tmp_path / "x.npy", features())

    def run(*arguments, status=0):
        result = subprocess.run(
            [heddle_cli, *arguments], capture_output=True, text=True, cwd=tmp_path
        )
        assert result.returncode == status, result.stderr
        return result

    return run


FLAGS = ["--mesh", "x=2", *(f"--shard={shard}" for shard in SHARDS)]


def test_inspect(heddle):
    report = json.loads(heddle("inspect", "model.tflite", *FLAGS, "--json").stdout)
    assert report["meshes"] == ["x=2"]
    assert report["outputs"][0]["layout"] == "[-,x]"
    assert [device["coordinates"] for device in report["devices"]] == [{"x": 0}, {"x": 1}]
    for device in report["devices"]:
        assert 0 < device["macs"] < 2 * (programs.FIRST.size + programs.SECOND.size)
        assert device["weight_bytes"] > 0
        assert device["arena_bytes"] > 0
    assert any(
        "reduce" in site["kind"] and "FULLY_CONNECTED" in site["operator"] and site["bytes"] > 0
        for site in report["collectives"]
        if "sum(x)" in site["from"]
    )
    assert "collective " in heddle("inspect", "model.tflite", *FLAGS).stdout


def test_a_module_keeps_its_mesh(heddle, tmp_path):
    heddle("compile", "model.tflite", *FLAGS, "-o", "two.heddle")
    heddle("run", "two.heddle", "--input", "x.npy", "--output-dir", ".")
    check_layers(np.load(tmp_path / "y.npy"), features())
    assert (
        "for the mesh x=2, not for x=3"
        in heddle("run", "two.heddle", "--mesh=x=3", status=1).stderr
    )
    heddle("compile", "model.tflite", "-o", "one.heddle")
    assert "for one device" in heddle("run", "one.heddle", "--mesh=x=2", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--shard", "x=x,-"], "needs a mesh"),
        (["--mesh", "x=2/cuda", "--device", "cpu"], "not for the device cpu"),
        (["--mesh", "x=2", "--device", "cuda:1"], "by their ids"),
        (["--mesh", "x=4", "--devices-per-rank", "2"], "has device 3"),
        (["--mesh", "x=2", "--timeout", "0"], "above 0"),
    ],
)
def test_refusals(heddle, flags, reason):
    assert reason in heddle("run", "model.tflite", *flags, status=1).stderr
