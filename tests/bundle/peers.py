"""The workloads in PyTorch, which calls cuBLAS and cuDNN, and in Triton."""

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.bundle.workloads import Attention, Gemm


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


def gemm_peers(a, b):
    (m, k), n = a.shape, b.shape[0]
    c = a.new_empty((m, n))

    def blocks(rows, columns):
        return triton.cdiv(m, rows) * triton.cdiv(n, columns)

    choices = [(128, 256, 8, 3), (256, 128, 8, 3), (128, 128, 4, 4)]
    return {
        "cuBLAS": lambda: a @ b.T,
        "Triton": with_triton(gemm_kernel, choices, c, blocks, a, b, c, m, n, k),
    }


def attention_peers(q, k, v):
    heads, tokens, width = q.shape
    y, length = torch.empty_like(q), heads * tokens

    def cudnn():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    choices = [(128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3)]
    arguments = (q, k, v, y, length, tokens, width)
    return {
        "cuDNN": cudnn,
        "Triton": with_triton(
            attention_kernel, choices, y, lambda rows, _: length // rows, *arguments
        ),
    }


class TorchOps:
    """Each operation adds a step to a list, so that running moves no weights. Images are NHWC."""

    def __init__(self, like):
        self.like, self.steps = like, []

    def step(self, function, *operands, weights=()):
        tensors = [torch.from_numpy(array).to(self.like) for array in weights]
        self.steps.append((function, operands, tensors))
        return len(self.steps)

    def run(self, x):
        values = [x]
        for function, operands, weights in self.steps:
            values.append(function(*(values[index] for index in operands), *weights))
        return values[-1]

    def conv(self, x, filters, bias, stride, relu):
        def function(x, filters, bias):
            x, filters = x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
            y = F.conv2d(x, filters, bias, stride, filters.shape[-1] // 2).permute(0, 2, 3, 1)
            return y.relu_() if relu else y

        return self.step(function, x, weights=(filters, bias))

    def max_pool(self, x):
        return self.step(
            lambda x: F.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1), x
        )

    def add(self, x, y, relu=False):
        return self.step(lambda x, y: (x + y).relu_() if relu else x + y, x, y)

    def average(self, x):
        return self.step(lambda x: x.mean((1, 2)), x)

    def dense(self, x, matrix, bias):
        return self.step(F.linear, x, weights=(matrix, bias))

    def gelu(self, x):
        return self.step(F.gelu, x)

    def layer_norm(self, x, scale, shift):
        return self.step(
            lambda x, *affine: F.layer_norm(x, x.shape[-1:], *affine), x, weights=(scale, shift)
        )

    def attention(self, q, k, v, heads):
        def function(*operands):
            split = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in operands)
            return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

        return self.step(function, q, k, v)


def peers_of(workload, device="cuda"):
    """By name, functions that compute the workload in bfloat16 and return its output."""
    inputs = [
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == np.uint16
        else torch.from_numpy(array).bfloat16()
        for array in workload.inputs()
    ]
    inputs = [tensor.to(device) for tensor in inputs]
    if isinstance(workload, Gemm):
        return gemm_peers(*inputs)
    if isinstance(workload, Attention):
        return attention_peers(*inputs)
    torch.backends.cudnn.benchmark = True
    ops = TorchOps(inputs[0])
    workload.build(ops, 0)
    return {"PyTorch": lambda: ops.run(inputs[0])}


def as_graph(function):
    """Gives a function that replays `function` and waits, as an invoke does, and the output."""
    function()  # Compiles and tunes.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = function()

    def replay():
        graph.replay()
        torch.cuda.synchronize()

    replay()
    return replay, output.float().cpu().numpy()
