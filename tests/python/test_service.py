"""What a service meets: new shapes at each request, several workers, and no writable folder."""

import os
import subprocess
import sys

import numpy as np
import pytest
from heddle import tflite

from tests import models
from tests.python.test_interpreter import agree, make, run
from tests.tflite_builder import Model, options

WORKER = """
import sys, numpy as np
from heddle.tflite import Interpreter
random = np.random.default_rng(int(sys.argv[1]))
for batch in [*random.integers(1, 33, 12), 1]:
    interpreter = Interpreter("m.tflite")
    interpreter.resize_tensor_input(0, [batch, 4])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x := random.random((batch, 4), np.float32))
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(1), -x)
    del interpreter
"""

# Leaves only what is in memory writable, or not even that.
READ_ONLY = 'mount -t tmpfs -o "$0" tmpfs /dev/shm && exec "$@"'


def negating(shape, signature=None):
    model = Model()
    graph = model.main
    graph.output(
        graph.op("NEG", [graph.input(shape, signature=signature)], graph.tensor("float32"))
    )
    return model


def serve(tmp_path, workers, shared_memory=None):
    models.save(negating([1, 4]), tmp_path / "m.tflite")
    script = f'for i in $(seq {workers}); do "$0" -c "$1" $i & all="$all $!"; done\n'
    script += "for worker in $all; do wait $worker || exit; done"
    command, variables = ["sh", "-c", script, sys.executable, WORKER], {}
    if shared_memory:
        private = ["unshare", "--map-root-user", "--mount"]
        if subprocess.run([*private, "true"], check=False).returncode != 0:
            pytest.skip("this user cannot mount a file system")
        command = [*private, "sh", "-c", READ_ONLY, shared_memory, *command]
        variables = {"XDG_CACHE_HOME": "", "HOME": "/proc", "TMPDIR": "/proc"}
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.count("warning")


def test_workers_compile_twice_in_all(starts, tmp_path):
    assert serve(tmp_path, 4) == 0
    assert starts() == 2


@pytest.mark.parametrize(("workers", "shared_memory"), [(4, "rw"), (1, "ro")])
def test_with_a_read_only_home_too(starts, tmp_path, workers, shared_memory):
    assert serve(tmp_path, workers, shared_memory) == workers
    assert starts() == 2


def at_shapes(interpreter, shapes):
    results = []
    for shape in shapes:
        interpreter.resize_tensor_input(0, shape)
        try:
            results.append(run(interpreter, np.arange(np.prod(shape), dtype="f4").reshape(shape)))
        except RuntimeError:
            results.append("refused")
    return results


@pytest.mark.parametrize(
    ("signature", "shapes", "compilations"),
    [
        (None, [[2, 3], [2, 9], [2, 4], [2, 1], [2, 0]], 1),
        (None, [[5, 4], [5, 6], [7, 8], [2, 4], [1, 1]], 2),
        ([-1, 4], [[2, 5], [3, 6], [9, 4]], 1),
        (None, [[1, 2, 3], [1, 2, 4], [1, 2, 5], [1, 2, 3]], 2),
    ],
    ids=["width", "both", "beside a marked one", "another rank"],
)
def test_resized_dimensions_stay_open(empty_cache, signature, shapes, compilations):
    agree(negating([2, 4], signature), lambda interpreter: at_shapes(interpreter, shapes))
    assert len(list(empty_cache.iterdir())) == compilations


@pytest.mark.parametrize("new_shape", [[1, 4], [1, -1], [-1, 2]], ids=str)
def test_a_reshape_keeps_the_batch_that_it_states(new_shape):
    model = Model()
    graph = model.main
    inputs = [graph.input([1, 2, 2]), graph.constant(np.int32(new_shape))]
    graph.output(graph.op("RESHAPE", inputs, graph.tensor("float32"), options("Reshape")))
    agree(model, lambda x: at_shapes(x, [[3, 2, 2], [1, 2, 2], [5, 2, 2], [2, 1, 2], [1, 2, 2]]))


def test_a_size_of_one_still_broadcasts():
    model = Model()
    graph = model.main
    inputs = [graph.input([3, 4]), graph.constant(models.WEIGHTS)]
    graph.output(graph.op("ADD", inputs, graph.tensor("float32"), options("Add")))
    agree(model, lambda x: at_shapes(x, [[1, 4], [2, 4], [3, 1], [3, 4], [1, 1]]))


@pytest.mark.parametrize(("shape", "batches"), [("3,4", [3]), ("-1,4", [3, 8, 1])])
def test_a_deployed_shape_needs_no_compilation(heddle_cli, starts, tmp_path, shape, batches):
    model = negating([1, 4])
    path = models.save(model, tmp_path / "m.tflite")
    subprocess.run([heddle_cli, "compile", path, "--to-cache", f"--shape={shape}"], check=True)
    results = at_shapes(make(tflite, model), [[batch, 4] for batch in batches])
    assert [np.shape(result)[-2] for result in results] == batches
    assert starts() == 1
