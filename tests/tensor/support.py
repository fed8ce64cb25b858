"""Meshes, layouts and arrays for Hypothesis to draw, and the comparison with NumPy."""

import os

import heddle as hd
import hypothesis
import ml_dtypes
import numpy as np
from hypothesis import strategies as st

# Each example costs a compilation. By default there are few, and always the same ones.
EXAMPLES = int(os.environ.get("HEDDLE_TEST_EXAMPLES", "0"))

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [hd.float32, hd.float64, hd.float16, BFLOAT16]
INTEGERS = [hd.int32, hd.uint8, hd.int64, hd.uint64, hd.int8, hd.int16, hd.uint16, hd.uint32]
DTYPES = [*FLOATS, *INTEGERS, hd.bool]
TOLERANCE = {hd.float64: 1e-12, hd.float32: 1e-5, hd.float16: 2e-3, BFLOAT16: 1.6e-2}

MESHES = ["x=2,y=2", "x=3", "x=2,y=3", "x=2", "x=1", "x=2,y=1,z=2"]


def examples(count):
    return hypothesis.settings(
        max_examples=EXAMPLES or count,
        derandomize=not EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )


def some(items, count):
    """The first few, or in a long run all."""
    return items if EXAMPLES else items[:count]


# Hypothesis starts with the first choice of everything, so the first choices are no trivial ones.
meshes = st.sampled_from(MESHES).map(hd.Mesh)


def extents(usual, least=0):
    return st.sampled_from([usual, *range(least, 8), 17])


@st.composite
def layouts(draw, mesh, rank):
    dims = [() for _ in range(rank)]
    for turn, axis in enumerate(draw(st.permutations(list(mesh.axes)))):
        dim = draw(st.sampled_from([*np.roll(range(rank), -turn).tolist(), None]))
        if dim is not None:
            dims[dim] += (axis,)
    return hd.Layout(mesh, dims)


def is_float(dtype):
    return dtype in FLOATS


@st.composite
def arrays(draw, shape, dtype, special=False, salt=0):
    """Floats are multiples of 1/8, so that ties and exact halves are common."""
    random = np.random.default_rng([draw(st.integers(0, 1000)), salt])
    if dtype == hd.bool:
        return random.random(shape) < 0.5
    if is_float(dtype):
        values = random.integers(-24, 25, shape) / 8
        odd = [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo(dtype)
        values = random.integers(max(limits.min, -9), 10, shape, dtype)
        odd = np.array([0, 1, limits.max, limits.min + 1], dtype)
    if special:
        values = np.where(random.random(shape) < 0.25, random.choice(odd, shape), values)
    return np.asarray(values).astype(dtype)


def place(data, mesh, *hosts):
    return [hd.distribute(host, data.draw(layouts(mesh, host.ndim))) for host in hosts]


def widened(array):
    return array.astype(np.float64) if is_float(array.dtype) else array


def mismatch(got, want, float_type):
    """Why `got` is not NumPy's result, computed in 64 bits; None if it is."""
    want = np.asarray(want)
    dtype = float_type if want.dtype.kind == "f" else want.dtype
    if (got.shape, got.dtype) != (want.shape, dtype):
        return f"{got.dtype}{got.shape} should be {dtype}{want.shape}"
    values = got.numpy()
    if is_float(dtype):
        tolerance = TOLERANCE[dtype]
        rounded = widened(want.astype(dtype))
        same = np.isclose(widened(values), rounded, tolerance, tolerance, equal_nan=True)
    else:
        same = values == want
    return None if np.all(same) else f"{values[~same]} should be {want[~same]}"


def check(cases, hosts, tensors, compiled=True, float_type=None):
    """Runs `cases(xp, *operands)`, a dict of results, with Heddle and with NumPy."""

    def run(*operands):
        return cases(hd, *operands)

    results = (hd.function(run) if compiled else run)(*tensors)
    float_type = hosts[0].dtype if is_float(hosts[0].dtype) else float_type or hd.float32
    with np.errstate(all="ignore"):
        expected = cases(np, *map(widened, hosts))
        faults = []
        for name, want in expected.items():
            got = results[name]
            pairs = zip(got, want, strict=True) if isinstance(got, tuple | list) else [(got, want)]
            faults += [f"{name}: {why}" for pair in pairs if (why := mismatch(*pair, float_type))]
    assert not faults, "\n".join([*faults, *(f"{x.dtype}{x.shape} {x.layout}" for x in tensors)])


def random_array(shape, is_complex=False, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return real + 1j * imaginary if is_complex else real


def check_gradient(function, x):
    """Compares the gradient of a random sum of the results with differences along a few lines."""

    def loss(x):
        terms = [y * hd.asarray(random_array(y.shape, True, i)) for i, y in enumerate(function(x))]
        return sum(hd.sum(hd.real(term)) for term in terms)

    both = hd.function(hd.value_and_grad(loss))
    gradient = both(hd.asarray(x))[1].numpy()
    for seed in (1, 2, 3):
        step = 1e-6 * random_array(x.shape, np.iscomplexobj(x), seed)
        after, before = (both(hd.asarray(x + sign * step))[0].item() for sign in (1, -1))
        np.testing.assert_allclose(np.vdot(gradient, step).real, (after - before) / 2, 1e-5)
