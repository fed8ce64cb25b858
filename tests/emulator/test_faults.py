"""Plants each kind of fault in a kernel that is otherwise right, and checks the report.

In a kernel, `// NAME` marks a line. A fault edits one piece of text, and the report must name the
lines that are listed with it.
"""

import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

from tests.emulator.driver import DriverError, Gpu

FRAME = """\
.version 8.7
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry planted(.param .u64 data, .param .align 64 .b8 tiles[128]) .maxnreg 128 {{
.reg .pred first, low, p;
.reg .b32 t, w, rank, base, own, bar, x, y, d<4>;
.reg .b64 global, mine, map, a, b;
mov.u32 t, %tid.x; shr.u32 w, t, 5; setp.eq.u32 first, t, 0; setp.eq.u32 low, w, 0;
mov.u32 base, smem; mad.lo.u32 own, t, 16, base; add.u32 bar, base, 8192;
ld.param.u64 global, [data]; mad.wide.u32 mine, t, 16, global; cvta.param.u64 map, tiles;
{body}
ret;
}}
"""


@dataclass
class Kernel:
    body: str
    threads: int = 64
    target: str = "sm_90a"
    blocks: int = 1
    cluster: int = 1


def wait(label, barrier="bar", parity=0):
    test = f"mbarrier.try_wait.parity.shared.b64 p, [{barrier}], {parity};"
    return f"{label}: {test} @!p bra {label}; // {label}"


LOAD_TILE = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

EXCHANGE = Kernel("""
    ld.global.v4.b32 {d0, d1, d2, d3}, [mine]; // load
    st.shared.b32 [own], d0; // write
    bar.sync 0; // publish
    xor.b32 y, own, 512; ld.shared.b32 x, [y]; // read
    bar.sync 1, 64; // recycle
    st.shared.b32 [own], x; // rewrite
    bar.warp.sync -1;
    xor.b32 y, own, 16; ld.shared.b32 x, [y]; // neighbour
    st.global.b32 [mine], x; // store
""")

COPIES = Kernel("""
    cp.async.cg.shared.global [own], [mine], 16; // older
    cp.async.commit_group;
    cp.async.cg.shared.global [own + 1024], [mine], 16;
    cp.async.commit_group;
    cp.async.wait_group 1;
    bar.sync 0;
    xor.b32 y, own, 512; ld.shared.b32 x, [y]; // read
    cp.async.wait_all;
""")

# Warp 0 loads two tiles through one buffer, and warp 1 reads them.
RING = Kernel(f"""
    @first mbarrier.init.shared.b64 [bar], 1; // init
    @first mbarrier.init.shared.b64 [bar + 8], 32;
    bar.sync 0; // start
    @!low bra consumer;
    @!first ret;
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024; // expect
    {LOAD_TILE} [base], [map, {{0, 0}}], [bar]; // load
    {wait("empty", "bar + 8")}
    mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;
    {LOAD_TILE} [base], [map, {{0, 8}}], [bar]; // reload
    ret;
consumer:
    {wait("full")}
    ld.shared.b32 x, [own]; // read
    fence.proxy.async;
    mbarrier.arrive.shared.b64 _, [bar + 8]; // release
    {wait("refilled", parity=1)}
""")

STORE = Kernel("""
    st.shared.v4.b32 [own], {t, t, t, t}; // write
    fence.proxy.async; // fence
    bar.sync 0;
    @first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [base]; // store
    @first cp.async.bulk.commit_group;
    @first cp.async.bulk.wait_group.read 0; // drain
    bar.sync 0;
    st.shared.b32 [own], 77; // rewrite
""")

# Unswizzled operands of 64 x 16 and 8 x 16 from the same 2048 bytes, at address 1024.
OPERANDS = """
    st.shared.v4.b32 [own], {t, t, t, t}; // write
    fence.proxy.async; // fence
    bar.sync 0;
    mov.b64 a, 0x0000401000080040;
"""
WGMMA = Kernel(
    OPERANDS
    + """
    and.b64 a, a, 0x3fffffffffff;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, a, a, 0, 1, 1, 0, 0; // mma
    wgmma.commit_group.sync.aligned;
    mov.b32 x, d0; // copy
    wgmma.wait_group.sync.aligned 0;
    st.shared.b32 [own], 777; // rewrite
    st.global.b32 [mine], x;
""",
    threads=128,
)

TENSOR_MEMORY = Kernel(
    """
    @low tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bar + 8], 32;
    @first mbarrier.init.shared.b64 [bar], 1;
"""
    + OPERANDS
    + f"""
    ld.shared.b32 x, [bar + 8];
    @first tcgen05.mma.cta_group::1.kind::f16 [x], a, a, 0x08020010, 0; // mma
    @first tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [bar];
    {wait("done")}
    mad.lo.u32 y, w, 0x200000, x;
    tcgen05.ld.sync.aligned.32x32b.x2.b32 {{d0, d1}}, [y]; // read
    tcgen05.wait::ld.sync.aligned;
    bar.sync 0;
    @low tcgen05.dealloc.cta_group::1.sync.aligned.b32 x, 32; // free
""".replace("one.b64", "one.shared::cluster.b64"),
    threads=128,
    target="sm_100a",
)

CLUSTER = Kernel(
    """
    barrier.cluster.arrive; barrier.cluster.wait;
    mov.u32 rank, %cluster_ctarank; xor.b32 rank, rank, 1;
    mapa.shared::cluster.u32 y, own, rank; // map
    st.shared::cluster.b32 [y], t; // write
    barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; // meet
    ld.shared.b32 x, [own]; // read
""",
    blocks=2,
    cluster=2,
)

ROLES = Kernel(
    """
    setp.lt.u32 p, w, 4;
    @p setmaxnreg.dec.sync.aligned.u32 40;
    @!p setmaxnreg.inc.sync.aligned.u32 216; // grow
""",
    threads=256,
)

OWN_MAP = Kernel(
    f"""
    mad.wide.u32 a, t, 4, map; ld.b32 x, [a];
    mad.lo.u32 y, t, 4, base; st.shared.b32 [y + 2048], x;
    bar.warp.sync -1;
    @first tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [base + 2048], 1, 4;
    add.u64 b, global, 3968;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned \
        [b], [base + 2048], 128; // publish
    fence.proxy.tensormap::generic.acquire.gpu [b], 128;
    @first mbarrier.init.shared.b64 [bar], 1;
    bar.warp.sync -1;
    @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;
    @first {LOAD_TILE} [base], [b, {{0, 0}}], [bar]; // load
    {wait("full")}
""",
    threads=32,
)

GLOBAL = Kernel(
    """
    mov.u32 rank, %ctaid.x; mad.wide.u32 a, rank, 1024, mine;
    st.global.u8 [a + 1], 7; // write
    bar.sync 0;
    xor.b64 b, a, 16; ld.global.b32 x, [b]; // read
""",
    blocks=2,
)

SPIN = Kernel("""
    @low bra spin;
    st.volatile.global.b32 [global], -5; ret;
spin:
    ld.volatile.global.b32 x, [global];
    setp.ne.s32 p, x, -5; @p bra spin; // poll
""")

RACE = "race on shared memory"
REUSED = "buffer reused while an asynchronous reader is in flight"
UNFENCED = "missing proxy fence"

# The kernel, the text to replace, its replacement, a pattern for the report, and the lines in it.
FAULTS = {
    "global overrun": (EXCHANGE, "[mine], x", "[mine + 3088], x",
        "out of bounds: 4 bytes at offset 4096 .* 4096", "store"),
    "global underrun": (EXCHANGE, "[mine];", "[mine + -16];", "out of bounds: .* offset -16",
        "load"),
    "wild pointer": (EXCHANGE, "[mine], x", "[64], x", "out of bounds: .* no allocation", "store"),
    "shared overrun": (EXCHANGE, "[own], d0", "[own + 7248], d0",
        "out of bounds: .* byte 8256 of the 8256", "write"),
    "misaligned vector": (EXCHANGE, "[mine];", "[mine + 8];", "misaligned: .* multiple of 16",
        "load"),
    "misaligned shared": (EXCHANGE, "[own], d0", "[own + 2], d0", "misaligned", "write"),
    "read before write": (EXCHANGE, "bar.sync 0;", "", RACE + ".*warp.*warp", "write read"),
    "write before read": (EXCHANGE, "bar.sync 1, 64;", "", RACE, "read rewrite"),
    "two writers": (EXCHANGE, "st.shared.b32 [own], d0", "st.shared.b32 [base], d0", RACE, "write"),
    "race within a warp": (EXCHANGE, "bar.warp.sync -1;", "", RACE + ".*lane 0 .* lane 1 ",
        "rewrite neighbour"),
    "barrier too large": (EXCHANGE, "1, 64", "1, 96", "deadlock.*barrier 1, which 2 of 3 warps",
        "recycle"),
    "barrier skipped": (EXCHANGE, "bar.sync 1", "@low bar.sync 2, 64; @!low bar.sync 1",
        "deadlock.*barrier 2.*barrier 1", "recycle"),
    "divergent barrier": (EXCHANGE, "bar.sync 0", "setp.ne.u32 p, t, 7; @p bar.sync 0",
        "misuse: its guard is false", "publish"),
    "trap": (EXCHANGE, "bar.sync 0", "trap", "trap", "publish"),
    "copy not awaited": (COPIES, "wait_group 1", "wait_group 2",
        RACE + ".*does not wait for.*cp.async", "older read"),
    "another's copy": (COPIES, "bar.sync 0;", "", RACE, "older read"),
    "mbarrier not yet made": (RING, "bar.sync 0;", "", RACE + "|no initialized mbarrier", ""),
    "tile not awaited": (RING, wait("full"), "", RACE, "load read"),
    "slot not awaited": (RING, wait("empty", "bar + 8"), wait("empty"), RACE + "|deadlock", ""),
    "early release": (RING, "[bar + 8]; // release", "[bar + 8];\nld.shared.b32 x, [own]; // late",
        RACE, "late reload"),
    "no release": (RING, "mbarrier.arrive.shared.b64 _, [bar + 8];", "",
        "deadlock.*warp 0 .*byte 8200.* lacks 32 of 32 arrivals.*warp 1 .*phase 1",
        "empty refilled"),
    "read not fenced": (RING, "fence.proxy.async;", "", UNFENCED, "read reload"),
    "too many bytes": (RING, "1024; // expect", "1040;",
        "deadlock.*lacks 0 of 1 arrivals and 16 bytes", "full"),
    "wrong parity": (RING, wait("full"), wait("full", parity=1), RACE + "|deadlock", ""),
    "too many arrivals": (RING, "[bar + 8]; // release", "[bar + 8], 33; // release",
        "misuse: 33 arrivals", "release"),
    "mbarrier overwritten": (RING, "bar.sync 0;", "@first st.shared.b32 [bar], 0; bar.sync 0;",
        "overwritten", ""),
    "exit before a load": (RING, wait("refilled", parity=1), "", "early exit: .* a copy", ""),
    "misaligned tile": (RING, "[base], [map, {0, 0}]", "[base + 64], [map, {0, 0}]",
        "misaligned: .* 128", "load"),
    "misaligned box": (RING, "{0, 8}", "{1, 8}", "misaligned: a box starts 4 bytes", "reload"),
    "tile too large": (RING, "[base], [map, {0, 0}]", "[base + 7296], [map, {0, 0}]",
        "out of bounds", "load"),
    "store not fenced": (STORE, "fence.proxy.async;", "", UNFENCED, "write store"),
    "fence in the wrong warp": (STORE, "fence.proxy.async;", "@low fence.proxy.async;",
        UNFENCED + ".*warp 1", "write store"),
    "store not awaited": (STORE, "read 0", "read 1", REUSED + ".*a bulk copy", "store rewrite"),
    "negative store": (STORE, "{0, 0}", "{0, -1}", "misuse: a store starts at", "store"),
    "operand not fenced": (WGMMA, "fence.proxy.async;", "", UNFENCED + ".*wgmma", "write mma"),
    "operand reused": (WGMMA, "aligned 0", "aligned 1", REUSED + ".*wgmma", "mma rewrite"),
    "sums used early": (WGMMA, "mov.b32 x, d0", "add.f32 x, d0, d1", "race on registers",
        "mma copy"),
    "no wgmma.fence": (WGMMA, "wgmma.fence.sync.aligned;", "", "misuse: a wgmma.fence", "mma"),
    "wild descriptor": (WGMMA, "0x0000401000080040", "0x0000410000080040", "out of bounds", "mma"),
    "tcgen05 operand not fenced": (TENSOR_MEMORY, "fence.proxy.async;", "", UNFENCED, "write mma"),
    "tcgen05 operand reused": (TENSOR_MEMORY, "done:",
        "bar.sync 0; st.shared.b32 [own], 777; done:", REUSED + ".*tcgen05.mma", "mma done"),
    "sums not awaited": (TENSOR_MEMORY, wait("done"), "", "race on tensor memory|" + REUSED,
        "mma read"),
    "freed while read": (TENSOR_MEMORY, "tcgen05.wait::ld.sync.aligned;", "",
        REUSED + ".*tcgen05.ld", "read free"),
    "another warp's lanes": (TENSOR_MEMORY, "w, 0x200000", "w, 0",
        "out of bounds: this warp reaches", "read"),
    "unallocated columns": (TENSOR_MEMORY, "[x], a", "[0], a", "out of bounds: column 0", "mma"),
    "tensor memory kept": (TENSOR_MEMORY, "@low tcgen05.dealloc", "//",
        "early exit: .* tensor memory", ""),
    "bad shape": (TENSOR_MEMORY, "0x08020010", "0x02020010", "misuse: .* an M that", "mma"),
    "race between blocks": (CLUSTER,
        "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", "bar.sync 0;",
        RACE + "|early exit", ""),
    "peer exits": (CLUSTER, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", "ret;",
        "early exit", "write"),
    "no such rank": (CLUSTER, "rank, rank, 1", "rank, rank, 2", "out of bounds: rank", "map"),
    "register budget": (ROLES, "216", "224", "deadlock.*96 more registers", "grow"),
    "tensor map not fenced": (OWN_MAP, "fence.proxy.tensormap::generic.acquire.gpu [b], 128;", "",
        UNFENCED, "publish load"),
    "tensor map reused": (OWN_MAP, "// load", "// load\n@first st.global.b32 [b + 8], 1;", REUSED,
        "load"),
    "global race in a block": (GLOBAL, "bar.sync 0;", "", "race on global memory", "write read"),
    "global race between blocks": (GLOBAL, "xor.b64 b, a, 16;", "mov.b64 b, mine;",
        "race on global memory: .* after the .* by block", "write read"),
    "flag never set": (SPIN, "[global], -5", "[global], -6", "deadlock.*memory to change", "poll"),
}  # fmt: skip
KERNELS = {name: one for name, one in list(globals().items()) if isinstance(one, Kernel)}


def text_of(kernel):
    return FRAME.format(target=kernel.target, body=kernel.body)


def run(library, kernel, ptx):
    with Gpu(library) as gpu:
        data = gpu.upload(np.arange(1024, dtype="i4"))
        function = gpu.load(ptx, "planted")
        tiles = gpu.tensor_map(data, 3, (32, 16), (128,), (32, 8))
        gpu.launch(function, [data, tiles], kernel.blocks, kernel.threads, 8256, kernel.cluster)
        gpu.synchronize()


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_right_without_their_faults(name, library, monkeypatch, capfd):
    for seed in range(20):
        monkeypatch.setenv("CUDA_EMULATOR_SEED", str(seed))
        run(library, KERNELS[name], text_of(KERNELS[name]))
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the PATH")
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_valid_ptx(name, tmp_path):
    (tmp_path / "kernel.ptx").write_text(text_of(KERNELS[name]))
    subprocess.run(["ptxas", "-arch", KERNELS[name].target, "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported_under_every_schedule(name, library, monkeypatch, capfd):
    kernel, old, new, pattern, marks = FAULTS[name]
    assert kernel.body.count(old) == 1
    ptx = text_of(kernel).replace(old, new)
    lines = [ptx[: ptx.index(f"// {mark}\n")].count("\n") + 1 for mark in marks.split()]
    for seed in range(8):
        monkeypatch.setenv("CUDA_EMULATOR_SEED", str(seed))
        with pytest.raises(DriverError, match="cuStreamSynchronize"):
            run(library, kernel, ptx)
        report = capfd.readouterr().err
        assert re.search(pattern, report, re.DOTALL), report
        assert re.search(r"planted.*warp \d of block \d", report, re.DOTALL), report
        for line in lines:
            assert re.search(rf"line {line}\b", report), report


def test_tile_store_writes_past_a_row_that_ends_inside_16_bytes(gpu):
    data = gpu.upload(np.full((32, 32), -1, "i4"))
    tiles = gpu.tensor_map(data, 3, (5, 2), (128,), (32, 8))
    gpu.launch(gpu.load(text_of(STORE), "planted"), [data, tiles], threads=64, shared=8256)
    assert (gpu.download(data, (32, 32), "i4") != -1).sum(1).tolist() == [8, 8] + [0] * 30


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("frobnicate.b32 x, y;", "no such opcode"),
        ("add.sideways.u32 x, y, 1;", ".sideways is not known"),
        ("add.u32 x, y;", "too few operands"),
        ("add.u64 a, y, 1;", "y has the wrong size"),
        ("mov.u32 x, %nothing;", "%nothing is not declared"),
        ("tcgen05.wait::ld.sync.aligned;", "needs sm_100a"),
        ("bra nowhere;", "nowhere is not a label"),
    ],
)
def test_unknown_instruction_is_refused_even_if_it_never_runs(instruction, reason, gpu):
    with pytest.raises(DriverError, match=f"INVALID_PTX: unknown instruction.* line 13.*{reason}"):
        gpu.load(text_of(Kernel("ret;\n" + instruction)), "planted")


def test_damaged_text_is_an_error_and_no_crash(gpu):
    ptx = text_of(TENSOR_MEMORY)
    for end in range(ptx.index(".entry") + 1, len(ptx) - 2, 7):
        with pytest.raises(DriverError, match="INVALID_PTX"):
            gpu.load(ptx[:end], "planted")
