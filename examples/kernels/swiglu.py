"""A fused SwiGLU in Triton, on Heddle's tensors: silu(x @ gate) * (x @ up).

LD_LIBRARY_PATH=build/emulator HEDDLE_DEVICE=cuda .venv/bin/python examples/kernels/swiglu.py
"""

# Triton reads a kernel's annotations as its own types.
# mypy: ignore-errors

import heddle as hd
import numpy as np
import triton
import triton.language as tl


@hd.kernel
@triton.jit
def swiglu_kernel(x, gate, up, out, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    x = tl.make_tensor_descriptor(x, [M, K], [K, 1], [BLOCK, DEPTH])
    gate = tl.make_tensor_descriptor(gate, [K, N], [N, 1], [DEPTH, BLOCK])
    up = tl.make_tensor_descriptor(up, [K, N], [N, 1], [DEPTH, BLOCK])
    out = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BLOCK, BLOCK])
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    gates = tl.zeros([BLOCK, BLOCK], tl.float32)
    values = tl.zeros([BLOCK, BLOCK], tl.float32)
    for k in tl.range(0, K, DEPTH, warp_specialize=True):
        rows = x.load([row, k])
        gates = tl.dot(rows, gate.load([k, column]), gates)
        values = tl.dot(rows, up.load([k, column]), values)
    out.store([row, column], (gates * tl.sigmoid(gates) * values).to(out.dtype))


@hd.function
def swiglu(x, gate, up):
    (m, k), n = x.shape, gate.shape[1]
    out = hd.empty((m, n), dtype=x.dtype)
    grid = (triton.cdiv(m, 128), triton.cdiv(n, 128))
    swiglu_kernel[grid](x, gate, up, out, m, n, k, BLOCK=128, DEPTH=64, num_warps=8)
    return out


def main():
    random = np.random.default_rng(0)
    shapes = (150, 200), (200, 136), (200, 136)
    arrays = [(random.standard_normal(shape) / 4).astype(np.float16) for shape in shapes]
    x, gate, up = (array.astype(np.float64) for array in arrays)
    expected = x @ gate / (1 + np.exp(-x @ gate)) * (x @ up)
    result = swiglu(*map(hd.asarray, arrays)).numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)
    print("it agrees with NumPy")


if __name__ == "__main__":
    main()
