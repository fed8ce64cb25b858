"""Specialized kernels against unspecialized ones and NumPy, in the emulator.

SPECIALIZATION_SEEDS=N runs every case at 1 to 5 stages under N schedules, and 5 N random loops.
"""

import os
import re
import subprocess
import zlib

import numpy as np
import pytest
from harness import (
    ROOT,
    HeddleError,
    Kernels,
    assemble,
    bf16_bits,
    build_folder,
    emulated,
    round_to_bf16,
)
from kernel_builder import Kernel
from marked_loops import CASES, COLUMNS, DEPTH, ROWS, draw
from random_loops import random_loop

SWEEP = int(os.environ.get("SPECIALIZATION_SEEDS", "0"))
PRODUCTS = {"sm_90a": "wgmma.mma_async", "sm_100a": "tcgen05.mma"}

# Patterns that a case's PTX must, or after a ! must not, match: on sm_90a, and on sm_100a.
PATTERNS = {
    "codes_fp8": ("f32.e4m3.e5m2", "kind::f8f6f4"),
    "codes_mxfp8": ("f32.bf16.bf16", "kind::mxf8f6f4"),
    "codes_mxfp8_tall": ("", "cp.async.ca(?s:.*)kind::mxf8f6f4"),
    "codes_mxfp4": ("", "kind::mxf4.block_scale"),
    "codes_mxfp4_computed": ("", "kind::mxf4.block_scale"),
    "codes_nvfp4": ("f32.f16.f16", "kind::mxf4nvf4"),
    "descriptors_selected": ("!tensormap", "!tensormap"),
    **{name: ("", "128x256b") for name in CASES if name.startswith("left_in_tensor_memory")},
    "left_in_tensor_memory_by_columns": ("", "tcgen05.st"),
}
# Shared memory holds no more.
MOST_STAGES = {"codes_mxfp8_tall": 2, "left_in_tensor_memory_tall_bytes": 2}

pytestmark = pytest.mark.parametrize("target", PRODUCTS)


def build(make, stages=None, seed=0):
    kernel = Kernel("kernel", stages)
    runs = make(kernel, np.random.default_rng(seed))
    return str(kernel), runs


def check(kernels, runs, seeds, tolerance=0):
    for seed in seeds:
        for inputs, wanted in runs:
            for got, want in zip(kernels.run("kernel", *inputs, seed=seed), wanted, strict=True):
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


def optimize(text, target, *passes):
    return subprocess.run(
        [build_folder() / "bin" / "heddle-opt", *passes],
        input=text,
        env=emulated(target),
        capture_output=True,
        text=True,
        check=False,
    )


def specialize(text, target):
    passes = "--tile-carry-descriptors", "--tile-decode-products", "--tile-keep-marked-loops"
    passes += "--canonicalize", "--cse", "--tile-specialize"
    done = optimize(text, target, *passes)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_specialized(kernels):
    assert "note:" not in kernels.ptx
    assert "setmaxnreg.dec" in kernels.ptx


@pytest.mark.parametrize("name", CASES)
def test_case(name, target):
    # The weights are rounded to f16, and the values reach 3.
    tolerance = 3 * 2**-11 if name.startswith("attention") else 0
    spread = zlib.crc32(f"{name} {target}".encode())
    most = MOST_STAGES.get(name, 3 if name.startswith("codes") else 5)
    for stages in range(1, most + 1) if SWEEP else [1 + spread % most]:
        text, runs = build(CASES[name], stages)
        kernels = Kernels(text, target)
        assert_specialized(kernels)
        split = specialize(text, target)
        assert f"!tile.barriers<{stages}>" in split
        assert not re.search(r"tile.slice .* : tensor", split)
        assert name == "no_product" or PRODUCTS[target] in kernels.ptx
        pattern = PATTERNS.get(name, ("", ""))[target == "sm_100a"]
        assert bool(re.search(pattern.lstrip("!"), kernels.ptx)) != pattern.startswith("!")
        if name in PATTERNS or name in ("descriptors_kept", "halves_depth") or SWEEP:
            assemble(kernels)
        if "tensormap.replace" in kernels.ptx:
            assert re.search(
                r"generic.acquire.*\s+.*commit_group;\s+.*wait_group.read 0;", kernels.ptx
            )
        check(kernels, runs, range(SWEEP) if SWEEP else [spread % 20], tolerance)
    if SWEEP or spread % 4 == 0:
        plain = Kernels(text, target, tune="specialize=0")
        assert "setmaxnreg" not in plain.ptx
        check(plain, runs, [0], tolerance)


@pytest.mark.parametrize("seed", range(5 * SWEEP or 4))
def test_random_loop(seed, target):
    text, runs = build(random_loop, 1 + seed % 3, seed)
    kernels = Kernels(text, target)
    assert_specialized(kernels)
    check(kernels, runs, [seed])
    if SWEEP:
        check(Kernels(text, target, tune="specialize=0"), runs, [seed])


@pytest.mark.parametrize("name", ["trips", "persistent_multicast_ping_pong", "halves_depth"])
def test_a_missing_wait_or_arrival_is_caught(name, target):
    lines = specialize(build(CASES[name], 3)[0], target).splitlines()
    assert optimize("\n".join(lines), target, "--tile-verify-protocol").returncode == 0
    signal = re.compile(r"^\s*tile\.(wait|arrive|expect|commit|wgmma_wait|tma_load) ")
    positions = [i for i, line in enumerate(lines) if signal.match(line)]
    assert len(positions) >= 9
    for i in positions:
        done = optimize("\n".join(lines[:i] + lines[i + 1 :]), target, "--tile-verify-protocol")
        assert "its barriers are wrong" in done.stderr, lines[i]


def test_slices_of_a_slot_race_only_where_they_overlap(target):
    def verify(second):
        ring, half = (
            "!tile.buffer<shared, 16x64xf32>",
            "!tile.buffer<shared, 8x64xf32, steps STEPS>",
        )
        half = half.replace("STEPS", "[4, 8, 16, 32, 64, 2048, 128, 256, 512]")
        writes = [
            f"""{{ %ones = arith.constant dense<1.0> : tensor<8x64xf32>
            %part = tile.slice %all [{row}, 0] : {ring} to {half}
            tile.write %ones, %part : tensor<8x64xf32>, {half} }}"""
            for row in (0, second)
        ]
        text = f"""func.func @k() {{
            %all = tile.alloc synchronized : {ring}
            tile.warp_specialize ["a", "b"] attributes {{tile.warps = array<i32: 4, 4>}}
            {", ".join(writes)}
            return }}"""
        return optimize(text, target, "--tile-verify-protocol").stderr

    assert verify(8) == ""
    assert "use the same slot, and no barrier orders them" in verify(0)


def unaligned(k, random):
    a, c = k.input("f32", 7 * 16, 63), k.output("f32", 16, 64)
    rows = a.boxes(16, 64)
    (sums,) = k.marked_loop((0, 7, 1), lambda i, s: [s + rows.load(i * 16, 0)], k.zeros(16, 64))
    c.store(sums, 0, 0)
    (x,), inputs = draw(random, a)
    return [(inputs, [np.pad(x.reshape(7, 16, 63).sum(0), ((0, 0), (0, 1)))])]


def in_place(k, random):
    """Each step loads what the one before it stored."""
    a, c = k.input("f32", 16, 64), k.output("f32", 16, 64)
    c.store(a.boxes(16, 64).load(0, 0), 0, 0)

    def step(_):
        k.emit("tile.barrier")
        doubled = c.boxes(16, 64).load(0, 0) * 2
        k.emit("tile.barrier")
        c.store(doubled, 0, 0)

    k.marked_loop((0, 3, 1), step)
    (x,), inputs = draw(random, a)
    return [(inputs, [8 * x])]


def two_warps(k, random):
    k.warps = 2
    return CASES["no_product"](k, random)


def counted_by_a_result(k, random):
    """The number of steps is read back from memory that the kernel stores to."""
    a, count, c = (
        k.input("f16", 3 * ROWS, DEPTH),
        k.output("i32", 1, 1),
        k.output("f32", ROWS, DEPTH),
    )
    count.store(k.value(3, "i32", (1, 1)), 0, 0)
    k.emit("tile.barrier")
    rows = a.boxes(ROWS, DEPTH)
    (sums,) = k.marked_loop(
        (0, count[0], 1),
        lambda i, s: [s + rows.load(i * ROWS, 0).to("f32")],
        k.zeros(ROWS, COLUMNS),
    )
    c.store(sums, 0, 0)
    (x,), inputs = draw(random, a)
    return [(inputs, [[[3]], x.reshape(3, ROWS, DEPTH).sum(0)])]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (unaligned, "a stride is not provably a multiple of 16 bytes"),
        (in_place, "the kernel also stores to its array"),
        (two_warps, "does not have 4, 8 or 16 warps"),
        (counted_by_a_result, "how often, depends on"),
    ],
)
def test_any_other_loop_runs_as_it_was(make, reason, target):
    text, runs = build(make)
    kernels = Kernels(text, target)
    assert re.search(f"not specialized: .*{reason}", kernels.ptx)
    assert optimize(text, target, "--tile-specialize").stdout == optimize(text, target).stdout
    check(kernels, runs, [0])


def test_a_kernel_split_by_hand_is_verified(target):
    text, runs = build(CASES["trips"], 2)
    text = specialize(text, target)
    check(Kernels(text, target), runs[-1:], [0])
    wrong = re.sub(r"(tile\.expect [^,]*), \d+", r"\1, 20000", text)
    with pytest.raises(HeddleError, match="expected bytes are never copied"):
        _ = Kernels(wrong, target).ptx


def example(name, target):
    kernels = Kernels((ROOT / "examples" / "kernels" / f"{name}.mlir").read_text(), target)
    assert_specialized(kernels)
    assert "cp.async.bulk.commit_group" in kernels.ptx
    report = assemble(kernels)
    assert not report or (" 0 bytes spill stores" in report and "Performance Loss" not in report)
    return kernels


def test_the_matmul_example(target):
    kernels = example("matmul", target)
    assert "multicast::cluster" in kernels.ptx
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 136)) for rows in (200, 264))
    (got,) = kernels.run("matmul", bf16_bits(a), bf16_bits(b))
    np.testing.assert_array_equal(got, round_to_bf16(a @ b.T))


def test_the_attention_example(target):
    kernels = example("attention", target)
    assert ("bar.arrive" in kernels.ptx) == (target == "sm_90a")
    q, k, v = round_to_bf16(np.random.default_rng(0).uniform(-2, 2, (3, 384, 128)))
    (got,) = kernels.run("attention", *map(bf16_bits, (q, k, v)))
    weights = np.exp(q.astype(np.float64) @ k.T / np.sqrt(128))
    # The weights and the result are each rounded to 8 bits, and the values reach 2.
    np.testing.assert_allclose(got[0], weights @ v / weights.sum(1, keepdims=True), atol=2**-7)
