"""A plug-in's operators and drivers, in compiled models, through each interface."""

import subprocess

import numpy as np
import pytest

from tests.differential.engines import Refusal, run_heddle
from tests.tflite_builder import Model, options


def running_sum_model(dtype="float32"):
    """2x goes through the example's RunningSum, and x is added to that."""
    model = Model()
    graph = model.main
    x = graph.input([1, 3], dtype, name="x", signature=[-1, 3])
    doubled = graph.op("ADD", [x, x], graph.tensor(dtype), options("Add"))
    summed = graph.op("RunningSum", [doubled], graph.tensor(dtype, [1, 3], signature=[-1, 3]))
    graph.output(graph.op("ADD", [summed, x], graph.tensor(dtype, name="y"), options("Add")))
    return bytes(model.serialize())


@pytest.fixture
def plugins(build_dir):
    names = ["example_plugin", "deferred_driver"]
    return ",".join(str(build_dir / "lib" / f"lib{name}.so") for name in names)


FEEDS = [np.ones((1, 3), np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)]
EXPECTED = [3 * FEEDS[0], 3 * FEEDS[1] + 2 * FEEDS[0].sum()]


@pytest.mark.parametrize("device", ["cpu", "deferred"])
def test_the_c_api(tflite_library, plugins, tmp_path, capfd, device):
    settings = {"plugins": plugins, "device": device, "cache-dir": str(tmp_path)}
    results = run_heddle(running_sum_model(), [[x] for x in FEEDS], tflite_library, settings)
    for (result,), expected in zip(results, EXPECTED, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert capfd.readouterr().err == "example plug-in: RunningSum ran 2 times\n"


def test_an_operator_can_refuse_a_model(tflite_library, plugins, tmp_path):
    settings = {"plugins": plugins, "cache-dir": str(tmp_path)}
    with pytest.raises(Refusal, match="needs one float32 input"):
        run_heddle(running_sum_model("int32"), [], tflite_library, settings)


def test_python(plugins):
    from heddle.tflite import Interpreter

    interpreter = Interpreter(
        model_content=running_sum_model(), heddle_options={"plugins": plugins}
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], FEEDS[0])
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_array_equal(result, EXPECTED[0])


def test_the_command_line(heddle_cli, plugins, tmp_path):
    (tmp_path / "model.tflite").write_bytes(running_sum_model())
    np.save(tmp_path / "x.npy", FEEDS[0])
    command = [heddle_cli, "run", "model.tflite", "--input", "x.npy", "--output-dir", "out"]

    without = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert without.returncode != 0
    assert "RunningSum" in without.stderr

    subprocess.run([*command, "--plugins", plugins, "--device=deferred"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "y.npy"), EXPECTED[0])
