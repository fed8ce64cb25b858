"""What users of NumPy and JAX expect of an array, and of a library in a notebook."""

import ctypes
import inspect
import pickle
import threading

import heddle as hd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

A = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def x():
    return hd.distribute(A, hd.Layout(hd.Mesh("x=2"), "x,-"))


@pytest.mark.parametrize("mesh", ["x=1", "x=2"])
def test_assigning_an_item_changes_no_other_tensor(mesh):
    source = A.copy()
    x = hd.from_dlpack(source, layout=hd.Layout(hd.Mesh(mesh), "x,-"), copy=False)
    want, layout = A.copy(), x.layout
    for row, read in enumerate([hd.asarray, hd.Tensor.numpy, hd.Variable, lambda x: x[...]]):
        before, earlier = want.copy(), read(x)
        x[row] = want[row] = np.float64([-1, -2, -row])
        assert_array_equal(np.asarray(earlier), before)
    assert_array_equal(x.numpy(), want)
    assert_array_equal(source, A)
    assert x.layout == layout


def test_an_item_is_assigned_in_place():
    x = hd.zeros(4096)
    x[0] = 1
    address = x.numpy().ctypes.data
    x[1] = 2
    assert (x.numpy().ctypes.data, x.numpy()[:3].tolist()) == (address, [1, 2, 0])


def test_threads_lose_no_item():
    x = hd.zeros(200)

    def fill(first):
        for place in range(first, 200, 4):
            x[place] = 1

    threads = [threading.Thread(target=fill, args=[first]) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.numpy().all()


def test_items_in_functions_and_gradients(x):
    def loss(x):
        y = x.copy()
        y[y > 9] = 0
        y[0] = 2 * x[1]
        return y.sum()

    for differentiated in (hd.grad(loss), hd.function(hd.grad(loss))):
        assert differentiated(x).tolist() == [[0, 0, 0], [3, 3, 3], [1, 1, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match=r"assign to its copy\(\)"):
        hd.function(lambda x: x.__setitem__(0, 1))(x)

    total = hd.function(lambda: x.sum())
    for value in (66, 63, 51):
        assert total().item() == value
        x[0 if value == 66 else 1] = 0


def test_functional_updates_and_boxes(x):
    @hd.function
    def run(x, start):
        box = hd.dynamic_slice(x, (start, 1), (2, 2))
        return box, hd.dynamic_update_slice(x, -box, (start, 0)), x.at[[1, 1]].add(1).at[:].max(4)

    for start, fitted in [(1, 1), (7, 2), (-4, 0)]:
        box, updated, added = run(x, start)
        want = A.copy()
        want[fitted : fitted + 2, :2] = -A[fitted : fitted + 2, 1:]
        assert_array_equal(box.numpy(), A[fitted : fitted + 2, 1:])
        assert_array_equal(updated.numpy(), want)
    assert_array_equal(added.numpy(), np.maximum(A + np.array([[0], [2], [0], [0]]), 4))


def test_numpys_functions_and_methods(x):
    def cases(xp, x):
        odd = xp.where(x > 10, np.inf, xp.where(x < 1, np.nan, x))
        return [
            *(x.sum(0), x.std(1, ddof=1), x.cumsum(), x.argmax(), x.transpose(1, 0), x.flatten()),
            *(
                x.swapaxes(0, -1),
                x.swapaxes(1, -1),
                x[:1].squeeze(),
                x.dot(x[0]),
                x.clip(2, 5),
                (x / 7).round(2),
                x.take([7]),
            ),
            *(xp.vstack([x, x[0]]), xp.hstack([x, x]), xp.outer(x, x[0]), xp.trace(x, 1)),
            *(
                xp.diag(x[1], -1),
                xp.diag(x[1], 1),
                xp.diag(x),
                xp.angle(x - 2j),
                xp.nan_to_num(odd),
            ),
            *(xp.median(odd, 0), xp.median(x), xp.isclose(odd, odd), xp.allclose(x, x + 1e-9)),
            *(xp.isin(x, x[1]), xp.isin(x, xp.arange(0, 500, 5)), xp.array_equal(x, x.T)),
            *(odd // 2 == xp.floor(odd / 2), x // -np.inf == 0 if xp is hd else x == x),
        ]

    results = hd.function(lambda x: cases(hd, x))(x)
    with np.errstate(all="ignore"):
        wanted = cases(np, A)
    wanted[-2] = A > 0  # NumPy gives NaN for an infinity, which the standard does not.
    for place, (got, want) in enumerate(zip(results, wanted, strict=True)):
        assert got.shape == np.shape(want)
        assert_allclose(got.numpy(), want, 1e-6, err_msg=str(place))
    assert hd.one_hot([2, 3], 3, axis=0).tolist() == [[0, 0], [0, 0], [1, 0]]
    assert hd.broadcast_shapes((2, 1), (3,)) == (2, 3)
    assert not hd.any(hd.eye(2, 3, k=-(1 << 70)))
    assert hd.bincount(hd.asarray([1, 3, 1])).tolist() == [0, 2, 0, 1]
    assert (type(np.mean(x)), type(np.transpose(x))) == (np.float32, np.ndarray)


def test_numpys_other_names_and_orders_of_arguments(x):
    def cases(xp, x):
        gaps = xp.where(x % 5 == 0, np.nan, x)
        modes = "edge", "reflect", "symmetric", "wrap"
        return [
            *(xp.diff(x * x, 1), xp.diff(x * x, 2, 0), xp.roll(x, 1, 1), xp.tril(x, 1)),
            *(xp.std(x, ddof=1), x.mean(0, dtype=np.float64), xp.sort(-x, axis=None)),
            *(xp.pad(x, [(5, 1), (0, 2)], mode) for mode in modes),
            *(xp.append(x, x[0]), xp.atleast_2d(x[0]), xp.kron(x, x[1]), xp.arctan2(x, -2)),
            *(
                xp.nansum(gaps, 0),
                xp.nanmean(gaps, 1),
                xp.nanmean(xp.tile(gaps, 9000).astype("e")) > 5,
            ),
            *(xp.quantile(x * x, [0, 0.3, 1], 0), xp.quantile(gaps, 0.9, 1, keepdims=True)),
        ]

    with np.errstate(over="ignore"):
        wanted = cases(np, A)
    wanted[-3] = True  # NumPy's sum of 16-bit floats overflows.
    pairs = [*zip(hd.function(lambda x: cases(hd, x))(x), wanted, strict=True)]
    pairs += zip(
        hd.unique(x % 5, return_counts=True), np.unique(A % 5, return_counts=True), strict=True
    )
    for place, (got, want) in enumerate([*pairs, (hd.argwhere(x % 5), np.argwhere(A % 5))]):
        assert got.shape == np.shape(want)
        assert_allclose(got.numpy(), want, 1e-6, err_msg=str(place))


def test_logsumexp_does_not_overflow():
    x = hd.asarray([[1e3, 1e3], [-np.inf, -np.inf], [np.inf, 0]])
    assert_allclose(hd.logsumexp(x, 1).numpy(), [1e3 + np.log(2), -np.inf, np.inf], 1e-6)


def test_pickling(x):
    state = pickle.loads(pickle.dumps([x, hd.Variable(x), hd.asarray(1j), hd.Variable()]))
    assert [type(item) for item in state] == [hd.Tensor, hd.Variable, hd.Tensor, hd.Variable]
    assert state[0].layout == state[1].layout == x.layout
    assert (state[0].tolist(), state[1].tolist(), state[2].item()) == (A.tolist(), A.tolist(), 1j)
    sparse = pickle.loads(pickle.dumps(hd.sparse_pack([[3, 1]], [2.0], (4, 3), x.layout)))
    assert (sparse.layout, sparse.numpy()[3].tolist()) == (x.layout, [0, 2, 0])


def test_dlpack_says_what_is_read_only_and_what_is_a_copy(x):
    def flags(x, **options):
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value

    whole = hd.asarray(A)
    assert (flags(whole), flags(whole, copy=True), flags(x)) == (1, 2, 2)


def test_the_namespace_describes_itself(x):
    info = x.__array_namespace__(api_version=hd.__array_api_version__).__array_namespace_info__()
    assert info.default_device() == hd.ones(1).device
    assert list(info.dtypes(kind="complex floating")) == ["complex64", "complex128"]
    assert type(hd.finfo(hd.complex64).eps) is float


def test_a_scalar_formats_as_a_number(x):
    assert f"{x.mean()} {x.mean():.2f} {x.mean()!s} {round(x.max())}" == "5.5 5.50 5.5 11"
    assert f"{x}" == repr(x)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x + "a", TypeError, "unsupported operand"),
        (lambda x: x < None, TypeError, "not supported between"),
        (lambda x: x + np.array(["a"]), TypeError, "tensors cannot hold"),
        (lambda x: hd.sin(None), TypeError, "sin: expected a tensor or a number, not NoneType"),
        (lambda x: hd.zeros_like({"x": x}), TypeError, "zeros_like: expected a tensor"),
        (lambda x: hd.stack(3), TypeError, "stack: expected a sequence, not int"),
        (lambda x: hd.concat([x, {}]), TypeError, "expected a tensor or a number, not dict"),
        (lambda x: hd.sort(x, 0.5), TypeError, "sort: expected an integer, not float"),
        (lambda x: x.reshape(2.0, 6), TypeError, "expected an integer, not float"),
        (lambda x: x.astype("real"), TypeError, "'real' not understood"),
        (lambda x: hd.zeros(2, layout="x"), TypeError, "expected a Layout, not str"),
        (lambda x: hd.Layout("x=2", "x"), TypeError, "Layout: expected a Mesh, not str"),
        (lambda x: hd.Layout(x.mesh), TypeError, "'dims' is missing"),
        (lambda x: x.mesh.slice(0, 0), TypeError, "slice: expected a string, not int"),
        (lambda x: hd.nn.relu("a"), TypeError, "relu: expected a tensor"),
        (lambda x: hd.tril(x, k=2**70), OverflowError, "64 bits"),
        (lambda x: hd.expand_dims(x, 5), IndexError, "axis 5"),
        (lambda x: x.__setitem__(9, 0), IndexError, "out of range"),
        (bool, ValueError, "ambiguous"),
        (float, TypeError, "needs one number"),
        (lambda x: f"{x:.2f}", TypeError, "needs one number"),
    ],
)
def test_a_mistake_gets_a_plain_error(x, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(x)


def test_every_public_name_has_a_docstring():
    def undocumented(name, thing):
        if isinstance(thing, property):
            thing = thing.fget
        doc = thing.__doc__ or ""
        # The bindings' docstrings begin with a signature.
        if not doc.partition("\n\n")[2] if " -> " in doc.partition("\n")[0] else not doc:
            yield name
        if inspect.ismodule(thing):
            own = [n for n, x in vars(thing).items() if getattr(x, "__module__", 0) == name]
            members = {n: getattr(thing, n) for n in getattr(thing, "__all__", own)}
        else:
            bases = [b for b in getattr(thing, "__mro__", ()) if b.__module__.startswith("heddle")]
            members = {n: getattr(thing, n) for base in bases for n in vars(base)}
        for member, value in members.items():
            is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
            if member[0] != "_" and (isinstance(value, property) or is_code):
                yield from undocumented(f"{name}.{member}", value)

    assert list(undocumented("heddle", hd)) == []
