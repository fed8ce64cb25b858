"""What each of a process's emulated GPUs holds."""

import numpy as np

from tests.differential.engines import run_heddle
from tests.gpu.test_gpu_runtime import counts, in_child
from tests.mesh.programs import dense, plugin
from tests.tflite_builder import Model


def run_and_count_uploads(*arguments):
    before = counts()[3]
    return run_heddle(*arguments), counts()[3] - before


def test_each_gpu_gets_only_its_own_weights(emulated_nccl, tflite_library, tmp_path):
    random = np.random.default_rng(0)
    weights, x = (
        random.integers(-3, 4, shape).astype("float32") for shape in [(256, 128), (1, 128)]
    )
    model = Model()
    graph = model.main
    # The host reads this constant, and the GPUs read the other.
    bias = graph.op("Trouble", [graph.constant(x[0, :8])], graph.tensor("float32", [8]))
    graph.output(dense(graph, graph.input([1, 128]), weights, "w", "y"), bias)
    settings = {"mesh": "x=2/cuda", "shard": "w=x,-", "plugins": plugin("troublemaker")}
    settings["cache-dir"] = str(tmp_path / "cache")
    [[y, copied]], uploaded = in_child(
        run_and_count_uploads, bytes(model.serialize()), [[x]], tflite_library, settings
    )
    np.testing.assert_array_equal(y, x @ weights.T)
    np.testing.assert_array_equal(copied, x[0, :8])
    assert 1 <= uploaded / weights.nbytes < 1.2
