"""One script for a single process, for ranks under mpirun, and for a CUDA mesh."""

import heddle as hd
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

A = np.arange(15, dtype=np.float32).reshape(5, 3)


def fails(error, text, call):
    try:
        call()
    except error as raised:
        assert text in str(raised), raised
    else:
        raise AssertionError(f"no error says {text!r}")


mesh = hd.Mesh({"x": 2, "y": 2})
rows, columns = hd.Layout(mesh, ["x", None]), hd.Layout(mesh, [None, "y"])
assert len(mesh.local_devices) == 4 // hd.process_count()

a, b = hd.distribute(A, rows), hd.distribute(A.T, columns)
c = hd.mean(hd.reshape(a @ b, (-1, 5)) * hd.asarray(2.0), axis=0)
assert_allclose(c.numpy(), 2 * (A @ A.T).mean(0), 1e-6)
assert ("in another process" in repr(a)) == (hd.process_count() > 1)

# Pieces.
pieces = hd.unpack(a)
assert [piece.__dlpack_device__()[0] for piece in pieces] == [1 + (mesh.driver == "cuda")] * len(
    pieces
)


class Producer:
    """Notes the stream that it is given."""

    def __dlpack__(self, stream=None, **options):
        self.stream = stream
        return pieces[0].__dlpack__(**options)

    def __dlpack_device__(self):
        return pieces[0].__dlpack_device__()


producer = Producer()
assert_array_equal(hd.from_dlpack(producer).numpy(), pieces[0].numpy())
assert producer.stream == (1 if mesh.driver == "cuda" else None)
assert_array_equal(hd.pack(pieces, rows, check_replicas=True).numpy(), A)
ids = [np.float32([device]) for device in mesh.local_devices]
fails(
    ValueError,
    "differs from its replica",
    lambda: hd.pack(ids, hd.Layout(mesh, ["y"]), check_replicas=True),
)

# Other meshes, one of them remote to some ranks.
half = mesh.slice("x", 1)
far = hd.relayout(a, hd.Layout(half, [None, "y"])) + 1
assert (far.shape, len(hd.unpack(far))) == (A.shape, len(half.local_devices))
if not half.local_devices:
    fails(ValueError, "no data here", far.numpy)
assert_array_equal(hd.relayout(far, columns).numpy(), A + 1)
assert_array_equal((hd.copy_to_mesh(a, mesh.host_mesh()) * 2).numpy(), 2 * A)

# A failure on one device reaches every rank, also across meshes.
spread = hd.distribute([0, 1, 2, 9], hd.Layout(mesh, [("x", "y")]))
fails(RuntimeError, "out of range", hd.take(a, spread, axis=0).wait)
fails(RuntimeError, "out of range", hd.copy_to_mesh(hd.take(far, [9], axis=0), mesh).numpy)

# Training steps.
w = hd.Variable(np.zeros((3, 2), np.float32), columns)
step = hd.function(
    lambda x, rate: w.assign_sub(rate * hd.grad(lambda w: hd.sum((x @ w - 1) ** 2))(w))
)
expected = np.zeros((3, 2))
for rate in (1e-3, 5e-4):
    step(a, rate)
    expected -= rate * 2 * A.T @ (A @ expected - 1)
assert_allclose(w.numpy(), expected, 1e-5)

sparse = hd.sparse_pack([[0, 1], [3, 4]], [2.0, 3.0], (4, 5), rows)
sparse = hd.sparse_pack(*zip(*hd.unpack(sparse), strict=True), rows)
assert_array_equal((sparse @ a).numpy(), [2 * A[1], [0] * 3, [0] * 3, 3 * A[4]])

hd.barrier()
print(f"rank {hd.process_index()} on {mesh.driver} is right")
