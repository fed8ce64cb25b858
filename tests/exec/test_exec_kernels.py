"""linalg matmuls and convolutions, which Heddle's own compiler takes, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

ELEMENTS = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32}


def product(equation):
    return lambda x, w: np.einsum(equation, x, w)


def convolution(equation, axes, taps, stride=1, dilation=1):
    """`equation` sees the input with the taps as further, last dimensions."""

    def compute(x, w):
        windows = sliding_window_view(x, [(n - 1) * dilation + 1 for n in taps], axes)
        index = [slice(None, None, stride if axis in axes else 1) for axis in range(x.ndim)]
        index += [slice(None, None, dilation)] * len(axes)
        return np.einsum(equation, windows[tuple(index)], w)

    return compute


def steps(stride, dilation):
    return (
        f"{{strides = dense<{stride}> : tensor<2xi64>, "
        f"dilations = dense<{dilation}> : tensor<2xi64>}}"
    )


def maps(*results):
    return f"indexing_maps = [{', '.join(f'affine_map<(m, n, k) -> ({r})>' for r in results)}]"


MATMUL = product("mk,kn->mn")

# The operation, its operands' shapes, its meaning, and the types of its inputs and its output.
CASES = {
    "matmul": ("matmul", [(37, 29), (29, 53), (37, 53)], MATMUL),
    "double": ("matmul", [(17, 19), (19, 23), (17, 23)], MATMUL, "f64", "f64"),
    "half": ("matmul", [(17, 19), (19, 23), (17, 23)], MATMUL, "f16", "f32"),
    "int8": ("matmul", [(37, 29), (29, 53), (37, 53)], MATMUL, "i8", "i32"),
    "int32": ("matmul", [(17, 19), (19, 23), (17, 23)], MATMUL, "i32", "i32"),
    "transposed": (
        "contract " + maps("k, m", "n, k", "n, m"),
        [(29, 37), (53, 29), (53, 37)],
        product("km,nk->nm"),
    ),
    "batch": ("batch_matmul", [(3, 9, 17), (3, 17, 20), (3, 9, 20)], product("bmk,bkn->bmn")),
    "reduced_batch": (
        "batch_reduce_matmul",
        [(3, 9, 17), (3, 17, 20), (9, 20)],
        product("bmk,bkn->mn"),
    ),
    "matvec": ("matvec", [(70, 65), (65,), (70,)], product("mk,k->m")),
    "dot": ("dot", [(5000,), (5000,), ()], product("k,k->")),
    "nhwc": (
        "conv_2d_nhwc_hwcf " + steps(2, 2),
        [(2, 14, 13, 5), (3, 2, 5, 18), (2, 5, 6, 18)],
        convolution("nhwcij,ijcf->nhwf", (1, 2), (3, 2), 2, 2),
    ),
    "nchw": (
        "conv_2d_nchw_fchw",
        [(1, 4, 10, 9), (7, 4, 3, 3), (1, 7, 8, 7)],
        convolution("nchwij,fcij->nfhw", (2, 3), (3, 3)),
        "i8",
        "i32",
    ),
    "depthwise": (
        "depthwise_conv_2d_nhwc_hwcm",
        [(1, 10, 9, 12), (3, 3, 12, 2), (1, 8, 7, 12, 2)],
        convolution("nhwcij,ijcm->nhwcm", (1, 2), (3, 3)),
    ),
    "grouped": (
        "conv_2d_ngchw_gfchw",
        [(1, 2, 3, 9, 9), (2, 5, 3, 2, 2), (1, 2, 5, 8, 8)],
        convolution("ngchwij,gfcij->ngfhw", (3, 4), (2, 2)),
    ),
    "plain_1d": ("conv_1d", [(900,), (7,), (894,)], convolution("wi,i->w", (0,), (7,))),
}


@pytest.fixture
def check(run_exec, tmp_path):
    """Runs a program on arrays, and gives its result and whether it used a kernel."""

    def run(program, arrays, status=0):
        flags = ["--output-dir", tmp_path, "-dump-object-file", "-object-filename", tmp_path / "o"]
        for index, array in enumerate(arrays):
            np.save(tmp_path / f"{index}.npy", array)
            flags += ["--input", tmp_path / f"{index}.npy"]
        done = run_exec(program, *flags, status=status)
        if status != 0:
            return done.stderr
        return np.load(tmp_path / "result_0.npy"), b"heddle.kernel" in (tmp_path / "o").read_bytes()

    return run


def small_integers(shapes, elements):
    """Their sums are exact in any order, so results can be compared for equality."""
    random = np.random.default_rng(0)
    return [
        random.integers(-9, 10, shape).astype(ELEMENTS[element])
        for shape, element in zip(shapes, elements, strict=True)
    ]


def program_of(operation, shapes, elements):
    x, w, y = (
        f"tensor<{'x'.join([*map(str, shape), element])}>"
        for shape, element in zip(shapes, elements, strict=True)
    )
    return f"""func.func @main(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
  %sum = linalg.{operation} ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
  return %sum : {y}
}}"""


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [(name, False) for name in CASES]
    + [(name, True) for name in ["matmul", "int8", "transposed", "batch", "nhwc", "nchw"]],
)
def test_matches_numpy(check, name, dynamic):
    operation, shapes, meaning, *types = CASES[name]
    narrow, wide = types or ["f32", "f32"]
    elements = [narrow, narrow, wide]
    x, w, y = small_integers(shapes, elements)
    declared = [["?"] * len(shape) for shape in shapes] if dynamic else shapes
    result, used_kernel = check(program_of(operation, declared, elements), [x, w, y])
    np.testing.assert_array_equal(result, y + meaning(x.astype(y.dtype), w.astype(y.dtype)))
    assert used_kernel


def test_an_unsigned_matmul_is_not_taken_for_a_signed_one(check):
    shapes, elements = [(20, 20)] * 3, ["i8", "i8", "i32"]
    x, w, y = small_integers(shapes, elements)
    operation = "matmul {cast = #linalg.type_fn<cast_unsigned>}"
    result, _ = check(program_of(operation, shapes, elements), [x, w, y])
    np.testing.assert_array_equal(result, y + x.view(np.uint8).astype(int) @ w.view(np.uint8))


def test_dynamic_shapes_may_be_empty_but_must_agree(check):
    elements = ["f32"] * 3
    program = program_of("matmul", [["?", "?"]] * 3, elements)
    arrays = small_integers([(3, 0), (0, 4), (3, 4)], elements)
    np.testing.assert_array_equal(check(program, arrays)[0], arrays[2])
    error = check(program, small_integers([(3, 5), (6, 4), (3, 4)], elements), status=1)
    assert "<stdin>:2:10: error: [3, 5] with [6, 4] into [3, 4]" in error


def test_strided_tiles_in_a_parallel_loop(check):
    program = """
!whole = memref<64x64xf32>
!rows = memref<16x64xf32, strided<[64, 1], offset: ?>>
!columns = memref<64x16xf32, strided<[64, 1], offset: ?>>
!tile = memref<16x16xf32, strided<[64, 1], offset: ?>>
func.func @main(%x: !whole, %w: !whole, %y: !whole) -> !whole {
  scf.forall (%i, %j) = (0, 0) to (64, 64) step (16, 16) {
    %a = memref.subview %x[%i, 0] [16, 64] [1, 1] : !whole to !rows
    %b = memref.subview %w[0, %j] [64, 16] [1, 1] : !whole to !columns
    %c = memref.subview %y[%i, %j] [16, 16] [1, 1] : !whole to !tile
    linalg.matmul ins(%a, %b : !rows, !columns) outs(%c : !tile)
  }
  return %y : !whole
}"""
    x, w, y = small_integers([(64, 64)] * 3, ["f32"] * 3)
    result, used_kernel = check(program, [x, w, y])
    np.testing.assert_array_equal(result, y + x @ w)
    assert used_kernel


@pytest.mark.parametrize(
    ("declared", "depth"),
    [([(37, 29), (29, 53), (37, 53)], 29), *((["??"] * 3, n) for n in (5, 0))],
)
@pytest.mark.parametrize("between", ["", "memref.store %nine, %y[%zero, %zero] : !y"])
def test_a_product_starts_from_its_fill(check, declared, depth, between):
    x, w, y = (f"memref<{rows}x{columns}xf32>" for rows, columns in declared)
    program = f"""
!y = {y}
func.func @main(%x: {x}, %w: {w}, %y: !y) -> !y {{
  %zero = arith.constant 0 : index
  %three = arith.constant 3.0 : f32
  %nine = arith.constant 9.0 : f32
  linalg.fill ins(%three : f32) outs(%y : !y)
  {between}
  linalg.matmul ins(%x, %w : {x}, {w}) outs(%y : !y)
  return %y : !y
}}"""
    arrays = small_integers([(37, depth), (depth, 53), (37, 53)], ["f32"] * 3)
    wanted = arrays[0] @ arrays[1] + 3
    wanted[0, 0] += 6 if between else 0
    result, used_kernel = check(program, arrays)
    np.testing.assert_array_equal(result, wanted)
    assert used_kernel


def test_a_product_is_compiled_once(check, empty_cache):
    shapes, elements = [(20, 20)] * 3, ["f32"] * 3
    x, w, y = small_integers(shapes, elements)
    entries = []
    for _ in range(2):
        result, _ = check(program_of("matmul", shapes, elements), [x, w, y])
        np.testing.assert_array_equal(result, y + x @ w)
        entries.append([entry.stat().st_ino for entry in empty_cache.iterdir()])
    assert len(entries[0]) == 1 and entries[1] == entries[0]
