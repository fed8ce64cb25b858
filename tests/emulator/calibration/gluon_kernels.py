"""Kernels in Gluon, Triton's lower level, for the layouts that Triton would not pick itself."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper


@gluon.jit
def offsets(HEIGHT: gl.constexpr, WIDTH: gl.constexpr, LAYOUT: gl.constexpr):
    rows = gl.arange(0, HEIGHT, gl.SliceLayout(1, LAYOUT))
    return rows[:, None] * WIDTH + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.constexpr_function
def in_small_tiles(height, width, transposed):
    """Tiles of 8 x 8 elements, one after another. Each entry is what one bit of the offset adds."""
    down = [[1 << bit, 0] for bit in range(height.bit_length() - 1)]
    across = [[0, 1 << bit] for bit in range(width.bit_length() - 1)]
    inner, outer = (down, across) if transposed else (across, down)
    return gl.SharedLinearLayout(inner[:3] + outer + inner[3:])


@gluon.jit
def stage(base, HEIGHT: gl.constexpr, WIDTH: gl.constexpr, TRANSPOSED: gl.constexpr):
    """A matrix, in shared memory with no swizzle."""
    values = gl.load(
        base + offsets(HEIGHT, WIDTH, gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0]))
    )
    layout: gl.constexpr = in_small_tiles(HEIGHT, WIDTH, TRANSPOSED)
    return gl.allocate_shared_memory(values.dtype, [HEIGHT, WIDTH], layout, values)


@gluon.jit
def unswizzled_wgmma(
    a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, TA: gl.constexpr, TB: gl.constexpr
):
    left, right = stage(a, M, K, TA), stage(b, K, N, TB)
    hopper.fence_async_shared()
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, N, 16])
    sums = hopper.warpgroup_mma(left, right, gl.zeros([M, N], gl.float32, layout))
    gl.store(c + offsets(M, N, layout), sums)


@gluon.jit
def unswizzled_tcgen05(
    a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, TA: gl.constexpr, TB: gl.constexpr,
    SHAPE: gl.constexpr,
):  # fmt: skip
    left, right = stage(a, M, K, TA), stage(b, K, N, TB)
    hopper.fence_async_shared()
    sums = blackwell.allocate_tensor_memory(
        gl.float32, [M, N], blackwell.TensorMemoryLayout((M, N), 1)
    )
    layout: gl.constexpr = sums.get_reg_layout(instr_variant=SHAPE)
    sums.store(offsets(M, N, layout).to(gl.float32))
    done = gl.allocate_shared_memory(gl.int64, [1], hopper.mbarrier.MBarrierLayout())
    hopper.mbarrier.init(done, 1)
    blackwell.tcgen05_mma(left, right, sums, mbarriers=[done])
    hopper.mbarrier.wait(done, 0)
    hopper.mbarrier.invalidate(done)
    gl.store(c + offsets(M, N, layout), sums.load(layout))


@gluon.jit
def stage_swizzled(base, HEIGHT: gl.constexpr, WIDTH: gl.constexpr):
    values = gl.load(
        base + offsets(HEIGHT, WIDTH, gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0]))
    )
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([HEIGHT, WIDTH], values.dtype)
    return gl.allocate_shared_memory(values.dtype, [HEIGHT, WIDTH], layout, values)


@gluon.jit
def copied_left(a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr):
    """A goes from swizzled shared memory to tensor memory."""
    staged, right = stage_swizzled(a, M, K), stage_swizzled(b, N, K).permute((1, 0))
    hopper.fence_async_shared()
    left = blackwell.allocate_tensor_memory(
        gl.float32, [M, K], blackwell.TensorMemoryLayout((M, K), 1)
    )
    sums = blackwell.allocate_tensor_memory(
        gl.float32, [M, N], blackwell.TensorMemoryLayout((M, N), 1)
    )
    done = gl.allocate_shared_memory(gl.int64, [1], hopper.mbarrier.MBarrierLayout())
    hopper.mbarrier.init(done, 1)
    blackwell.tcgen05_copy(staged, left)
    blackwell.tcgen05_mma(left, right, sums, use_acc=False, mbarriers=[done])
    hopper.mbarrier.wait(done, 0, deps=[staged])
    hopper.mbarrier.invalidate(done)
    layout: gl.constexpr = sums.get_reg_layout()
    gl.store(c + offsets(M, N, layout), sums.load(layout))
