"""Operators that cut tensors apart, join them, pad them and reorder their elements."""

from tests.differential.case import derived, generator, smallest
from tests.differential.generators.shapes import COMMON, INDICES, PLAIN
from tests.tflite_builder import options


@generator("SLICE", copies=True)
def slice_(c):
    x = c.tensor(c.shape(1, 6), c.choice(*PLAIN, "string", "complex64"))
    starts = [c.integer(0, smallest(size) - 1) for size in x.shape]
    counts = [
        c.choice(-1, c.integer(c.chance(0.95), smallest(size) - start))
        for size, start in zip(x.shape, starts, strict=True)
    ]
    dtype = c.choice(*INDICES)
    return c.op(c.name, [x, c.operand(starts, dtype), c.operand(counts, dtype)], c.like(x))


@generator("STRIDED_SLICE", copies=True, weight=2)
def strided_slice(c):
    x = c.tensor(c.shape(1, 5), c.choice(*PLAIN, "string"))
    masks = dict.fromkeys(["begin", "end", "ellipsis", "newAxis", "shrinkAxis"], 0)
    entries = []

    def add(entry, *names):
        for name in names:
            masks[name] |= 1 << len(entries)
        entries.append(entry)

    rank = len(x.shape)
    first = c.integer(0, rank - 1)
    skipped = range(first, c.integer(first + 1, rank)) if c.chance(0.25) else range(0)
    for axis, size in enumerate(map(smallest, x.shape)):
        if axis in skipped:
            if axis == first:
                add((0, 0, 1), "ellipsis")
            continue
        if c.chance(0.1):
            add((0, 0, 1), "newAxis")
        if c.chance(0.2):
            add((c.integer(-size, size - 1), 0, 1), "shrinkAxis")
            continue
        step = c.choice(1, 1, 1, 2, 3, -1, -2)
        # A backward slice needs distinct ends, or LiteRT aborts.
        low = c.integer(0, size - 1)
        begin, end = (low, c.integer(low + 1, size + 2)) if step > 0 else (size + 1, low - size - 1)
        if step > 0 and c.chance(0.3):
            begin, end = c.choice((begin - size, end), (begin, -1), (-size - 3, 2**31 - 1))
        add((begin, end, step), *(name for name in ("begin", "end") if c.chance(0.25)))
        if not skipped and c.chance(0.1):
            break
    constant = c.choice(1, 0.5)
    operands = [c.operand(column, constant=constant) for column in zip(*entries, strict=True)]
    fields = {f"{name}Mask": mask for name, mask in masks.items()}
    return c.op(c.name, [x, *operands], c.like(x), options("StridedSlice", **fields))


@generator("STRIDED_SLICE/offset", copies=True)
def strided_slice_by_length(c):
    x = c.tensor(c.shape(1, 4), c.choice(*COMMON))
    begins = [c.integer(0, smallest(size) - 1) for size in x.shape]
    lengths = [c.integer(1, smallest(n) - begin) for n, begin in zip(x.shape, begins, strict=True)]
    steps = [c.choice(1, 1, 2) for _ in begins]
    operands = [c.operand(begins), c.operand(lengths, constant=1), c.operand(steps, constant=1)]
    return c.op(c.name, [x, *operands], c.like(x), options("StridedSlice", offset=True))


@generator("SPLIT", copies=True)
def split(c):
    shape, count = c.shape(1, 4), c.integer(1, 4)
    axis = c.axis(len(shape))
    shape[axis] = derived(lambda size: size * count, shape[axis])
    x = c.tensor(shape, c.choice(*COMMON))
    parts = [c.like(x) for _ in range(count)]
    return c.op(c.name, [c.operand(axis), x], parts, options("Split", numSplits=count))


@generator("SPLIT_V", copies=True)
def split_v(c):
    shape, sizes = c.shape(1, 4), [c.integer(0, 9) for _ in range(c.integer(0, 3))]
    axis = c.axis(len(shape))
    fixed, rest = sum(sizes), shape[axis]
    shape[axis] = derived(lambda size: size + fixed, rest)
    sizes.insert(c.integer(0, len(sizes)), c.choice(-1, rest))
    x = c.tensor(shape, c.choice(*COMMON))
    operands = [x, c.operand(sizes, c.choice(*INDICES)), c.operand(axis, constant=0.8)]
    parts = [c.like(x) for _ in sizes]
    return c.op(c.name, operands, parts, options("SplitV", numSplits=len(sizes)))


@generator("UNPACK", copies=True)
def unpack(c):
    shape, count = c.shape(1, 4), c.integer(1, 4)
    axis = c.axis(len(shape))
    shape[axis] = count
    x = c.tensor(shape, c.choice("float32", "int8", "uint8", "int16", "int32", "bool", "float16"))
    parts = [c.like(x) for _ in range(count)]
    return c.op(c.name, [x], parts, options("Unpack", num=count, axis=axis))


@generator("PACK", copies=True)
def pack(c):
    x = c.tensor(c.shape(empty=True), c.choice(*COMMON, "uint32"))
    parts = [x] + [c.tensor(x.shape, x.dtype, x.quantization) for _ in range(c.integer(0, 3))]
    fields = options("Pack", valuesCount=len(parts), axis=c.axis(len(x.shape) + 1))
    return c.op(c.name, parts, c.like(x), fields)


@generator("CONCATENATION", copies=True)
def concatenation(c):
    x = c.tensor(c.shape(1, 5, empty=True), c.choice(*PLAIN, "uint8"))
    axis, parts = c.axis(len(x.shape)), [x]
    rescaled = x.dtype == "uint8" and c.chance(0.7)
    for _ in range(c.integer(0, 3)):
        shape = list(x.shape)
        shape[axis] = c.dim(0, c.choice(3, 20))
        parts.append(c.tensor(shape, x.dtype, ... if rescaled else x.quantization))
    c.steps_off = rescaled and not c.exact
    return c.op(c.name, c.shuffled(parts), c.like(x), options("Concatenation", axis=axis))


@generator("REVERSE_V2", copies=True)
def reverse(c):
    x = c.tensor(c.shape(1, 5), c.choice(*COMMON, "bool", "float16"))
    rank = len(x.shape)
    first = c.integer(0, rank - 1)
    axes = [axis - c.choice(0, rank) for axis in range(first, c.integer(first + 1, rank))]
    return c.op(c.name, [x, c.operand(c.shuffled(axes))], c.like(x))


@generator("REVERSE_SEQUENCE", copies=True)
def reverse_sequence(c):
    x = c.tensor(c.shape(2, 4), c.choice("float32", "uint8", "int16", *INDICES))
    axis, batch, *_ = c.shuffled(range(len(x.shape)))
    lengths = c.tensor([x.shape[batch]], c.choice(*INDICES), low=0, high=smallest(x.shape[axis]))
    fields = options("ReverseSequence", seqDim=axis, batchDim=batch)
    return c.op(c.name, [x, lengths], c.like(x), fields)


@generator("PAD", "PADV2", copies=True)
def pad(c):
    x = c.tensor(c.shape(1, 5, empty=True), c.choice(*COMMON, "bool", "float16", "bfloat16"))
    margins = [[c.choice(0, c.integer(0, 3)) for _ in range(2)] for _ in x.shape]
    operands = [x, c.operand(margins, c.choice(*INDICES, "int32", "int8", "int16"), constant=0.75)]
    if c.name == "PADV2":
        operands.append(c.operand(c.values(c.choice([], [1]), x.dtype), x.dtype, x.quantization))
    return c.op(c.name, operands, c.like(x))


@generator("MIRROR_PAD", copies=True)
def mirror_pad(c):
    x, symmetric = c.tensor(c.shape(1, 4), c.choice(*COMMON)), c.chance()
    margins = [[c.integer(0, smallest(size) - 1 + symmetric) for _ in range(2)] for size in x.shape]
    operands = [x, c.operand(margins, c.choice(*INDICES), constant=0.75)]
    return c.op(c.name, operands, c.like(x), options("MirrorPad", mode=int(symmetric)))


@generator("DILATE", copies=True)
def dilate(c):
    x = c.tensor(c.shape(1, 4), c.choice(*PLAIN), None)
    factors = c.operand([c.integer(1, 3) for _ in x.shape], constant=0.75)
    return c.op(c.name, [x, factors, c.operand(c.values([], x.dtype), x.dtype)], c.like(x))


@generator("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", copies=True)
def space_and_depth(c):
    block = c.integer(1, 3)
    table = "SpaceToDepth" if c.name == "SPACE_TO_DEPTH" else "DepthToSpace"
    factors = [1, block, block, 1] if c.name == "SPACE_TO_DEPTH" else [1, 1, 1, block * block]
    shape = [derived(int.__mul__, *pair) for pair in zip(c.shape(4, 4), factors, strict=True)]
    x = c.tensor(shape, c.choice("float32", "int8", "uint8", *INDICES))
    return c.op(c.name, [x], c.like(x), options(table, blockSize=block))


@generator("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", copies=True)
def space_and_batch(c):
    shape = c.shape(3, 4)
    blocks = [c.integer(1, 3) for _ in shape[2:]]
    margins = [[c.integer(0, block - 1), 0] for block in blocks]
    for axis, (block, margin) in enumerate(zip(blocks, margins, strict=True), 1):
        margin[1] = c.integer(0, block - 1 - margin[0])
        if c.name == "BATCH_TO_SPACE_ND":
            shape[0] = derived(int.__mul__, shape[0], block)
        else:
            shape[axis] = derived(lambda n, k, cut: n * k - cut, shape[axis], block, sum(margin))
    x = c.tensor(shape, c.choice(*COMMON))
    operands = [c.operand(values, constant=0.8) for values in (blocks, margins)]
    return c.op(c.name, [x, *operands], c.like(x))


@generator("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", weight=2)
def resize(c):
    shape = [c.dim(1, 2), c.dim(1, 9), c.dim(1, 9), c.dim(1, c.choice(3, 20))]
    x = c.tensor(shape, c.choice("float32", "float32", "int8", "uint8", "int16"))
    size = [c.choice(n * c.integer(1, 4), c.integer(1, 20)) for n in shape[1:3]]
    align, half = c.choice((False, False), (True, False), (False, True))
    table = "ResizeBilinear" if c.name == "RESIZE_BILINEAR" else "ResizeNearestNeighbor"
    if c.name == "RESIZE_NEAREST_NEIGHBOR":
        c.tolerance = c.steps_off = 0
        half |= c.chance(0.2)
    fields = options(table, alignCorners=align, halfPixelCenters=half)
    return c.op(c.name, [x, c.operand(size, constant=0.8)], c.like(x), fields)
