"""Kernels for Triton to compile. It picks the layouts, descriptors and barriers."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tests.emulator.calibration import gluon_kernels
from tests.emulator.calibration.case import Program, Tensor


@triton.jit
def load_tile(base, rows, columns, height, width, TRANSPOSED: tl.constexpr):
    """A tile of a height x width matrix, which is stored by columns if it is TRANSPOSED."""
    rows, columns = rows[:, None], columns[None, :]
    offsets = columns * height + rows if TRANSPOSED else rows * width + columns
    return tl.load(base + offsets, (rows < height) & (columns < width), other=0)


@triton.jit
def matmul_pointers(
    a, b, c, m, n, k,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    sums = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        depths = start + tl.arange(0, K)
        x = load_tile(a, rows, depths, m, k, TA)
        y = load_tile(b, depths, columns, k, n, TB)
        sums = tl.dot(x, y, sums, out_dtype=c.dtype.element_ty)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], sums, inside)


@triton.jit
def matmul_tiles(
    a, b, c, m, n, k,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr,
    SPECIALIZE: tl.constexpr,
):  # fmt: skip
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    sums = tl.zeros((M, N), c.dtype)
    for start in tl.range(0, k, K, warp_specialize=SPECIALIZE):
        x = a.load([start, row]).T if TA else a.load([row, start])
        y = b.load([column, start]).T if TB else b.load([start, column])
        sums = tl.dot(x, y, sums, out_dtype=c.dtype)
    c.store([row, column], sums)


@triton.jit
def matmul_own_descriptors(
    a, b, c, m, n, k,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr,
    SPECIALIZE: tl.constexpr,
):  # fmt: skip
    tl.static_assert(TB and not TA)
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, K])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [N, K])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, N])
    matmul_tiles(left, right, result, m, n, k, M, N, K, TA, TB, SPECIALIZE)


@triton.jit
def matmul_gathered(a, b, c, picks, places, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    chosen = tl.load(picks + rows)
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        sums = tl.dot(a.gather(chosen, start), b.load([start, 0]), sums)
    c.scatter(sums, tl.load(places + rows), 0)


@triton.jit
def convert(reals, encoded, codes, decoded):
    at = tl.arange(0, 1024)
    tl.store(encoded + at, tl.load(reals + at).to(encoded.dtype.element_ty))
    tl.store(decoded + at, tl.load(codes + at).to(tl.float16))


@triton.jit
def store_tile(c, sums):
    rows, columns = tl.arange(0, sums.shape[0]), tl.arange(0, sums.shape[1])
    tl.store(c + rows[:, None] * sums.shape[1] + columns[None, :], sums)


@triton.jit
def matmul_codes(a, b, c, steps, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    sums = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        sums = tl.dot(a.load([0, step * K]), b.load([0, step * K]).T, sums)
    store_tile(c, sums)


@triton.jit
def load_scales(
    scales, step, steps, ROWS: tl.constexpr, COUNT: tl.constexpr, BLOCKED: tl.constexpr
):
    if BLOCKED:
        tile = scales.load([0, 0, step * (COUNT // 4), 0, 0])
        tile = tile.reshape(ROWS // 128, COUNT // 4, 32, 4, 4).trans(0, 3, 2, 1, 4)
        return tile.reshape(ROWS, COUNT)
    else:
        starts = (tl.arange(0, ROWS) * steps + step) * COUNT
        return tl.load(scales + starts[:, None] + tl.arange(0, COUNT)[None, :])


@triton.jit
def matmul_scaled(
    a, a_scales, b, b_scales, c, steps, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    LEFT: tl.constexpr, RIGHT: tl.constexpr, BLOCK: tl.constexpr, BLOCKED: tl.constexpr,
):  # fmt: skip
    sums = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        x, y = a.load([0, step * a.block_shape[1]]), b.load([0, step * b.block_shape[1]])
        x_scales = load_scales(a_scales, step, steps, M, K // BLOCK, BLOCKED)
        y_scales = load_scales(b_scales, step, steps, N, K // BLOCK, BLOCKED)
        sums = tl.dot_scaled(x, x_scales, LEFT, y.T, y_scales, RIGHT, sums)
    store_tile(c, sums)


@triton.jit
def attention(
    q, k, v, out, length, scale,
    M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr,
    SPECIALIZE: tl.constexpr,
):  # fmt: skip
    head, first = tl.program_id(1), tl.program_id(0) * M
    queries = q.load([head, first, 0]).reshape(M, D)
    largest = tl.full((M,), -float("inf"), tl.float32)
    total = tl.zeros((M,), tl.float32)
    sums = tl.zeros((M, D), tl.float32)
    for start in tl.range(0, length, N, warp_specialize=SPECIALIZE):
        scores = tl.dot(queries, k.load([head, start, 0]).reshape(N, D).T) * scale
        keys = start + tl.arange(0, N)[None, :]
        visible = keys < length
        if CAUSAL:
            visible &= keys <= first + tl.arange(0, M)[:, None]
        scores = tl.where(visible, scores, -float("inf"))
        updated = tl.maximum(largest, tl.max(scores, 1))
        weights = tl.exp(scores - updated[:, None])
        decay = tl.exp(largest - updated)
        total = total * decay + tl.sum(weights, 1)
        values = v.load([head, start, 0]).reshape(N, D)
        sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None])
        largest = updated
    out.store([head, first, 0], (sums / total[:, None]).reshape(1, M, D))


@triton.jit
def attention_pointers(
    q, k, v, out, length, scale,
    M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr,
    SPECIALIZE: tl.constexpr,
):  # fmt: skip
    """Before sm_90, Triton turns these descriptors into masked loads and stores."""
    heads = tl.num_programs(1)
    attention(
        tl.make_tensor_descriptor(q, [heads, length, D], [length * D, D, 1], [1, M, D]),
        tl.make_tensor_descriptor(k, [heads, length, D], [length * D, D, 1], [1, N, D]),
        tl.make_tensor_descriptor(v, [heads, length, D], [length * D, D, 1], [1, N, D]),
        tl.make_tensor_descriptor(out, [heads, length, D], [length * D, D, 1], [1, M, D]),
        length, scale, M, N, D, CAUSAL, SPECIALIZE,
    )  # fmt: skip


def describe(argument):
    """Triton's type for an argument, and whether it is a multiple of 16."""
    if isinstance(argument, Tensor) and argument.box:
        return f"tensordesc<{argument.element}{list(argument.box)}>", False
    if isinstance(argument, Tensor):
        return "*" + argument.element, True
    return ("i32", argument % 16 == 0) if isinstance(argument, int) else ("fp32", False)


def compile_kernel(kernel, target, arguments):
    function = globals().get(kernel.name) or getattr(gluon_kernels, kernel.name)
    source = GluonASTSource if function.is_gluon() else ASTSource
    described = [describe(argument) for argument in arguments]
    signature = {name: kind for name, (kind, _) in zip(function.arg_names, described, strict=False)}
    signature |= dict.fromkeys(kernel.constants, "constexpr")
    hints = {(i,): [["tt.divisibility", 16]] for i, (_, round) in enumerate(described) if round}
    compiled = triton.compile(
        source(function, signature, kernel.constants, hints),
        GPUTarget("cuda", int(target[3:].rstrip("a")), 32),
        kernel.options,
    )
    facts = compiled.metadata
    return Program(
        compiled.asm["ptx"],
        facts.name,
        32 * facts.num_warps,
        facts.shared,
        facts.num_ctas,
        facts.global_scratch_size,
        [(one["block_size"], one["swizzle"]) for one in facts.tensordesc_meta or ()],
    )
