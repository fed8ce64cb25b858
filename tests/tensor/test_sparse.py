"""Sparse tensors against the dense arrays that they stand for."""

import heddle as hd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.tensor.support import arrays, examples, extents, layouts, meshes, place

TABLE = np.arange(14, dtype=np.float32).reshape(7, 2)


def entries(shape, count):
    random = np.random.default_rng(count)
    indices = random.integers(0, shape, (count, len(shape)))
    values = random.integers(1, 7, count).astype(np.float32)
    dense = np.zeros(shape, np.float32)
    np.add.at(dense, tuple(indices.T), values)
    return indices, values, dense


@examples(4)
@given(st.data(), meshes, st.sampled_from([(5, 7), (9,), (3, 1, 4)]), st.sampled_from([20, 0, 3]))
def test_pack_and_unpack(data, mesh, shape, count):
    indices, values, dense = entries(shape, count)
    layout = data.draw(layouts(mesh, len(shape)))
    x = hd.sparse_pack(indices, values, shape, layout)
    assert hd.is_sparse(x)
    assert not hd.is_sparse(x.to_dense())
    assert (x.shape, x.dtype, x.layout, x.to_dense().layout) == (shape, hd.float32, layout, layout)
    assert_array_equal(x.numpy(), dense)

    pieces = hd.unpack(x)
    for device, piece in zip(mesh.devices, pieces, strict=True):
        part = np.zeros(piece.shape)
        np.add.at(part, tuple(piece.indices.T), piece.values)
        assert_array_equal(part, dense[layout.slices(shape, device)])
    assert_array_equal(hd.sparse_pack(*zip(*pieces, strict=True), layout).numpy(), dense)


@examples(4)
@given(st.data(), meshes, extents(5, 1), extents(7, 1), extents(3), st.booleans())
def test_matmul_and_its_gradient(data, mesh, rows, depth, columns, eager):
    indices, values, dense = entries((rows, depth), 12)
    x = hd.sparse_pack(indices, values, dense.shape, data.draw(layouts(mesh, 2)))
    b = data.draw(arrays((depth, columns), hd.float32))

    def run(x, b):
        return hd.matmul(x, b), x @ hd.sum(b, axis=1), hd.grad(lambda b: hd.sum(x @ b))(b)

    product, vector, gradient = (run if eager else hd.function(run))(x, *place(data, mesh, b))
    assert_array_equal(product.numpy(), dense @ b)
    assert_array_equal(vector.numpy(), dense @ b.sum(1))
    assert_array_equal(gradient.numpy(), dense.T @ np.ones((rows, columns)))


def test_embedding_pools_each_row():
    mesh = hd.Mesh({"x": 2, "y": 2})
    layout = hd.Layout(mesh, ["x", None])
    places = [[0, 0], [0, 2], [2, 1]]
    ids = hd.sparse_pack(places, [6, 1, 3], (3, 4), layout)
    weights = hd.sparse_pack(places, [3.0, 4.0, 2.0], (3, 4), layout)
    # Unused entries name row 0, and must not bring its NaN along.
    table = hd.distribute(np.where(TABLE < 2, np.nan, TABLE), hd.Layout(mesh, ["y", None]))
    assert_array_equal(hd.embedding(table, ids).numpy(), [TABLE[6] + TABLE[1], [0, 0], TABLE[3]])

    @hd.function
    def pooled(ids, weights):
        return [hd.embedding(table, ids, pooling=p, weights=weights) for p in ("mean", "sqrtn")]

    total = 3 * TABLE[6] + 4 * TABLE[1]
    for result, divisor in zip(pooled(ids, weights), (7, 5), strict=True):
        assert_allclose(result.numpy(), [total / divisor, [0, 0], TABLE[3]], 1e-6)

    before = hd.stats()
    fewer = hd.sparse_pack(places[:1], [7], (3, 4), layout)
    with pytest.raises(RuntimeError, match="out of range for a table of 7 rows"):
        hd.embedding(table, fewer).wait()
    with pytest.raises(RuntimeError, match="do not have the entries of the ids"):
        hd.wait(pooled(hd.sparse_pack(places[:1], [1], (3, 4), layout), weights))
    assert (hd.stats() - before).misses == 0


@pytest.mark.parametrize(
    ("indices", "values", "shape", "message"),
    [
        ([[0, 4]], [1.0], (3, 4), r"coordinate 4 in dimension 1, outside \[3, 4\]"),
        ([[0, 1]], [1.0, 2.0], (3, 4), "do not list entries"),
        ([[0.5, 1]], [1.0], (3, 4), "must be integers"),
        ([[0]], [1.0], (3,), "has rank 2"),
        ([[[0, 0]], [[2, 0]]], [[1.0], [1.0]], [(2, 4), (2, 4)], "device 1 .* coordinate 2"),
        ([[], []], [[], []], [(2, 4), (2, 5)], "device 1"),
        ([[]], [[]], [(2, 4)], "1 pieces for the 2 local devices"),
    ],
)
def test_refusals(indices, values, shape, message):
    with pytest.raises(ValueError, match=message):
        hd.sparse_pack(indices, values, shape, hd.Layout(hd.Mesh("x=2"), ["x", None]))
