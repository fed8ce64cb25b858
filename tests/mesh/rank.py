"""What each rank of a test runs: `python -m tests.mesh.rank SCENARIO [FOLDER]`."""

import contextlib
import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

from tests.differential.engines import Library, invoke
from tests.mesh import programs
from tests.mesh.programs import SHARDS, check_layers, features, interpreter, layers, plugin

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
TFLITE_CANCELLED = 8


@contextlib.contextmanager
def trouble(kind):
    """It befalls the second rank."""
    with pytest.MonkeyPatch.context() as patch:
        if RANK == 1:
            patch.setenv("TROUBLE", kind)
        yield


class Troubled:
    """A model that works until it is given trouble."""

    def __init__(self, timeout=None):
        settings = {"mesh": "x=2", "shard": SHARDS, "plugins": plugin("troublemaker")}
        self.machine = interpreter(layers("Trouble"), **settings)
        if timeout:
            # This fills the cache, so that no compiler runs under the short time-out.
            self.machine.allocate_tensors()
            self.machine = interpreter(layers("Trouble"), timeout=timeout, **settings)
        self.run = self.machine.get_signature_runner()
        self.works()

    def works(self):
        check_layers(self.run(x=features())["y"], features(), lambda h: h)

    def fails(self, pattern):
        with pytest.raises(RuntimeError, match=pattern) as caught:
            self.run(x=features())
        print(caught.value, flush=True)


def interfaces():
    programs.check_resizing(mesh="x=3,y=2", threads=2)
    programs.check_kitchen_sink(mesh="x=3")
    # Fewer devices than ranks, and a rank that holds no stage's output.
    programs.check_resizing(mesh="x=1")
    run = interpreter(layers(batch=8), mesh="stage=2", micro_batches=4).get_signature_runner()
    check_layers(run(x=features(8))["y"], features(8))


def failures():
    model = Troubled()
    for _ in range(20):
        with trouble("fail"):
            model.fails(r"device \d \(x=\d\): .*asked to fail")
        model.works()

    with pytest.raises(RuntimeError, match="different input shapes"):
        model.run(x=features(3 + RANK))
    model.works()

    with pytest.raises(RuntimeError, match="same data from the host"):
        model.run(x=features() + RANK)
    model.works()

    if RANK == 0:
        model.fails("rank 1.* has left")
    del model
    gc.collect()

    model, release = Troubled(timeout=2), Path(sys.argv[2]) / "release"
    with trouble(str(release)):
        model.fails("timed out after 2 s with no word from rank 1")
    release.touch()
    model.works()

    for what, make in {
        "meshes": lambda: interpreter(layers(), mesh=f"x={2 + RANK}"),
        "models": lambda: interpreter(layers(batch=2 + RANK), mesh="x=2"),
        "options": lambda: interpreter(layers(), mesh="x=2", exact=RANK),
    }.items():
        with pytest.raises(ValueError, match=f"given different {what}"):
            make()


def cancelled():
    """The first rank's caller cancels while the second rank is held up."""
    api, release = Library(plugin("tensorflowlite_c")), Path(sys.argv[2]) / "release"
    options, model = api.pointer("InterpreterOptionsCreate"), bytes(layers("Trouble").serialize())
    api.call("InterpreterOptionsEnableCancellation", options, True)
    os.environ.update(
        HEDDLE_MESH="x=2", HEDDLE_SHARD=";".join(SHARDS), HEDDLE_PLUGINS=plugin("troublemaker")
    )
    model_handle = api.pointer("ModelCreate", model, ctypes.c_size_t(len(model)))
    machine = api.pointer("InterpreterCreate", model_handle, options)
    api.check("InterpreterAllocateTensors", machine)
    with trouble(str(release)), ThreadPoolExecutor() as pool:
        call = pool.submit(api.call, "InterpreterInvoke", machine)
        while RANK == 0 and wait([call], timeout=0.01).not_done:
            api.check("InterpreterCancel", machine)
        if RANK == 0:
            release.touch()
        assert call.result() == TFLITE_CANCELLED
    check_layers(invoke(api, machine, [features()])[0], features(), lambda h: h)


def own_mpi():
    """The program starts and ends MPI itself, for one thread, and has a message under way."""
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    everyone, integer = (
        ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
        for name in ("comm_world", "int")
    )
    assert mpi.MPI_Init(None, None) == 0
    mine, theirs = ctypes.c_int(10 + RANK), ctypes.c_int()
    assert mpi.MPI_Send(ctypes.byref(mine), 1, integer, 1 - RANK, 0, everyone) == 0

    programs.check_resizing(mesh="x=3,y=2", threads=2)
    run = interpreter(layers(), mesh="x=2", shard=SHARDS).get_signature_runner()
    check_layers(run(x=features())["y"], features())

    assert mpi.MPI_Recv(ctypes.byref(theirs), 1, integer, 1 - RANK, 0, everyone, None) == 0
    assert theirs.value == 11 - RANK
    assert mpi.MPI_Finalize() == 0
    with pytest.raises(RuntimeError, match="finalized MPI"):
        run(x=features())


def over_tcp():
    programs.check_resizing(mesh="x=3,y=2", threads=2)
    # Messages that are too long to be sent at once.
    run = interpreter(layers(), mesh="x=3,y=2", shard=SHARDS).get_signature_runner()
    x = np.tile(features(), (20000, 1))
    check_layers(run(x=x)["y"], x)


def killed():
    model = Troubled(timeout=2)
    with trouble("die"):
        model.fails("rank 1|MPI failed")


def cut_off():
    model = Troubled(timeout=2)
    if RANK == 1:
        subprocess.run(["ip", "link", "set", "data", "down"], check=True)
    model.fails(f"no word from rank {1 - RANK}")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed", flush=True)
