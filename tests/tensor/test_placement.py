"""Meshes, layouts, the ways in and out, printing, and the choice of layouts."""

import gc
import threading
import weakref

import heddle as hd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tensor.support import BFLOAT16, DTYPES, arrays, examples, extents, layouts, meshes

A = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def mesh():
    return hd.Mesh({"x": 2, "y": 2})


def test_meshes_and_layouts_describe_themselves(mesh):
    assert (mesh.axes, mesh.size, mesh.driver) == ({"x": 2, "y": 2}, 4, "cpu")
    assert mesh == hd.Mesh(str(mesh)) == mesh.host_mesh() != hd.Mesh({"y": 2, "x": 2})
    assert mesh.slice("y", 1).devices == mesh.slice("y", 1).local_devices == (1, 3)
    layout = hd.Layout(mesh, [("y", "x"), None])
    assert layout.dims == (("y", "x"), None)
    assert {layout, hd.Layout(mesh, "y+x,-"), hd.Layout(hd.Mesh("z=1"), str(layout))} == {layout}
    assert layout.slices((5, 3), 1) == (slice(4, 5), slice(0, 3))
    assert hd.Layout(mesh, ["x"], sum="y").sum == ("y",)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda m: hd.Mesh({"x": 0}), ValueError, "x"),
        (lambda m: hd.Mesh({"x": "two"}), TypeError, "names of axes"),
        (lambda m: hd.Mesh({"x": 2}, devices=[1, 1]), ValueError, "1"),
        (lambda m: m.slice("z", 0), ValueError, "no axis 'z'"),
        (lambda m: hd.Layout(m, ["z"]), ValueError, "z"),
        (lambda m: hd.Layout(m, ["x", "x"]), ValueError, "x"),
        (lambda m: hd.Layout(m, [0]), TypeError, "None, an axis"),
        (lambda m: hd.distribute(A, hd.Layout(m, ["x"])), ValueError, "has rank 1"),
        (lambda m: hd.distribute(A.astype("m8"), hd.Layout(m, "-,-")), TypeError, "timedelta"),
        (lambda m: hd.relayout(hd.asarray(A), hd.Layout(m, [])), ValueError, "has rank 0"),
    ],
)
def test_refusals(mesh, make, error, message):
    with pytest.raises(error, match=message):
        make(mesh)


@examples(60)
@given(st.data(), meshes, meshes, st.lists(extents(5), max_size=3), st.sampled_from(DTYPES))
def test_pieces_go_in_and_out_and_to_other_meshes(data, mesh, other, shape, dtype):
    whole = data.draw(arrays(shape, dtype))
    layout = data.draw(layouts(mesh, whole.ndim))
    x = hd.distribute(whole.T.copy().T, layout)
    assert (x.shape, x.dtype, x.layout) == (whole.shape, dtype, layout)
    np.testing.assert_array_equal(x.numpy(), whole, strict=True)

    pieces = hd.unpack(x)
    assert [piece.device_id for piece in pieces] == list(mesh.devices)
    for piece in pieces:
        np.testing.assert_array_equal(piece, whole[layout.slices(shape, piece.device_id)])
    np.testing.assert_array_equal(hd.pack(pieces, layout, check_replicas=True).numpy(), whole)

    other = hd.Mesh(other.axes, name="other")
    target = data.draw(layouts(other, whole.ndim))
    for piece in hd.unpack(hd.relayout(x, target)):
        np.testing.assert_array_equal(piece, whole[target.slices(shape, piece.device_id)])


@examples(10)
@given(st.data(), meshes, extents(5), extents(3))
def test_relayout_within_a_mesh(data, mesh, rows, columns):
    whole = data.draw(arrays((rows, columns), hd.int16))
    source, target = data.draw(layouts(mesh, 2)), data.draw(layouts(mesh, 2))
    moved = hd.relayout(hd.distribute(whole, source), target)
    assert moved.layout == target
    for piece in hd.unpack(moved):
        np.testing.assert_array_equal(piece, whole[target.slices(whole.shape, piece.device_id)])


def test_copy_to_mesh_keeps_splits_and_moves_only_what_is_wanted(mesh):
    x = hd.distribute(A, hd.Layout(mesh, ["x", "y"]))
    before = hd.stats()
    copy = hd.copy_to_mesh(x, hd.Mesh({"x": 3}, devices=[4, 5, 6]))
    assert copy.layout.dims == ("x", None)
    np.testing.assert_array_equal(copy.numpy(), A)
    change = hd.stats() - before
    assert (change.transfers, change.transfer_bytes, change.collectives) == (1, A.nbytes, 0)


def test_pending_sums(mesh):
    layout = hd.Layout(mesh, ["x", None], sum="y")
    x = hd.pack([A[:3], 2 * A[:3], A[3:], 2 * A[3:]], layout)
    np.testing.assert_array_equal(x.numpy(), 3 * A)
    np.testing.assert_array_equal((x * x).numpy(), 9 * A * A)
    np.testing.assert_array_equal(hd.distribute(A, layout).numpy(), A)
    np.testing.assert_array_equal(hd.relayout(hd.asarray(A), layout).numpy(), A)
    np.testing.assert_array_equal(hd.copy_to_mesh(x, hd.Mesh("z=3")).numpy(), 3 * A)


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([A[:3]] * 3, "3 pieces for the 4 local devices"),
        ([A[:3], A[:3], A[3:], A[3:].astype(int)], r"device 3 \(x=1, y=1\) is int64"),
        ([A[:3], A[0], A[3:], A[3:]], r"device 1 \(x=0, y=1\) has rank 1"),
        ([A[:3], A[:3], A[3:], A[3:, 1:]], r"device 3 .* is \[2, 2\], but .* is \[2, 3\]"),
        ([A[:2], A[:2], A[2:], A[2:]], r"device 0 .* is \[2, 3\], but .* is \[3, 3\]"),
        ([A[:3], A[:3], A[3:], -A[3:]], "device 3 .* differs from its replica on device 2"),
    ],
)
def test_pack_names_the_device_at_fault(mesh, pieces, message):
    with pytest.raises(ValueError, match=message):
        hd.pack(pieces, hd.Layout(mesh, ["x", None]), check_replicas=True)


def test_dlpack_shares_memory_both_ways(mesh):
    source = np.arange(12, dtype=np.float32).reshape(4, 3).copy()
    alive = weakref.ref(source)
    x = hd.from_dlpack(source, layout=hd.Layout(mesh, ["x", None]), copy=False)
    views = [np.from_dlpack(piece) for piece in hd.unpack(x)]
    assert all(np.shares_memory(view, source) and not view.flags.writeable for view in views)
    with pytest.raises(BufferError, match="one stretch"):
        hd.from_dlpack(source, layout=hd.Layout(mesh, [None, "x"]), copy=False)
    with pytest.raises(BufferError, match="no device holds the whole"):
        np.from_dlpack(x, copy=False)
    np.testing.assert_array_equal(np.from_dlpack(x), source)
    assert not np.shares_memory(hd.from_dlpack(source, copy=True).numpy(), source)

    del source, views
    doubled = hd.relayout(x * 2, hd.Layout.replicated(mesh, 2))
    assert np.shares_memory(np.from_dlpack(doubled, copy=False), doubled.numpy())
    assert np.from_dlpack(doubled, copy=True).flags.writeable
    assert doubled.numpy()[3, 2] == 22
    assert alive() is not None
    del x
    hd.wait()
    gc.collect()
    assert alive() is None


class Foreign:
    """Offers nothing but the protocol."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


def test_dlpack_carries_bfloat16_and_padded_pieces(mesh):
    x = hd.distribute(A.astype(BFLOAT16), hd.Layout(mesh, ["x", "y"]))
    corner = hd.from_dlpack(Foreign(hd.unpack(x)[3]))
    np.testing.assert_array_equal(corner.numpy(), A[3:, 2:].astype(BFLOAT16), strict=True)


def test_odd_host_arrays():
    unaligned = np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(A.shape)
    for array in (A.astype(">f4"), unaligned, A[::-1].copy()[::-1], A.tolist()):
        np.testing.assert_array_equal(hd.asarray(array).numpy(), A, strict=True)


def test_printing(mesh):
    x = hd.distribute(A, hd.Layout(mesh, ["x", None]))
    assert repr(x).splitlines() == [
        "Tensor(float32[5, 3], [x,-] on x=2,y=2)",
        "  devices 0, 1 [0:3, 0:3]:",
        "    [[0 1 2]",
        "     [3 4 5]",
        "     [6 7 8]]",
        "  devices 2, 3 [3:5, 0:3]:",
        "    [[ 9 10 11]",
        "     [12 13 14]]",
    ]
    long = hd.distribute(np.arange(1000), hd.Layout(mesh, [None]))
    assert repr(long).endswith("[  0   1   2 ... 997 998 999]")
    html = hd.distribute(A, hd.Layout(mesh, ["y", "x"]))._repr_html_()
    assert html.count("<div") == html.count("</div>")
    assert "device 1 [3:5, 0:2]" in html.split("grid-area:2/1;")[1].split("</div>")[0]


def test_only_scalars_and_integer_arrays_join_a_mesh(mesh):
    x = hd.distribute(A, hd.Layout(mesh, ["x", "y"]))
    for small in (2, 2.0, np.float32(2), np.int8([2, 2, 2]), [2], hd.asarray(2.0), hd.full(3, 2)):
        for product in (x * small, small * x):
            assert product.layout == x.layout
            np.testing.assert_array_equal(product.numpy(), A * 2, strict=True)
    rows = np.arange(3000) % len(A)
    for look_up in (lambda x, at: x[at], hd.function(lambda x, at: x[at])):
        for places in (rows, hd.asarray(rows)):
            np.testing.assert_array_equal(look_up(x, places).numpy(), A[rows])
    with pytest.raises(ValueError, match=r"add: .* is on the mesh .*, and not on x=2,y=2"):
        x + hd.ones((300, 1, 1), dtype=hd.int32, device=hd.Mesh("z=2"))
    with pytest.raises(ValueError, match="call distribute"):
        A + x
    with pytest.raises(ValueError, match=r"add: .* is on the mesh .*, and not on x=2,y=2"):
        x + hd.asarray(A)


def test_scoped_defaults(mesh):
    outside = hd.zeros(4).layout
    rows = hd.Layout(mesh, ["x", None])
    with hd.default_mesh(mesh):
        assert hd.zeros(4).layout == hd.asarray([1, 2]).layout == hd.Layout(mesh, [None])
    with hd.default_layout(rows):
        assert hd.zeros((4, 4)).layout == hd.asarray(A).layout == rows
        assert hd.function(lambda: hd.ones((4, 4)))().layout == rows
        assert hd.zeros(4).layout == hd.Layout(mesh, [None])
        with hd.default_mesh(hd.Mesh("z=2")):
            assert hd.zeros((4, 4)).mesh == hd.Mesh("z=2")
        seen = []
        thread = threading.Thread(target=lambda: seen.append(hd.zeros(4).layout))
        thread.start()
        thread.join()
    assert seen == [outside] == [hd.zeros(4).layout]


def test_shape_policy(mesh):
    rows, columns = hd.Layout(mesh, ["x", None]), hd.Layout(mesh, [None, "y"])
    whole = hd.Layout.replicated(mesh, 2)
    with hd.default_mesh(mesh):
        hd.distribute(A, rows)
        assert hd.zeros(A.shape).layout == whole
        with hd.shape_policy():
            x = hd.distribute(A, rows)
            assert hd.zeros(A.shape).layout == rows
            assert hd.zeros((5, 4)).layout == whole
            assert hd.relayout(x, columns).layout == columns
            assert hd.zeros(A.shape).layout == whole, "earlier tensors no longer agree"
        with hd.shape_policy():
            hd.distribute(A, hd.Layout(hd.Mesh("z=2"), ["z", None]))
            assert hd.zeros(A.shape).layout == whole, "the earlier tensor is on another mesh"
