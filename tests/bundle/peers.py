"""The workloads in PyTorch, which calls cuBLAS and cuDNN."""

from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.bundle.workloads import PRECISIONS, Attention, Gemm

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "i8": torch.int8}


def gemm(precision, a, b):
    if precision == "int8":
        return lambda: torch._int_mm(a, b.T)
    if precision == "fp8":
        # Unlike Heddle, it is given its operands already rounded.
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), a.new_ones(()).float()
        return lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
    return lambda: a @ b.T


def attention(engine, q, k, v):
    def run():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if engine == "cuDNN" else nullcontext():
            return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]

    return run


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


def function_of(workload, engine, device="cuda"):
    """It computes the workload, with every tensor in the type of the precision's inputs."""
    element = TYPES[PRECISIONS[workload.precision][0]]
    torch.backends.cuda.matmul.allow_tf32 = workload.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = workload.precision == "tf32"
    torch.backends.cudnn.benchmark = True
    inputs = [
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == np.uint16
        else torch.from_numpy(array)
        for array in workload.inputs()
    ]
    inputs = [tensor.to(device, element) for tensor in inputs]
    if engine == "Triton":
        from tests.bundle import triton_peers

        return (triton_peers.gemm if isinstance(workload, Gemm) else triton_peers.attention)(
            *inputs
        )
    if isinstance(workload, Gemm):
        return gemm(workload.precision, *inputs)
    if isinstance(workload, Attention):
        return attention(engine, *inputs)
    ops = TorchOps(inputs[0])
    workload.build(ops, 0)
    return lambda: ops.run(inputs[0])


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
    return replay, (output.float() if output.is_floating_point() else output).cpu().numpy()
