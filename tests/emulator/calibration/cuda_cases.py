"""The problems for kernels.cu."""

from pathlib import Path

import numpy as np

from tests.emulator.calibration.case import Case, CudaKernel, Tensor
from tests.emulator.calibration.tiles import attend, blocks, draw

SOURCE = Path(__file__).with_name("kernels.cu")


def pipelined_matmul(rng):
    m, n, k = 20, 35, 50
    a, b = draw(rng, (m, k), "fp32"), draw(rng, (k, n), "fp32")
    tensors = [Tensor(a, "fp32"), Tensor(b, "fp32"), Tensor(a @ b, "fp32", tolerance=1e-5)]
    return (blocks(m, 16), blocks(n, 16)), [*tensors, m, n, k]


def causal_attention(rng):
    length = 70
    inputs = [draw(rng, (length, 32), "fp16") for _ in range(3)]
    result = Tensor(attend(*inputs, causal=True), "fp32", tolerance=1e-5)
    return (blocks(length, 4),), [*(Tensor(one, "fp16") for one in inputs), result, length]


def histogram(rng):
    values = rng.integers(0, 32, 1000)
    return (3,), [
        Tensor(values, "i32"),
        Tensor(np.bincount(values), "i32", tolerance=0),
        Tensor(values.sum(keepdims=True), "fp32", tolerance=0),
        Tensor(np.zeros(1), "i32"),
        len(values),
    ]


def multicast_matmul(rng):
    a, b = draw(rng, (32, 100), "fp32"), draw(rng, (100, 32), "fp32")
    return (2,), [
        Tensor(a, "fp32", (16, 32), swizzle=3),
        Tensor(b, "fp32", (16, 32)),
        Tensor(a @ b, "fp32", tolerance=1e-5),
        100,
    ]


def triple_in_bulk(rng):
    values = rng.integers(-1000, 1000, 256)
    return (2,), [Tensor(values, "i32"), Tensor(3 * values, "i32", tolerance=0)]


def case(target, entry, threads, problem, *uses, cluster=1):
    kernel = CudaKernel(SOURCE, entry, threads, cluster=cluster)
    return Case(f"{target}-nvcc-{entry}", target, kernel, problem, uses, long=target != "sm_90a")


CASES = [
    one
    for target in ("sm_80", "sm_90a", "sm_100a")
    for one in (
        case(target, "pipelinedMatmul", 256, pipelined_matmul, r"cp\.async\.ca"),
        case(target, "causalAttention", 128, causal_attention, r"st\.local", "shfl"),
        case(target, "histogram", 96, histogram, r"atom\S*cas", r"atom\.shared"),
        case(target, "multicastMatmul", 512, multicast_matmul, "multicast", "mapa", cluster=2),
        case(target, "tripleInBulk", 128, triple_in_bulk, r"cp\.reduce\.async\.bulk"),
    )[: 3 if target == "sm_80" else None]
]
