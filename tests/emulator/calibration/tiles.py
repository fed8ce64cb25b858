"""Matmul and attention, compiled by Triton. All shapes are ragged against their tiles."""

import numpy as np

from tests.emulator.calibration.case import Case, Tensor, TritonKernel, decode, encode


def draw(rng, shape, element):
    """Values that the type holds exactly, also as tf32."""
    if element == "i8":
        return rng.integers(-128, 128, shape).astype(float)
    exact = "fp16" if element == "fp32" else element
    return decode(encode(rng.standard_normal(shape), exact), exact).astype(float)


def blocks(size, tile):
    return -(-size // tile)


def matmul(target, how, element, tile, layout, *uses, long=False, result=None, **options):
    """`layout` has a t for each of A and B that is stored transposed, and an n for the others."""
    tm, tn, tk = tile
    ta, tb = (letter == "t" for letter in layout)
    m, n, k = tm + 16, tn + 16, 4 * tk + 16
    result = result or ("i32" if element == "i8" else "fp32")

    def problem(rng):
        a, b = draw(rng, (m, k), element), draw(rng, (k, n), element)
        boxes = [None] * 3
        if how == "tiles":
            boxes = [(tk, tm) if ta else (tm, tk), (tn, tk) if tb else (tk, tn), (tm, tn)]
        tolerance = {"i32": 0, "fp32": 1e-5, "fp16": 5e-3}[result]
        return (blocks(m, tm), blocks(n, tn)), [
            Tensor(np.ascontiguousarray(a.T if ta else a), element, boxes[0]),
            Tensor(np.ascontiguousarray(b.T if tb else b), element, boxes[1]),
            Tensor((a @ b + 0.0), result, boxes[2], tolerance=tolerance),
            *(m, n, k),
        ]

    name = f"{target}-matmul-{how}-{element}-{tm}x{tn}x{tk}-{layout}"
    name += "".join(f"-{key}{value}" for key, value in options.items())
    name += "-into-fp16" * (result == "fp16")
    constants = {"M": tm, "N": tn, "K": tk, "TA": ta, "TB": tb}
    if how != "pointers":
        constants["SPECIALIZE"] = options.pop("specialize", False)
    return Case(
        name, target, TritonKernel("matmul_" + how, constants, options), problem, uses, long
    )


def unswizzled_matmul(target, m, layout, shape=None, long=False):
    """On sm_100a the sums start as their own indexes, and move to and from registers in `shape`."""
    n, k = 32, 32

    def problem(rng):
        a, b = draw(rng, (m, k), "fp16"), draw(rng, (k, n), "fp16")
        wanted = a @ b + (np.arange(m * n).reshape(m, n) if shape else 0)
        return (1,), [Tensor(a, "fp16"), Tensor(b, "fp16"), Tensor(wanted, "fp32", tolerance=1e-5)]

    name = f"{target}-matmul-unswizzled-{m}-{layout}"
    constants = {"M": m, "N": n, "K": k, "TA": layout[0] == "t", "TB": layout[1] == "t"}
    if not shape:
        return Case(
            name, target, TritonKernel("unswizzled_wgmma", constants), problem, (WGMMA,), long
        )
    kernel = TritonKernel("unswizzled_tcgen05", constants | {"SHAPE": shape})
    uses = (TCGEN05, rf"tcgen05\.ld\S*{shape}", rf"tcgen05\.st\S*{shape}")
    return Case(f"{name}-{shape}", target, kernel, problem, uses, long)


def gathered_matmul():
    m, n, k, rows = 256, 64, 144, 50

    def problem(rng):
        a, b = draw(rng, (rows, k), "bf16"), draw(rng, (k, n), "bf16")
        picks, places = rng.integers(0, rows + 5, m), rng.permutation(m)
        wanted = np.empty((m, n))
        wanted[places] = np.pad(a, ((0, 5), (0, 0)))[picks] @ b
        return (2,), [
            Tensor(a, "bf16", (1, 64)),
            Tensor(b, "bf16", (64, n)),
            Tensor(wanted, "fp32", (1, n), tolerance=1e-5),
            *(Tensor(picks, "i32"), Tensor(places, "i32"), k),
        ]

    kernel = TritonKernel("matmul_gathered", {"M": 128, "N": n, "K": 64})
    return Case("sm_100a-matmul-gathered", "sm_100a", kernel, problem, ("gather4", "scatter4"))


def attend(q, k, v, causal):
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = np.where(np.tri(q.shape[-2]), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def attention(target, element, tile, causal, *uses, long=False, specialize=False):
    tm, tn, depth = tile
    heads, length = 2, 200

    def problem(rng):
        q, k, v = (draw(rng, (heads, length, depth), element) for _ in range(3))
        wanted = attend(q, k, v, causal)
        # The weights are rounded to the inputs' type.
        tolerance = 2**-11 if element == "fp16" else 2**-8
        queries, keys = (None, None) if target == "sm_80" else ((1, tm, depth), (1, tn, depth))
        return (blocks(length, tm), heads), [
            Tensor(q, element, queries),
            Tensor(k, element, keys),
            Tensor(v, element, keys),
            Tensor(wanted, "fp32", queries, tolerance=tolerance),
            *(length, depth**-0.5),
        ]

    name = f"{target}-attention-{element}-{tm}x{tn}x{depth}"
    name += "-causal" * causal + "-specialized" * specialize
    constants = {"M": tm, "N": tn, "D": depth, "CAUSAL": causal, "SPECIALIZE": specialize}
    function = "attention_pointers" if target == "sm_80" else "attention"
    return Case(name, target, TritonKernel(function, constants), problem, uses, long)


WGMMA, TCGEN05, TMA = r"wgmma\.mma_async", r"tcgen05\.mma", r"cp\.async\.bulk\.tensor"
A_IN_REGISTERS = WGMMA + r"\S* \{[^}]*\}, \{"
A_IN_TENSOR_MEMORY = TCGEN05 + r"\S* \[[^]]*\], \["


def sweep(target, product):
    """Every layout under every swizzle: a tile's inner side of 16, 32 or 64 halves picks that."""
    short = {(64, "nn"), (32, "tt"), (16, "nn")}
    for side in (16, 32, 64):
        for layout in ("nn", "nt", "tn", "tt"):
            tile = (128 if side == 64 else 64, 2 * side if side == 64 else side, side)
            long = (side, layout) not in short
            yield matmul(target, "tiles", "fp16", tile, layout, product, TMA, long=long)


CASES = [
    matmul("sm_80", "pointers", "fp16", (32, 32, 32), "nn", "m16n8k16", r"ldmatrix\S*trans"),
    matmul("sm_80", "pointers", "bf16", (32, 32, 32), "tt", r"mma\S*bf16", long=True),
    matmul("sm_80", "pointers", "fp16", (32, 32, 16), "nt", r"col\.f16", result="fp16", long=True),
    matmul("sm_80", "pointers", "fp32", (32, 32, 16), "nt", r"mma\S*tf32", r"cp\.async\.cg"),
    matmul("sm_80", "pointers", "i8", (32, 32, 32), "nt", r"mma\S*s8"),
    attention("sm_80", "fp16", (64, 32, 32), True, "m16n8k16", long=True),
    *sweep("sm_90a", WGMMA),
    unswizzled_matmul("sm_90a", 64, "nn"),
    unswizzled_matmul("sm_90a", 64, "tt", long=True),
    matmul("sm_90a", "pointers", "bf16", (64, 64, 32), "nn", WGMMA, r"cp\.async\.cg", long=True),
    matmul("sm_90a", "tiles", "fp32", (64, 32, 32), "nt", WGMMA + r"\S*tf32"),
    matmul("sm_90a", "tiles", "i8", (64, 64, 64), "nt", WGMMA + r"\S*s8"),
    matmul("sm_90a", "tiles", "fp16", (64, 64, 32), "nt", WGMMA, result="fp16", long=True),
    matmul("sm_90a", "tiles", "bf16", (128, 256, 32), "nn", "m64n256k16", num_warps=8, long=True),
    matmul("sm_90a", "tiles", "fp16", (128, 64, 64), "nn", "cluster", num_ctas=2, long=True),
    matmul("sm_90a", "own_descriptors", "bf16", (64, 64, 64), "nt", r"tensormap\.replace"),
    matmul(
        "sm_90a", "own_descriptors", "fp16", (128, 128, 64), "nt", "setmaxnreg",
        specialize=True, long=True,
    ),
    attention("sm_90a", "fp16", (64, 64, 64), True, A_IN_REGISTERS),
    attention("sm_90a", "bf16", (128, 32, 128), False, A_IN_REGISTERS, long=True),
    *sweep("sm_100a", TCGEN05),
    unswizzled_matmul("sm_100a", 128, "nn", "16x256b"),
    unswizzled_matmul("sm_100a", 64, "nt", "16x256b", long=True),
    unswizzled_matmul("sm_100a", 128, "tt", "16x128b", long=True),
    unswizzled_matmul("sm_100a", 64, "tn", "16x64b", long=True),
    matmul("sm_100a", "pointers", "bf16", (128, 64, 32), "nn", TCGEN05, long=True),
    matmul("sm_100a", "tiles", "fp32", (128, 32, 32), "nt", "kind::tf32"),
    matmul("sm_100a", "tiles", "i8", (128, 64, 64), "nn", "kind::i8"),
    matmul("sm_100a", "tiles", "fp16", (128, 64, 32), "nt", TCGEN05, result="fp16", long=True),
    matmul("sm_100a", "tiles", "bf16", (128, 256, 32), "nn", TCGEN05, num_warps=8, long=True),
    matmul("sm_100a", "tiles", "bf16", (128, 64, 64), "nt", "setmaxnreg", specialize=True),
    gathered_matmul(),
    attention("sm_100a", "fp16", (128, 32, 32), True, A_IN_TENSOR_MEMORY),
    attention("sm_100a", "bf16", (64, 64, 64), False, TCGEN05, long=True),
    attention("sm_100a", "fp16", (128, 64, 64), False, "setmaxnreg", specialize=True, long=True),
]  # fmt: skip
