"""The driver's rules, the emulator's own arithmetic choices, and the stand-in for NCCL."""

import ctypes
from contextlib import nullcontext
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest

from tests.emulator.driver import DriverError, Gpu


def kernel(body, target="sm_80", directives=""):
    return f"""
        .version 8.7
        .target {target}
        .address_size 64
        .extern .shared .align 16 .b8 smem[];
        .visible .entry test(.param .u64 data) {directives} {{
        .reg .pred p; .reg .b32 t, x, y, r<4>; .reg .b64 all, mine;
        mov.u32 t, %tid.x; ld.param.u64 all, [data]; mad.wide.u32 mine, t, 4, all;
        {body}
        }}"""


INCREMENT = kernel("red.global.add.u32 [mine], 1;")


def words_from(gpu, body, dtype="u4", target="sm_80", **launch):
    """What each lane leaves in x."""
    data = gpu.allocate(128)
    ptx = kernel(body + "st.global.b32 [mine], x;", target)
    gpu.launch(gpu.load(ptx, "test"), [data], **launch)
    return gpu.download(data, 32, dtype)


def pinned(gpu, values):
    pointer = gpu.create("cuMemHostAlloc", "cuMemFreeHost", c_size_t(4 * len(values)), 0)
    array = np.ctypeslib.as_array((ctypes.c_uint32 * len(values)).from_address(pointer.value))
    array[:] = values
    return pointer, array


def test_uninitialized_memory_is_nan_in_every_float_type(gpu):
    for dtype in ("f2", "f4", "f8"):
        assert np.isnan(gpu.download(gpu.allocate(64), 8, dtype)).all()
    assert np.isnan(words_from(gpu, "ld.shared.b32 x, [smem + 8];", "f4", shared=16)).all()
    assert np.isnan(words_from(gpu, "", "f4")).all()


def test_work_runs_only_when_something_waits_for_it(gpu):
    host, values = pinned(gpu, [1, 2])
    data = gpu.allocate(8)
    gpu.copy(data, host, 8)
    values[0] = 9
    assert gpu.download(data, 2, "u4").tolist() == [9, 2]


@pytest.mark.parametrize("waits", [False, True])
def test_only_an_event_orders_two_streams(gpu, waits):
    data, (host, values) = gpu.upload(np.zeros(32, "u4")), pinned(gpu, [7])
    other, event = gpu.new_stream(), gpu.create("cuEventCreate", "cuEventDestroy_v2", 0)
    gpu.launch(gpu.load(INCREMENT, "test"), [data])
    gpu.call("cuEventRecord", event, gpu.stream)
    if waits:
        gpu.call("cuStreamWaitEvent", other, event, 0)
    gpu.copy(host, data, 4, other)
    gpu.synchronize(other)
    assert values[0] == waits


def test_graph_runs_at_each_launch_and_not_when_captured(gpu):
    data, function = gpu.upload(np.zeros(32, "u4")), gpu.load(INCREMENT, "test")
    graph = c_void_p()
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 1)
    gpu.launch(function, [data])
    gpu.call("cuStreamEndCapture", gpu.stream, byref(graph))
    executable = gpu.create("cuGraphInstantiateWithFlags", "cuGraphExecDestroy", graph, c_size_t())
    gpu.call("cuGraphDestroy", graph)
    for _ in range(3):
        gpu.call("cuGraphLaunch", executable, gpu.stream)
    assert (gpu.download(data, 32, "u4") == 3).all()


@pytest.mark.parametrize("spoil", [Gpu.synchronize, lambda gpu: gpu.allocate(4)])
def test_capture_is_spoiled_by_what_a_graph_cannot_hold(gpu, spoil):
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 1)
    with pytest.raises(DriverError, match="CAPTURE_UNSUPPORTED"):
        spoil(gpu)
    with pytest.raises(DriverError, match="CAPTURE_INVALIDATED"):
        gpu.call("cuStreamEndCapture", gpu.stream, byref(c_void_p()))


def test_fault_stays_until_the_context_is_released(library, capfd):
    with Gpu(library) as gpu:
        stale = gpu.create("cuMemAlloc_v2", None, c_size_t(128))
        gpu.call("cuMemFree_v2", stale)
        gpu.launch(gpu.load(INCREMENT, "test"), [stale])
        for use in (gpu.synchronize, lambda: gpu.allocate(4)):
            with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
                use()
    assert "allocation that was freed" in capfd.readouterr().err
    with Gpu(library) as gpu:
        assert (words_from(gpu, "mov.b32 x, 5;") == 5).all()


def test_kernel_cannot_reach_another_device(library, capfd):
    with Gpu(library, 0) as first:
        data = first.allocate(128)
        with Gpu(library, 1) as second, pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
            second.launch(second.load(INCREMENT, "test"), [data])
            second.synchronize()
    assert "device 1 has no access to memory of device 0" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("directives", "launch", "reason"),
    [
        ("", {"threads": 1056}, "block is too large"),
        ("", {"grid": (1, 65536)}, "grid is too large"),
        ("", {"grid": 0}, "dimension is zero"),
        ("", {"shared": 164 * 1024}, "a block may have 166912"),
        ("", {"grid": 3, "cluster": 2}, "whole clusters"),
        (".reqntid 64", {"threads": 32}, ".reqntid"),
        (".maxntid 64", {"threads": 96}, ".maxntid"),
        (".maxnreg 232", {"threads": 384}, "registers do not fit"),
    ],
)
def test_impossible_launch_is_refused(gpu, capfd, directives, launch, reason):
    with pytest.raises(DriverError):
        gpu.launch(gpu.load(kernel("", directives=directives), "test"), [c_void_p()], **launch)
    assert reason in capfd.readouterr().err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"offset": 8}, "address is a multiple of 16"),
        ({"sizes": (64, 0)}, "size is from 1"),
        ({"strides": (136,)}, "stride is a multiple of 16"),
        ({"box": (8, 257)}, "from 1 to 256"),
        ({"box": (4, 8)}, "box are a multiple of 16"),
        ({"box": (64, 8), "swizzle": 2}, "fit the swizzle"),
    ],
)
def test_invalid_tensor_map_is_refused(gpu, capfd, change, reason):
    fields = {"offset": 0, "sizes": (64, 8), "strides": (128,), "box": (8, 8)} | change
    pointer = c_void_p(gpu.allocate(1024).value + fields.pop("offset"))
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.tensor_map(pointer, 6, **fields)
    assert reason in capfd.readouterr().err


def test_architecture_follows_the_ptx_unless_it_is_named(gpu, monkeypatch):
    for target, capability in (("sm_100a", 100), ("sm_90a", 90), ("sm_80", 90)):
        gpu.load(kernel("", target), "test")
        assert gpu.capability == capability
    monkeypatch.setenv("HEDDLE_TARGET", "sm_80")
    assert gpu.capability == 80
    with pytest.raises(DriverError, match="NO_BINARY_FOR_GPU"):
        gpu.load(kernel("", "sm_90a"), "test")


@pytest.mark.parametrize("waits", [False, True])
def test_an_overlapping_kernel_waits_before_it_touches_memory(gpu, capfd, waits):
    ptx = kernel("griddepcontrol.wait;" * waits + "st.global.b32 [mine], t;", "sm_90a")
    gpu.launch(gpu.load(ptx, "test"), [gpu.allocate(128)], overlaps=True)
    with nullcontext() if waits else pytest.raises(DriverError):
        gpu.synchronize()
    assert waits or "no griddepcontrol.wait" in capfd.readouterr().err


def test_seed_sets_the_schedule(gpu, monkeypatch):
    take_ticket = "atom.global.add.u32 x, [all], 1; st.global.b32 [mine + 4], x;"
    function = gpu.load(kernel(take_ticket), "test")

    def tickets(seed):
        monkeypatch.setenv("CUDA_EMULATOR_SEED", str(seed))
        data = gpu.upload(np.zeros(257, "u4"))
        gpu.launch(function, [data], threads=256)
        return tuple(gpu.download(data, 257, "u4"))

    assert tickets(1) == tickets(1)
    assert len({tickets(seed) for seed in range(4)}) == 4


def test_lanes_branch_through_a_table(gpu):
    body = """rem.u32 y, t, 3;
        table: .branchtargets zero, one, two;
        brx.idx y, table;
        two: mov.b32 x, 30; bra end; one: mov.b32 x, 20; bra end; zero: mov.b32 x, 10; end:"""
    assert (words_from(gpu, body) == 10 + np.arange(32) % 3 * 10).all()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("prmt.b32 x, 0x83020100, 0x07060504, 0xb740;", 0xFF070400),
        ("prmt.b32.f4e x, 0x03020100, 0x07060504, 3;", 0x06050403),
        ("prmt.b32.b4e x, 0x03020100, 0x07060504, 1;", 0x06070001),
        ("prmt.b32.ecl x, 0x03020100, 0x07060504, 2;", 0x03020202),
        ("lop3.b32 x, 0xf0f0, 0xcccc, 0xaa00, 0xe2;", 0xE2C0),
        ("bmsk.clamp.b32 x, 28, 40;", 0xF0000000),
        ("bmsk.wrap.b32 x, 33, 2;", 6),
        ("szext.wrap.s32 x, 0x1f8, 4;", 0xFFFFFFF8),
        ("bfe.s32 x, 0x80000000, 40, 4;", 0xFFFFFFFF),
        ("bfe.u32 x, 0xabcd0000, 28, 8;", 0xA),
        ("bfi.b32 x, 0xff, 0, 30, 8;", 0xC0000000),
        ("bfind.s32 x, -6;", 2),
        ("shr.s32 x, -8, 70;", 0xFFFFFFFF),
        ("shl.b32 x, 1, 32;", 0),
        ("add.sat.s32 x, 0x7ffffff0, 99;", 0x7FFFFFFF),
        ("cvt.sat.u8.s32 x, 300;", 255),
        ("cvt.pack.sat.s8.s32.b32 x, -300, 5, 0xabcd;", 0xABCD8005),
        ("cvt.rzi.s8.f32 x, -1000.0;", 0xFFFFFF80),
        ("cvt.rna.tf32.f32 x, 0f3f801000;", 0x3F802000),
        ("cvt.rn.tf32.f32 x, 0f3f801000;", 0x3F800000),
        ("cvt.rn.relu.satfinite.f16x2.f32 x, 100000.0, -2.0;", 0x7BFF0000),
        ("mul.ftz.f32 x, 0f80800000, 0.5;", 0x80000000),
        ("div.approx.f32 x, 0f7f000000, 0f7f000000;", 0),
        ("max.NaN.f32 y, 1.0, 0f7fc00000; testp.notanumber.f32 p, y; selp.b32 x, 1, 0, p;", 1),
        ("set.lt.f16x2.f16x2 x, 0x3c004000, 0x40004000;", 0x3C000000),
        ("mov.b64 all, {1, 0f40400000}; mul.f32x2 all, all, all; mov.b64 {y, x}, all;", 0x41100000),
    ],
)
def test_instruction_that_no_calibration_reaches(gpu, text, wanted):
    assert (words_from(gpu, text, target="sm_100a") == wanted).all()


def test_mixed_precision_widens_all_operands_but_the_last(gpu):
    body = """.reg .b16 h, b; mov.b16 h, 0x4200; mov.b16 b, 0x40a0; mov.f32 y, 0.5;
        fma.rn.f32.f16 y, h, h, y; sub.f32.bf16 x, b, y;"""
    assert (words_from(gpu, body, "f4", "sm_100a") == 5 - (3 * 3 + 0.5)).all()


def test_tensor_cores_truncate_their_inputs_and_their_sums(gpu):
    # Eight products of 1 and 3 * 2^-27 are three quarters of the last place of 1.
    body = """mov.b32 r0, {a:#x}; mov.b32 r1, {b:#x}; mov.b32 r2, {c:#x};
        mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
            {{x, y, r3, t}}, {{r0, r0, r0, r0}}, {{r1, r1}}, {{r2, r2, r2, r2}};"""

    def product(*values):
        bits = np.array(values, "f4").view("u4").tolist()
        return words_from(gpu, body.format(**dict(zip("abc", bits, strict=True))), "f4")[0]

    assert product(1 + 2**-10 - 2**-23, 1, 0) == 8
    assert product(1, 3 * 2**-28, 1) == 1
    assert product(1, 5 * 2**-28, 1) == np.float32(1 + 2**-23)


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


@pytest.fixture
def pair(library):
    """Two devices, and a function that makes NCCL calls for both in one group."""
    nccl = ctypes.CDLL(str(library.with_name("libnccl.so.2")))
    with Gpu(library, 0) as first, Gpu(library, 1) as second:
        gpus, comms, name = (first, second), (c_void_p(), c_void_p()), UniqueId()

        def together(work):
            assert nccl.ncclGroupStart() == 0
            for rank, gpu in enumerate(gpus):
                gpu.call("cuCtxPushCurrent_v2", gpu.context)
                work(nccl, rank, gpu, comms[rank])
                gpu.call("cuCtxPopCurrent_v2", None)
            assert nccl.ncclGroupEnd() == 0

        assert nccl.ncclGetUniqueId(byref(name)) == 0
        together(lambda _, rank, gpu, comm: nccl.ncclCommInitRank(byref(comm), 2, name, rank))
        yield gpus, together
        for comm in comms:
            nccl.ncclCommDestroy(comm)


def test_nccl_reduces_and_exchanges_in_stream_order(pair):
    gpus, together = pair
    values, data = np.array([[1, 2, 3, 4], [10, -20, 30, -40]], "f4"), {}
    together(lambda _, rank, gpu, comm: data.update({rank: gpu.upload(np.resize(values[rank], 8))}))

    def at(rank, index):
        return c_void_p(data[rank].value + 4 * index)

    def reduce(nccl, rank, gpu, comm):
        nccl.ncclReduceScatter(
            at(rank, 4), at(rank, 4 + 2 * rank), c_size_t(2), 7, 2, comm, gpu.stream
        )
        nccl.ncclAllReduce(data[rank], data[rank], c_size_t(4), 7, 0, comm, gpu.stream)

    def swap(nccl, rank, gpu, comm):
        nccl.ncclRecv(at(rank, 6 - 2 * rank), c_size_t(2), 7, 1 - rank, comm, gpu.stream)
        nccl.ncclSend(at(rank, 4 + 2 * rank), c_size_t(2), 7, 1 - rank, comm, gpu.stream)

    together(reduce)
    together(swap)
    for rank, gpu in enumerate(gpus):
        assert gpu.download(data[rank], 8, "f4").tolist() == [*values.sum(0), *values.max(0)]


@pytest.mark.parametrize(
    ("counts", "report"), [((2, 3), "differ in their next collective"), ((2, None), "deadlock")]
)
def test_nccl_reports_ranks_that_disagree(pair, capfd, monkeypatch, counts, report):
    monkeypatch.setenv("CUDA_EMULATOR_PATIENCE", "0")
    gpus, together = pair

    def reduce(nccl, rank, gpu, comm):
        data = gpu.allocate(16)
        if counts[rank]:
            nccl.ncclAllReduce(data, data, c_size_t(counts[rank]), 7, 0, comm, gpu.stream)

    together(reduce)
    with pytest.raises(DriverError):
        for gpu in gpus:
            gpu.synchronize()
    assert report in capfd.readouterr().err
