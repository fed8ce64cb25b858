"""Narrow floats, scales and copies to tensor memory, compiled by Triton."""

import numpy as np

from tests.emulator.calibration.case import Case, Tensor, TritonKernel
from tests.emulator.calibration.tiles import A_IN_TENSOR_MEMORY, WGMMA, draw

# Bits of exponent and of mantissa, and Triton's type.
FORMATS = {"e4m3": (4, 3, "fp8e4nv"), "e5m2": (5, 2, "fp8e5"), "e2m1": (2, 1, "u8")}


def values_of(codes, name):
    """Of finite codes."""
    exponents, mantissa, _ = FORMATS[name]
    exponent, fraction = codes >> mantissa & 2**exponents - 1, codes % 2**mantissa / 2**mantissa
    size = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 2 ** (exponents - 1) + 1)
    return np.where(codes >> exponents + mantissa, -size, size)


def finite_codes(name):
    positive = np.arange({"e4m3": 127, "e5m2": 124, "e2m1": 8}[name])
    return np.concatenate([positive, positive + (8 if name == "e2m1" else 128)])


def draw_codes(rng, shape, name, largest=6):
    codes = finite_codes(name)
    sizes = np.abs(values_of(codes, name))
    return rng.choice(codes[(sizes <= largest) & (sizes >= 0.25)], shape)


def conversions(name):
    """Each code, from a little to either side of its value; and a tie goes to the even code."""

    def problem(rng):
        codes = np.resize(finite_codes(name), 1024)
        values = values_of(codes, name)
        reals = values * rng.uniform(0.99, 1.01, 1024)
        ties = (codes % 2 == 0) & (codes % 128 > 0) & (rng.random(1024) < 0.5)
        reals[ties] = (values + values_of(codes - 1, name))[ties] / 2
        reals[np.abs(values) == np.abs(values).max()] *= 4
        element = FORMATS[name][2]
        return (1,), [
            Tensor(reals, "fp32"),
            Tensor(codes, element, tolerance=0),
            Tensor(codes, element),
            Tensor(values, "fp16", tolerance=0),
        ]

    uses = (rf"cvt\.rn\.satfinite\.{name}x2", rf"cvt\.rn\.f16x2\.{name}x2")[: 1 + (name == "e4m3")]
    return Case(f"sm_90a-convert-{name}", "sm_90a", TritonKernel("convert", {}), problem, uses)


def product(target, left, right, use, block=0, tile=(128, 128, 256), blocked=False, long=False):
    """With `blocked`, the scales are in tensor memory's order, and Triton copies them there."""
    m, n, depth = tile
    k = 2 * depth

    def problem(rng):
        sides, arguments = [], []
        for name, rows in ((left, m), (right, n)):
            codes = draw_codes(rng, (rows, k), name)
            sides.append(values_of(codes, name))
            stored = codes[:, ::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes
            arguments.append(Tensor(stored, FORMATS[name][2], (rows, stored.shape[1] // 2)))
            if not block:
                continue
            shape = (rows, k // block)
            scales = (
                draw_codes(rng, shape, "e4m3") % 128
                if block == 16
                else rng.integers(124, 130, shape)
            )
            factors = values_of(scales, "e4m3") if block == 16 else 2.0 ** (scales - 127)
            sides[-1] *= factors.repeat(block, 1)
            box = None
            if blocked:
                scales = scales.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4)
                scales = np.ascontiguousarray(scales).reshape(1, rows // 128, -1, 2, 256)
                box = (1, rows // 128, depth // block // 4, 2, 256)
            arguments.append(Tensor(scales, "fp8e4nv" if block == 16 else "u8", box))
        # An H100 keeps few bits in these sums.
        tolerance = 2**-9 if target == "sm_90a" else 1e-5
        return (1,), [*arguments, Tensor(sides[0] @ sides[1].T, "fp32", tolerance=tolerance), 2]

    constants = {"M": m, "N": n, "K": depth}
    if block:
        constants |= {"LEFT": left, "RIGHT": right, "BLOCK": block, "BLOCKED": blocked}
    name = f"{target}-matmul-{left}-{right}-{m}x{n}x{depth}" + f"-scaled{block}" * bool(block)
    kernel = TritonKernel(
        "matmul_scaled" if block else "matmul_codes", constants, {"num_stages": 2}
    )
    uses = (use, r"tcgen05\.cp\S*32x128b") if blocked else (use,)
    return Case(name + "-blocked" * blocked, target, kernel, problem, uses, long)


def copied_left(depth, long=False):
    """Triton copies only elements of 32 bits."""

    def problem(rng):
        a, b = draw(rng, (128, depth), "fp32"), draw(rng, (32, depth), "fp32")
        return (1,), [Tensor(a, "fp32"), Tensor(b, "fp32"), Tensor(a @ b.T, "fp32", tolerance=1e-5)]

    kernel = TritonKernel("copied_left", {"M": 128, "N": 32, "K": depth})
    uses = (r"tcgen05\.cp\S*128x256b", A_IN_TENSOR_MEMORY)
    return Case(f"sm_100a-matmul-copied-left-{depth}", "sm_100a", kernel, problem, uses, long)


CASES = [
    conversions("e4m3"),
    conversions("e5m2"),
    product("sm_90a", "e4m3", "e5m2", WGMMA + r"\S*e4m3\.e5m2", tile=(64, 32, 64)),
    product("sm_100a", "e5m2", "e4m3", "kind::f8f6f4", tile=(128, 32, 64)),
    product("sm_100a", "e4m3", "e5m2", "kind::mxf8f6f4", 32, blocked=True),
    product("sm_100a", "e4m3", "e4m3", "kind::mxf8f6f4", 32, long=True),
    product(
        "sm_100a", "e2m1", "e2m1", r"kind::mxf4\.", 32, (128, 256, 256), blocked=True, long=True
    ),
    product("sm_100a", "e2m1", "e2m1", "kind::mxf4nvf4", 16, (128, 256, 128), blocked=True),
    copied_left(64),
    copied_left(16, long=True),
]
