"""Scalar and warp instructions: each row is a CUDA expression and its meaning in NumPy."""

import numpy as np

from tests.emulator.calibration.case import Case, CudaKernel, Tensor

COUNT = 512
C_TYPES = {"i1": "signed char", "u1": "unsigned char", "i2": "short", "u2": "unsigned short"}
C_TYPES |= {"i4": "int", "u4": "unsigned", "i8": "long long", "u8": "unsigned long long"}
C_TYPES |= {"f2": "__half", "f4": "float", "f8": "double"}
# The variables of each type. `n` counts from 0 to 31, and `o` is a moderate float.
VARIABLES = {"i4": "ijk", "u4": "uvw", "i8": "lm", "u8": "pq", "i2": "st", "i1": "c"}
VARIABLES |= {"f4": "xyz", "f8": "de", "f2": "gh"}


def edges(dtype):
    if dtype[0] == "f":
        info = np.finfo(dtype)
        values = [0, -0.0, 1, -1, 0.5, -1.5, 2.5, np.inf, -np.inf, np.nan, info.max, info.tiny]
        return np.array([*values, -info.tiny / 4, 255.5, 60000, -info.max], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 31, 32, 33, 64, -1, -2, -7, info.max, info.min, info.max // 2, 128]
    return np.array([value % 2**64 for value in values], "u8").astype(dtype)


def draw(rng):
    """Every pair of edge values, and then random ones of many magnitudes."""
    inputs = {}
    for dtype, names in VARIABLES.items():
        for position, name in enumerate(names):
            if dtype[0] == "f":
                reach = 6 if dtype == "f2" else 40
                values = rng.standard_normal(COUNT) * 2.0 ** rng.integers(-reach, reach, COUNT)
            else:
                values = rng.integers(-(2**63), 2**63, COUNT) >> rng.integers(0, 56, COUNT)
            inputs[name] = values.astype(dtype)
            if position < 2:
                inputs[name][:256] = (np.repeat if position else np.tile)(edges(dtype), 16)
    inputs["n"] = rng.integers(0, 32, COUNT).astype("u4")
    inputs["o"] = rng.uniform(0.1, 3, COUNT).astype("f4")
    return inputs


def big(a):
    return a.astype(object)


def wrap(a, dtype):
    return (big(a) % 2**64).astype("u8").astype(dtype)


def quotient(a, b):
    return np.sign(big(a) * big(b)) * (abs(big(a)) // abs(big(b)))


def directed(exact, dtype, towards):
    """Rounds towards an infinity, or towards zero."""
    near = exact.astype(dtype)
    beyond = abs(near) > abs(exact) if towards == 0 else np.sign(exact - near) == np.sign(towards)
    return np.where(beyond, np.nextafter(near, np.array(towards, dtype)), near)


def saturate(a, dtype):
    info = np.iinfo(dtype)
    return np.array([min(max(int(v), info.min), info.max) for v in np.nan_to_num(a)], dtype)


def brain(a):
    """To the nearest bf16: eight bits, down to the scale of f32's subnormal numbers."""
    a = a.astype("f8")
    scale = 2.0 ** (np.maximum(np.frexp(a)[1], -125) - 8)
    return (np.rint(a / scale) * scale).astype("f4")


def extreme(pick, a, b):
    """As fmin and fmax, with -0 below +0."""
    signs = pick(np.copysign(1, a), np.copysign(1, b))
    return np.where((a == 0) & (b == 0), np.copysign(0, signs), pick(a, b))


def parts(a, dtype):
    return a.view(dtype).reshape(COUNT, -1).astype("i8")


def lanes(a):
    return a.reshape(-1, 32)


def to_all(a):
    return np.repeat(a, 32)


def select_bytes(a, b, selectors):
    source = np.hstack([parts(a, "u1"), parts(b, "u1")])
    chosen = np.take_along_axis(source, selectors[:, None] >> np.arange(0, 16, 4) & 7, 1)
    return chosen.astype("u1").view("u4")


SAME = None
LANE = np.arange(COUNT) % 32
SAFE_J, SAFE_M = "(j + (j == 0 || j == -1) * 3)", "(m + (m == 0 || m == -1) * 3)"
ROWS = [
    *[("i4", f"i {op} j", SAME) for op in ("+", "-", "*", "&", "|", "^", "<", ">=", "==", "!=")],
    *[("i8", f"l {op} m", SAME) for op in ("+", "-", "*", "&", "^", "<=", ">")],
    *[("u4", text, SAME) for text in ("u < v", "u >= v", "u * v + w", "u << n", "u >> n", "~u")],
    *[("u4", text, SAME) for text in ("u % (v | 1)", "u % 7", "(u >> 5) & 127", "p < q")],
    *[("i8", text, SAME) for text in ("l >> (n * 2)", "l << (n * 2)", "-l", "i", "u", "s", "c")],
    *[("i2", text, SAME) for text in ("s + t", "s * t", "s >> 3", "s < t", "i", "l", "c")],
    *[("u8", text, SAME) for text in ("p >> (n * 2)", "p % (q | 1)", "p * q + p")],
    ("i4", "i >> n", SAME),
    ("i4", f"i / {SAFE_J}", "quotient(i, np.where((j == 0) | (j == -1), j + 3, j))"),
    ("i8", f"l / {SAFE_M}", "quotient(l, np.where((m == 0) | (m == -1), m + 3, m))"),
    ("i4", f"i % {SAFE_J}", "np.fmod(i, np.where((j == 0) | (j == -1), j + 3, j))"),
    ("i4", "i / 10", "quotient(i, np.array(10))"),
    ("i2", "s / 7", "quotient(s, np.array(7))"),
    ("i8", "(long long)i * j + l", "big(i) * big(j) + big(l)"),
    ("u8", "(unsigned long long)u * v", "big(u) * big(v)"),
    ("i4", "__mulhi(i, j)", "big(i) * big(j) >> 32"),
    ("i8", "__mul64hi(l, m)", "big(l) * big(m) >> 64"),
    ("u8", "__umul64hi(p, q)", "big(p) * big(q) >> 64"),
    ("i8", "((__int128)l * m + p) >> 64", "big(l) * big(m) + big(p) >> 64"),
    ("i8", "((__int128)l * m - p) >> 64", "big(l) * big(m) - big(p) >> 64"),
    ("i4", "min(i, j) ^ max(u, v)", "np.minimum(i, j) ^ np.maximum(u, v)"),
    ("i8", "max(l, m) ^ min(p, q)", "np.maximum(l, m) ^ np.minimum(p, q).astype('i8')"),
    ("i4", "abs(i)", SAME),
    ("u4", "__sad(i, j, u)", "abs(big(i) - big(j)) + big(u)"),
    ("i4", "__popcll(p) * 64 + __popc(u)",
        "[int(a).bit_count() * 64 + int(b).bit_count() for a, b in zip(p, u)]"),
    ("i4", "__clz(u)", "[32 - int(a).bit_length() for a in u]"),
    ("i4", "__ffsll(p)", "[(int(a) & -int(a)).bit_length() for a in p]"),
    ("u4", "__brev(u)", "[int(f'{a:032b}'[::-1], 2) for a in u]"),
    ("u4", "__funnelshift_l(u, v, w)", "(big(v) << 32 | big(u)) << big(w % 32) >> 32"),
    ("u4", "__funnelshift_rc(u, v, n * 2)",
        "(big(v) << 32 | big(u)) >> big(np.minimum(n * 2, 32))"),
    ("u4", "__byte_perm(u, v, w)", "select_bytes(u, v, w)"),
    ("i4", "(int)(u << 9) >> 20", "(u << 9).astype('i4') >> 20"),
    ("u4", "(u & ~0xff0) | (v << 4 & 0xff0)", "(u & 0xfffff00f) | (v << 4 & 0xff0)"),
    ("i4", "__dp4a(i, j, k)", "(parts(i, 'i1') * parts(j, 'i1')).sum(1) + k"),
    ("u4", "__dp2a_hi(u, v, w)", "(parts(u, 'u2') * parts(v, 'u1')[:, 2:]).sum(1) + w"),
    ("u4", "__vmaxs2(u, v)", "np.maximum(u.view('i2'), v.view('i2')).view('u4')"),
    ("u4", "__vadd2(u, v)", "(u.view('u2') + v.view('u2')).view('u4')"),
    *[(dtype, f"{a} {op} {b}", SAME) for dtype, a, b in (("f4", *"xy"), ("f8", *"de"))
        for op in "+-*/"],
    *[("u1", f"{a} {op} {b}", SAME) for a, b in ("xy", "de", "gh")
        for op in ("<", ">=", "==", "!=")],
    ("u1", "!(x <= y) && i < j", "~(x <= y) & (i < j)"),
    ("u1", "isinf(x) + 2 * isnan(d)", "np.isinf(x) + 2 * np.isnan(d)"),
    ("f4", "fmaf(x, y, z)", "x.astype('g') * y + z"),
    ("f4", "sqrtf(x)", "np.sqrt(x)"),
    ("f8", "sqrt(d)", "np.sqrt(d)"),
    ("f4", "__frcp_rn(x)", "1 / x"),
    ("f4", "fminf(x, y)", "extreme(np.fmin, x, y)"),
    ("f8", "fmax(d, e)", "extreme(np.fmax, d, e)"),
    ("f4", "copysignf(-fabsf(x), o - 1)", "np.copysign(x, o - 1)"),
    ("f4", "__saturatef(x)", "np.clip(np.nan_to_num(x), 0, 1) + 0"),
    *[("f4", f"{name}f(x)", f"np.{name}(x)") for name in ("floor", "ceil", "trunc", "rint")],
    ("f8", "rint(d)", "np.rint(d)"),
    ("f4", "__fmul_rd(x, y)", "directed(x.astype('f8') * y, 'f4', -np.inf)"),
    ("f4", "__fmul_rz(x, y)", "directed(x.astype('f8') * y, 'f4', 0)"),
    ("f4", "__double2float_ru(d)", "directed(d, 'f4', np.inf)"),
    ("f4", "__int2float_rz(i)", "directed(i.astype('f8'), 'f4', 0)"),
    ("f2", "__float2half_rd(x)", "directed(x.astype('f8'), 'f2', -np.inf)"),
    *[("f4", text, SAME) for text in "iulpsdg"],
    *[("f8", text, SAME) for text in "ilpx"],
    *[("f2", text, SAME) for text in ("x", "d", "i", "g + h", "g * h", "g - h", "-g")],
    ("i4", "__float2int_rn(x)", "saturate(np.rint(x), 'i4')"),
    ("u4", "__float2uint_rz(x)", "saturate(np.trunc(x), 'u4')"),
    ("i4", "__double2int_rd(d)", "np.where(d != d, -(2**31), saturate(np.floor(d), 'i4'))"),
    ("i8", "__float2ll_ru(x)", "np.where(x != x, -(2**63), saturate(np.ceil(x), 'i8'))"),
    ("i2", "__half2short_rn(g)", "saturate(np.rint(g), 'i2')"),
    ("f2", "__hfma(g, h, g)", "g.astype('f8') * h + g"),
    ("f2", "__hmax(g, h)", "extreme(np.fmax, g, h)"),
    ("f2", "__high2half(__hmul2(__floats2half2_rn(x, o), __halves2half2(g, h)))",
        "o.astype('f2') * h"),
    ("f4", "__float2bfloat16(x)", "brain(x)"),
    ("f4", "__double2bfloat16(o / 3.0)", "brain(o.astype('f8') / 3)"),
    ("f4", "__float2bfloat16(x) * __float2bfloat16(y)", "brain(brain(x).astype('f8') * brain(y))"),
    ("f4", "__float2bfloat16(x) + __float2bfloat16(o)", "brain(brain(x).astype('f8') + brain(o))"),
    ("f4", "__low2float(__floats2bfloat162_rn(x, y))", "brain(x)"),
    *[("f4", f"{name}f(o)", f"np.{name.strip('_')}(o)", 2e-6)
        for name in ("exp", "log", "tanh", "__exp", "__log2", "__sin", "__cos")],
    ("f4", "cosf(o * 1e6f)", "np.cos((o * np.float32(1e6)).astype('f8'))", 1e-6),
    ("f4", "rsqrtf(o) + __fdividef(2, o)", "o**-0.5 + 2 / o", 1e-6),
    ("f8", "exp((double)o) + log((double)o)", "np.exp(o.astype('f8')) + np.log(o.astype('f8'))",
        1e-15),
    ("i4", "__shfl_sync(~0u, i, n)", "np.take_along_axis(lanes(i), lanes(n), 1)"),
    ("i4", "__shfl_xor_sync(~0u, i, 5)", "i[np.arange(COUNT) ^ 5]"),
    ("i4", "__shfl_up_sync(~0u, i, 3, 16)", "np.where(LANE % 16 >= 3, np.roll(i, 3), i)"),
    ("i8", "__shfl_down_sync(~0u, l, 2, 8)", "np.where(LANE % 8 < 6, np.roll(l, -2), l)"),
    ("u4", "__ballot_sync(~0u, i < j)", "to_all(lanes((i < j) << LANE).sum(1))"),
    ("i4", "__any_sync(~0u, n == 7)", "to_all(lanes(n == 7).any(1))"),
    ("i4", "__all_sync(~0u, n != 9)", "to_all(lanes(n != 9).all(1))"),
    ("u4", "__match_any_sync(~0u, n)",
        "((lanes(n)[..., None] == lanes(n)[:, None]) << np.arange(32)).sum(2)"),
    ("i4", "__reduce_min_sync(~0u, i)", "to_all(lanes(i).min(1))"),
    ("u4", "__reduce_add_sync(~0u, u)", "to_all(lanes(u).sum(1))"),
    ("i4", "__syncthreads_count(i < j)", "np.repeat((i < j).reshape(-1, 128).sum(1), 128)"),
    ("i4", "__syncthreads_or(n == 3 && i == 7)",
        "np.repeat(((n == 3) & (i == 7)).reshape(-1, 128).any(1), 128)"),
]  # fmt: skip


def source():
    inputs = draw(np.random.default_rng(0))
    types = {name: C_TYPES[values.dtype.str[1:]] for name, values in inputs.items()}
    parameters = [f"const {kind}* all_{name}" for name, kind in types.items()]
    parameters += [f"{C_TYPES[row[0]]}* out{i}" for i, row in enumerate(ROWS)]
    lines = ["#include <cuda_bf16.h>", "#include <cuda_fp16.h>"]
    lines += [f'extern "C" __global__ void scalars({", ".join(parameters)}) {{']
    lines += ["int at = blockIdx.x * blockDim.x + threadIdx.x;"]
    lines += [f"{kind} {name} = all_{name}[at];" for name, kind in types.items()]
    lines += [f"out{i}[at] = {row[1]};" for i, row in enumerate(ROWS)]
    return "\n".join([*lines, "}"])


def problem(rng):
    inputs = draw(rng)
    arguments = [Tensor(values) for values in inputs.values()]
    for dtype, text, meaning, *tolerance in ROWS:
        with np.errstate(all="ignore"):
            wanted = np.ravel(eval(meaning or text, globals() | inputs))
            wanted = wrap(wanted, dtype) if wanted.dtype == object else wanted.astype(dtype)
        arguments.append(Tensor(wanted, tolerance=sum(tolerance), label=text))
    return (COUNT // 128,), arguments


KERNEL = CudaKernel(source(), "scalars", 128)
CASES = [
    Case("sm_80-scalars", "sm_80", KERNEL, problem, ("dp4a", "redux"), long=True),
    Case("sm_90a-scalars", "sm_90a", KERNEL, problem, ("dp4a", "redux", r"add\S*\.bf16")),
]
