"""What each of two ranks runs: `python -m tests.tensor.jobs SCENARIO FOLDER`."""

import contextlib
import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import heddle as hd
import numpy as np
import pytest
import safetensors.numpy
from heddle.checkpoint import Checkpoint, save

from tests.tensor.test_several_meshes import check_pipeline

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
FOLDER = Path(sys.argv[2])
A, B = np.float32([1, 2, 3, 4]), np.float32([10, 20, 30, 40])
MPI_THREAD_MULTIPLE = 3


def layout(dims, mesh="x=2"):
    return hd.Layout(hd.Mesh(mesh), dims)


def split(array):
    return hd.distribute(array, layout("x"))


def in_step():
    assert float(hd.sum(split(A))) == 10


@contextlib.contextmanager
def refused(text="rank"):
    with pytest.raises((RuntimeError, ValueError), match=text):
        yield
    in_step()


def mine(first, second):
    return (first, second)[RANK]


def other_orders():
    a, b = split(A), split(B)
    packed = [hd.pack([x[2 * RANK :][:2]], layout("x"), shape=[4]) for x in (A, B)]
    variables = [hd.Variable(a), hd.Variable(a)]
    variables[1].assign_add(a)
    triple, square = hd.function(lambda x: x * 3), hd.function(lambda x: x * x)
    for x in (
        mine(a, b),
        split(mine(A, B)),
        # The arrays differ only in the part that the first rank does not copy.
        split(mine(A, np.float32([1, 2, 3, 5]))),
        mine(*packed),
        mine(*variables),
        mine(a + b, a * b),
        mine(a - b, b - a),
        mine(triple, square)(a),
        a * mine(2.0, 3.0),
        a * hd.asarray(np.float32(RANK)),
        hd.relayout(hd.asarray(mine(A, B)), layout("x")),
        hd.sparse_pack([[0], [3]], mine(A, B)[:2], (4,), layout("x")).to_dense(),
    ):
        with refused():
            x.numpy()
    with refused("copies another tensor"):
        hd.relayout(mine(a, b), layout("y", "y=2@1,0")).wait()

    # Work that moves nothing may come in any order, and equal data need not be stored alike.
    tensors = {n: split(x) + a for n, x in mine([("a", A), ("b", B)], [("b", B), ("a", A)])}
    assert [float(hd.sum(tensors[name])) for name in "ab"] == [20, 110]
    assert split(mine(A, A.repeat(2)[::2])).tolist() == A.tolist()
    large = np.arange(600_000, dtype=np.float32).reshape(2, -1)
    hd.distribute(mine(large, np.asfortranarray(large)), layout("-,-")).wait()


def other_replicas():
    whole = layout("-")
    for make in (
        lambda x: hd.distribute(x, whole),
        lambda x: hd.from_dlpack(x, layout=whole, copy=False),
        lambda x: hd.pack([x], whole, shape=[4]),
        lambda x: hd.relayout(hd.asarray(x), whole),
        lambda x: hd.Variable(x, whole),
    ):
        assert make(A).tolist() == A.tolist()
        with refused("differ"):
            make(mine(A, B)).numpy()


def look_ups():
    """With no collective, an index that is out of range on one rank still fails on both."""
    table = hd.distribute(B, layout("-"))
    before = hd.stats()
    found = hd.take(table, split(np.int32([3, 2, 1, 0])))
    assert hd.unpack(found)[0].numpy().tolist() == mine([40, 30], [20, 10])
    assert (hd.stats() - before).collectives == 0
    with refused("out of range"):
        hd.take(table, split(np.int32([0, 1, 2, 4]))).wait()


def models():
    model = hd.load(Path(__file__).parents[2] / "examples/digits/digits.tflite")
    images = [np.full((1, 8, 8, 1), shade, np.float32) for shade in (0, 1)]
    rows = [hd.distribute(image, layout("-,x,-,-")) for image in images]
    wanted = model(hd.asarray(images[1])).numpy()
    np.testing.assert_allclose(model(rows[1]).numpy(), wanted, rtol=1e-4, atol=1e-6)
    with refused():
        model(mine(*rows)).numpy()


def checkpoints():
    path, large = FOLDER / "shared", np.arange(300_000, dtype=np.float32).reshape(500, -1)
    save(path, {"w": hd.distribute(large, layout("-,x")), "a": split(A), "b": split(B), "n": 7})
    assert np.array_equal(safetensors.numpy.load_file(path)["w"], large)
    assert np.array_equal(Checkpoint(path).load("w", layout("x,-")).numpy(), large)
    with refused():
        Checkpoint(path).load(mine("a", "b"), layout("x")).numpy()
    for tensors in ({"a": split(mine(A, B))}, {"a": split(A), "n": RANK}):
        with refused("other tensors"):
            save(path, tensors)
    assert Checkpoint(path).load("b").tolist() == B.tolist()

    # Files from elsewhere have no checksums.
    safetensors.numpy.save_file({"a": A, "b": mine(A, B)}, own := FOLDER / f"own{RANK}")
    assert Checkpoint(own).load("a", layout("-")).tolist() == A.tolist()
    with refused("differs"):
        Checkpoint(own).load("b", layout("-"))

    # With no mesh, each saves for itself.
    save(FOLDER / "same", {"a": hd.asarray(A)})
    assert Checkpoint(FOLDER / "same").load("a").tolist() == A.tolist()
    if RANK == 1:
        save(own, {"b": hd.asarray(B)})
        assert Checkpoint(own).load("b").tolist() == B.tolist()


def named_pieces():
    first, second = (hd.pack([A[:2]], layout("x"), name=name) for name in mine("ab", "ba"))
    with refused():
        (first - second).numpy()
    assert hd.pack([A[:2]], layout("x"), name="a").tolist() == [1, 2, 1, 2]


def varying_shapes():
    rows = layout("x,-")
    weights = hd.distribute(np.ones((3, 3), np.float32), layout("-,-"))
    total = hd.function(lambda x: hd.sum(x @ weights, axis=0))

    def check(length):
        x = hd.distribute(np.ones((length, 3), np.float32), rows)
        assert total(x * 2).tolist() == [6 * length] * 3

    before = hd.stats()
    for length in range(4, 24):
        check(length)
    assert (hd.stats() - before).misses <= 4
    if RANK == 1:
        hd.clear_cache()
    for length in 30, 5, 4, 31:
        check(length)
    # Each rank gives static code to another of these.
    shifted = {n: split(np.arange(n)) + 1 for n in mine([6, 8, 10], [10, 8, 6])}
    assert [int(hd.sum(shifted[n])) for n in (6, 8, 10)] == [21, 36, 55]


def several_meshes():
    varying_shapes()
    mesh = hd.Mesh("x=2")
    assert mesh.local_coordinates == ({"x": RANK},)
    words = hd.pack([mine(["a", ""], ["a longer one"])], layout("x"))
    assert words.tolist() == ["a", "", "a longer one"]
    last = hd.copy_to_mesh(words, mesh.slice("x", 1))
    assert [piece.numpy().tolist() for piece in hd.unpack(last)] == mine([], [words.tolist()])
    check_pipeline([mesh.slice("x", 0), mesh.slice("x", 1)], 3, mesh)
    in_step()


def mistakes():
    named_pieces()
    other_orders()
    other_replicas()
    look_ups()
    models()
    checkpoints()


def ask(mpi, question):
    answer = ctypes.c_int()
    assert getattr(mpi, question)(ctypes.byref(answer)) == 0
    return answer.value


def run_subprocess():
    source = """if True:
        import heddle as hd
        x = hd.ones(4, layout=hd.Layout(hd.Mesh("x=2"), "x"))
        print(hd.process_index(), hd.process_count(), len(hd.unpack(x)))"""
    # Through a shell that stays, and with Python's own copy of the environment.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, source]
    assert subprocess.check_output(command, env=dict(os.environ), text=True) == "0 1 2\n"


def run_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0


def children():
    def alone():
        assert hd.process_count() == 1
        in_step()

    def cut_off():
        assert float(hd.sum(hd.asarray(A))) == 10
        with pytest.raises(RuntimeError, match="forked child"):
            in_step()

    mpi = ctypes.CDLL("libmpi.so.40")
    assert (hd.process_index(), hd.process_count()) == (RANK, 2)
    assert float(hd.sum(hd.asarray(A))) == 10
    assert not ask(mpi, "MPI_Initialized")
    if RANK == 1:
        run_child(alone)
    in_step()
    assert ask(mpi, "MPI_Is_thread_main")
    assert ask(mpi, "MPI_Query_thread") == MPI_THREAD_MULTIPLE
    hd.wait()
    run_subprocess() if RANK == 0 else run_child(cut_off)
    in_step()

    # The second rank forks while its queue waits for the first.
    while RANK == 0 and not (FOLDER / "forked").exists():
        time.sleep(0.01)
    queued = hd.distribute(A, layout("-"))
    if RANK == 1:
        run_child(hd.wait)
        (FOLDER / "forked").touch()
    assert queued.tolist() == A.tolist()


def own_mpi():
    """The program initializes MPI for one thread, and at first only one rank has tensors."""
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    everyone = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
    assert mpi.MPI_Init(None, None) == 0
    if RANK == 0:
        run_subprocess()
        assert float(hd.sum(hd.asarray(A))) == 10
    assert mpi.MPI_Barrier(everyone) == 0
    in_step()
    other_replicas()
    assert hd.relayout(split(A), layout("y", "y=2@1,0")).tolist() == A.tolist()
    hd.barrier()
    assert mpi.MPI_Finalize() == 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed", flush=True)
