"""The products and attention in Triton."""

import torch
import triton
import triton.language as tl


def configurations(*choices):
    return [
        triton.Config({"ROWS": rows, "COLUMNS": columns}, num_warps=warps, num_stages=stages)
        for rows, columns, warps, stages in choices
    ]


@triton.jit
def gemm_kernel(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    depth: tl.constexpr = 64
    band: tl.constexpr = 8  # Rows of tiles that run together, and so share the cache.
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [ROWS, depth])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [COLUMNS, depth])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [ROWS, COLUMNS])
    tiles_in_band = band * tl.cdiv(n, COLUMNS)
    first = tl.program_id(0) // tiles_in_band * band
    within = tl.program_id(0) % tiles_in_band
    height = tl.minimum(band, tl.cdiv(m, ROWS) - first)
    row, column = (first + within % height) * ROWS, within // height * COLUMNS
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(0, k, depth):
        total = tl.dot(left.load([row, step]), right.load([column, step]).T, total)
    result.store([row, column], total.to(c.dtype.element_ty))


@triton.jit
def attention_kernel(
    q, k, v, y, length, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """`tokens` is a multiple of both tile sizes, and `length` counts those of all heads."""
    queries = tl.make_tensor_descriptor(q, [length, WIDTH], [WIDTH, 1], [ROWS, WIDTH])
    keys = tl.make_tensor_descriptor(k, [length, WIDTH], [WIDTH, 1], [COLUMNS, WIDTH])
    values = tl.make_tensor_descriptor(v, [length, WIDTH], [WIDTH, 1], [COLUMNS, WIDTH])
    result = tl.make_tensor_descriptor(y, [length, WIDTH], [WIDTH, 1], [ROWS, WIDTH])
    row = tl.program_id(0) * ROWS
    head = row // tokens * tokens
    scale: tl.constexpr = 1.4426950408889634 / WIDTH**0.5
    query = queries.load([row, 0])
    peak = tl.full((ROWS,), -float("inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, WIDTH), tl.float32)
    for step in range(0, tokens, COLUMNS):
        scores = tl.dot(query, keys.load([head + step, 0]).T)
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - higher[:, None])
        decay = tl.exp2(peak - higher)
        total = total * decay + tl.sum(weights, 1)
        tile = values.load([head + step, 0])
        mixed = tl.dot(weights.to(tile.dtype), tile, mixed * decay[:, None])
        peak = higher
    result.store([row, 0], (mixed / total[:, None]).to(y.dtype.element_ty))


def with_triton(kernel, choices, output, blocks, *arguments):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=output.device))
    tuned = triton.autotune(configurations(*choices), key=[])(kernel)

    def run():
        tuned[lambda tile: (blocks(tile["ROWS"], tile["COLUMNS"]),)](*arguments)
        return output

    return run


def gemm(a, b):
    (m, k), n = a.shape, b.shape[0]
    c = a.new_empty((m, n))

    def blocks(rows, columns):
        return triton.cdiv(m, rows) * triton.cdiv(n, columns)

    choices = [(128, 256, 8, 3), (256, 128, 8, 3), (128, 128, 4, 4)]
    return with_triton(gemm_kernel, choices, c, blocks, a, b, c, m, n, k)


def attention(q, k, v):
    heads, tokens, width = q.shape
    y, length = torch.empty_like(q), heads * tokens
    choices = [(128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3)]
    arguments = (q, k, v, y, length, tokens, width)
    return with_triton(attention_kernel, choices, y, lambda rows, _: length // rows, *arguments)
