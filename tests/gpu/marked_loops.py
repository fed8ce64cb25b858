"""Kernels with marked loops, and NumPy's answers for them.

A case fills a `Kernel`, and returns its runs: pairs of inputs and wanted outputs. Inputs are small
integers, so that products are exact in every type and order, and only attention needs a tolerance.
"""

import functools
import itertools

import numpy as np
from harness import bf16_bits
from narrow_floats import codes_of, in_blocks, packing, rows_of_codes

ROWS, COLUMNS, DEPTH = 128, 32, 32
CASES = {}


def case(function=None, /, **variants):
    """Registers a case, or one for each named set of arguments."""
    if function is None:
        return functools.partial(case, **variants)
    for name, arguments in (variants or {"": {}}).items():
        CASES[f"{function.__name__}_{name}".strip("_")] = functools.partial(function, **arguments)
    return function


def encode(values, element):
    if element == "bf16":
        return bf16_bits(values)
    return np.asarray(values).astype({"f16": "f2", "f32": "f4", "i8": "i1", "i32": "i4"}[element])


def draw(random, *arrays):
    """Values for the arrays, and their bytes."""
    values = [random.integers(-3, 4, array.shape).astype(np.float64) for array in arrays]
    return values, [encode(v, array.element) for v, array in zip(values, arrays, strict=True)]


def window(matrix, row, column, rows, columns):
    """With zeros beyond the edges."""
    padded = np.pad(matrix, ((0, row + rows), (0, column + columns)))
    return padded[row : row + rows, column : column + columns]


def depth_loop(k, bounds, left, right, sums, marks=()):
    """The usual loop, for functions from its counter to the operands."""

    def step(i, sums):
        return [k.dot(left(i), right(i), sums)]

    return k.marked_loop(bounds, step, sums, marks=marks)[0]


def tile_product(k, a, b, row, column, bounds, sums=None, depth=DEPTH, columns=COLUMNS):
    """For descriptors of A and of a row-major B."""
    sums = sums or k.zeros(ROWS, columns)
    return depth_loop(
        k, bounds, lambda i: a.load(row, i * depth), lambda i: b.load(i * depth, column), sums
    )


@case
def trips(k, random):
    """None, one, fewer than the stages and more, from any start and by any step."""
    bounds = k.input("i32", 3)
    a, b = k.input("f16", ROWS, 12 * DEPTH), k.input("f16", 12 * DEPTH, COLUMNS)
    c = k.output("f32", ROWS, COLUMNS)
    left, right = a.boxes(ROWS, DEPTH), b.boxes(DEPTH, COLUMNS)
    c.store(tile_product(k, left, right, 0, 0, [bounds[i] for i in range(3)]), 0, 0)
    (x, y), inputs = draw(random, a, b)
    runs = []
    for given in [(0, 0, 1), (5, 2, 1), (0, 1, 1), (0, 2, 1), (0, 12, 1), (3, 11, 3)]:
        taken = np.isin(np.arange(12 * DEPTH) // DEPTH, range(*given))
        runs.append(([encode(given, "i32"), *inputs], [x[:, taken] @ y[taken]]))
    return runs


@case(
    f16={},
    bf16={"element": "bf16", "by_columns": True, "warps": 8},
    tf32={"element": "f32", "by_columns": True},
    int8={"element": "i8", "by_columns": True, "depth": 64},
    tf32_by_rows={"element": "f32"},
    under_one_tile={"size": (100, 24, 8)},
    two_slabs={"depth": 128, "size": (128, 32, 264), "by_columns": True},
)
def matmul(k, random, element="f16", by_columns=False, warps=4, depth=DEPTH, size=(150, 40, 208)):
    """One block for each tile. Every edge is ragged."""
    m, n, length = size
    total = "i32" if element == "i8" else "f32"
    a = k.input(element, m, length)
    b = k.input(element, n, length) if by_columns else k.input(element, length, n)
    c = k.output(total, m, n)
    across = -(-n // COLUMNS)
    k.warps, k.blocks = warps, -(-m // ROWS) * across
    row, column = k.block() // across * ROWS, k.block() % across * COLUMNS
    left = a.boxes(ROWS, depth)
    right = b.boxes(COLUMNS, depth) if by_columns else b.boxes(depth, COLUMNS)

    def load_right(at):
        return right.load(column, at).transposed() if by_columns else right.load(at, column)

    zeros = k.zeros(ROWS, COLUMNS, element=total)
    sums = depth_loop(k, (0, length, depth), lambda at: left.load(row, at), load_right, zeros)
    c.boxes(ROWS, COLUMNS).store(sums, row, column)
    (x, y), inputs = draw(random, a, b)
    return [(inputs, [x @ (y.T if by_columns else y)])]


@case
def empty_slice(k, random):
    """Split-K: five steps in slices of two leave the fourth block nothing."""
    k.blocks = 4
    a, b = k.input("f16", ROWS, 5 * DEPTH), k.input("f16", 5 * DEPTH, COLUMNS)
    c = k.output("f32", 4 * ROWS, COLUMNS)
    start = k.block() * 2
    bounds = (start, (start + 2).min(5), 1)
    sums = tile_product(k, a.boxes(ROWS, DEPTH), b.boxes(DEPTH, COLUMNS), 0, 0, bounds)
    c.store(sums, k.block() * ROWS, 0)
    (x, y), inputs = draw(random, a, b)
    parts = [x[:, at : at + 64] @ y[at : at + 64] for at in range(0, 256, 64)]
    return [(inputs, [np.concatenate(parts)])]


@case(
    plain={},
    ping_pong={"marks": "tile.ping_pong"},
    from_a_bias={"biased": True},
    wide_store={"columns": 128, "warps": 8, "tiles": 3},
    multicast={"multicast": True},
    multicast_ping_pong={"multicast": True, "marks": "tile.ping_pong"},
)
def persistent(
    k, random, marks="", biased=False, columns=COLUMNS, warps=4, tiles=7, multicast=False
):
    """Two blocks share the tiles, or as a cluster take a pair of them at each step."""
    k.blocks, k.warps = 2, warps
    k.marks += ["tile.cluster = 2 : i32"] * multicast
    steps = k.input("i32", 1)
    a, b = k.input("f16", tiles * ROWS - 9, 3 * DEPTH), k.input("f16", 3 * DEPTH, columns)
    bias, c = k.input("f32", 1, columns), k.output("f32", a.shape[0], columns)
    left, right, result = a.boxes(ROWS, DEPTH), b.boxes(DEPTH, columns), c.boxes(ROWS, columns)

    def one_tile(tile):
        added = bias.boxes(1, columns).load(0, 0).spread((ROWS, columns))
        sums = depth_loop(
            k,
            (0, steps[0], 1),
            lambda i: left.load(tile * ROWS, i * DEPTH),
            lambda i: right.load(i * DEPTH, 0, marks="tile.multicast" * multicast),
            added if biased else k.zeros(ROWS, columns),
        )
        result.store(sums if biased else sums + added, tile * ROWS, 0)

    k.loop((k.block(), tiles + multicast, 2), one_tile, marks=marks)
    (x, y, z), inputs = draw(random, a, b, bias)
    return [
        ([encode([count], "i32"), *inputs], [x[:, : count * DEPTH] @ y[: count * DEPTH] + z])
        for count in (3, 0)
    ]


@case(double={}, single={"marks": ["tile.single_accumulator"]})
def flattened(k, random, marks=()):
    """One loop over all steps of all tiles, which reads the sums at each tile's last step."""
    a, b = k.input("f16", 3 * ROWS, 2 * DEPTH), k.input("f16", 2 * DEPTH, COLUMNS)
    c = k.output("f32", 3 * ROWS, COLUMNS)
    left, right = a.boxes(ROWS, DEPTH), b.boxes(DEPTH, COLUMNS)

    def step(i, sums):
        row, at = i // 2 * ROWS, i % 2 * DEPTH
        sums = k.dot(left.load(row, at), right.load(at, 0), sums)

        def finish():
            c.store(sums, row, 0)
            return [k.zeros(ROWS, COLUMNS)]

        return k.branch((i % 2).compare("eq", 1), finish, sums)

    k.marked_loop((0, 6, 1), step, k.zeros(ROWS, COLUMNS), marks=marks)
    (x, y), inputs = draw(random, a, b)
    return [(inputs, [x @ y])]


@case(left={"pointers": "a"}, right={"pointers": "b"}, both={"pointers": "ab"})
def pointer_loads(k, random, pointers):
    a, b = k.input("f16", 100, 200), k.input("f16", 200, COLUMNS)
    c = k.output("f32", 100, COLUMNS)
    left, right = a.boxes(ROWS, DEPTH), b.boxes(DEPTH, COLUMNS)
    sums = depth_loop(
        k,
        (0, 200, DEPTH),
        lambda at: a.load(0, at, left.box) if "a" in pointers else left.load(0, at),
        lambda at: b.load(at, 0, right.box) if "b" in pointers else right.load(at, 0),
        k.zeros(ROWS, COLUMNS),
    )
    c.store(sums, 0, 0)
    (x, y), inputs = draw(random, a, b)
    return [(inputs, [x @ y])]


@case(side_by_side={"chained": False}, chained={"chained": True})
def two_products(k, random, chained):
    a = k.input("f16", ROWS, 7 * DEPTH)
    b, gate = (k.input("f16", 7 * DEPTH, COLUMNS) for _ in range(2))
    c = k.output("f32", ROWS, COLUMNS)

    def step(at, first, second):
        shared = a.boxes(ROWS, DEPTH).load(0, at)
        first = k.dot(shared, b.boxes(DEPTH, COLUMNS).load(at, 0), first)
        other = k.dot(shared, gate.boxes(DEPTH, COLUMNS).load(at, 0), first if chained else second)
        return [other, second] if chained else [first, other]

    zeros = k.zeros(ROWS, COLUMNS)
    first, second = k.marked_loop((0, 7 * DEPTH, DEPTH), step, zeros, zeros)
    c.store(first - second, 0, 0)
    (x, y, z), inputs = draw(random, a, b, gate)
    return [(inputs, [x @ (y + z if chained else y - z)])]


@case
def two_consumers(k, random):
    """The product reads A in shared memory, and the user sums its rows."""
    a, b = k.input("f16", ROWS, 7 * DEPTH), k.input("f16", 7 * DEPTH, COLUMNS)
    c = k.output("f32", ROWS, COLUMNS)

    def step(at, sums, rows):
        shared = a.boxes(ROWS, DEPTH).load(0, at)
        sums = k.dot(shared, b.boxes(DEPTH, COLUMNS).load(at, 0), sums)
        return [sums, rows + shared.to("f32").reduce_rows("addf")]

    initial = k.zeros(ROWS, COLUMNS), k.zeros(ROWS, 1)
    sums, rows = k.marked_loop((0, 7 * DEPTH, DEPTH), step, *initial)
    c.store(sums + rows, 0, 0)
    (x, y), inputs = draw(random, a, b)
    return [(inputs, [x @ y + x.sum(1, keepdims=True)])]


@case
def no_product(k, random):
    a, c = k.input("f32", 7 * 16, 64), k.output("f32", 16, 64)
    rows = a.boxes(16, 64)
    (sums,) = k.marked_loop((0, 7, 1), lambda i, s: [s + rows.load(i * 16, 0)], k.zeros(16, 64))
    c.store(sums, 0, 0)
    (x,), inputs = draw(random, a)
    return [(inputs, [x.reshape(7, 16, 64).sum(0)])]


@case(rows={"of_left": True}, depth={"of_left": False})
def gather(k, random, of_left):
    """Rows of A that are fixed for the loop, or rows of B that change at each step."""
    count = ROWS if of_left else 4 * 64
    numbers = k.input("i32", count)
    a, b = k.input("f16", 90, 4 * 64), k.input("f16", 4 * 64, 64)
    c = k.output("f32", ROWS, 64)

    def left(at):
        if of_left:
            return a.boxes(1, 64).gather(numbers[k.range((ROWS,))], at)
        return a.boxes(ROWS, 64).load(0, at)

    def right(at):
        if of_left:
            return b.boxes(64, 64).load(at, 0)
        return b.boxes(1, 64).gather(numbers.boxes(64).load(at), 0)

    c.store(depth_loop(k, (0, 4 * 64, 64), left, right, k.zeros(ROWS, 64)), 0, 0)
    (x, y), inputs = draw(random, a, b)
    # Some lie beyond the array, and give zeros.
    chosen = random.integers(0, (len(x) if of_left else len(y)) + 9, count)
    x, y = window(x, 0, 0, ROWS, 256), window(y, 0, 0, 280, 64)
    wanted = x[chosen] @ y[:256] if of_left else x @ y[chosen]
    return [([encode(chosen, "i32"), *inputs], [wanted])]


@case
def groups(k, random):
    """Descriptors are made in the loops, from offsets and lengths in memory. Some are empty."""
    lengths = np.array([40, 0, 8, 0, 0, 0, 96, 32, 8, 16, 24])
    starts = k.input("i32", len(lengths) + 1)
    a, b = k.input("f16", lengths.sum(), ROWS), k.input("f16", lengths.sum(), COLUMNS)
    c = k.output("f32", len(lengths) * ROWS, COLUMNS)

    def group(number):
        start = starts[number]
        length = starts[number + 1] - start
        left = a.boxes(DEPTH, ROWS, sizes=(length, ROWS), offset=start * ROWS)

        def right(at):
            sizes = (length - at, COLUMNS)
            return b.boxes(DEPTH, COLUMNS, sizes=sizes, offset=(start + at) * COLUMNS).load(0, 0)

        # An odd group takes one step even if it is empty.
        bounds = (0, length.max(number % 2), DEPTH)
        zeros = k.zeros(ROWS, COLUMNS)
        sums = depth_loop(k, bounds, lambda at: left.load(at, 0).transposed(), right, zeros)
        result = c.boxes(ROWS, COLUMNS, sizes=(ROWS, COLUMNS), offset=number * (ROWS * COLUMNS))
        result.store(sums, 0, 0)

    k.loop((0, len(lengths), 1), group)
    (x, y), inputs = draw(random, a, b)
    edges = np.cumsum([0, *lengths])
    wanted = [x[i:j].T @ y[i:j] for i, j in itertools.pairwise(edges)]
    return [([encode(edges, "i32"), *inputs], [np.concatenate(wanted)])]


@case(
    fp8={"formats": ("e4m3", "e5m2"), "block": 0, "columns": 32},
    mxfp8={"formats": ("e5m2", "e4m3")},
    mxfp8_tall={"formats": ("e4m3", "e4m3"), "rows": 256, "scales": "pointers", "warps": 8},
    mxfp4={"formats": ("e2m1", "e2m1"), "depth": 256, "scales": "pointers"},
    mxfp4_computed={"formats": ("e2m1", "e2m1"), "scales": "computed"},
    nvfp4={"formats": ("e2m1", "e2m1"), "block": 16, "columns": 256, "warps": 8},
    mixed={"formats": ("e4m3", "e2m1")},
)
def codes(k, random, formats, block=32, rows=ROWS, columns=128, depth=128, scales="tma", warps=4):
    """Two tiles of three steps. The scales lie in blocks for TMA, and otherwise in plain rows."""
    k.warps, length, count = warps, 3 * depth, depth // (block or depth)
    scale_format = "e4m3" if block == 16 else "e8m0"
    inputs, values, loads, scale_loads = [], [], [], []

    def add_scales(height, box):
        drawn = random.choice([0.5, 1, 2, 1.5 if block == 16 else 4], (height, 3 * count))
        stored = codes_of(drawn, scale_format)
        if scales == "tma":
            inputs.append(in_blocks(stored))
            array = k.input("i8", height // 128, 3 * count // 4, 2, 256)
            boxes = array.boxes(box // 128, count // 4, 2, 256)

            def load(row, i):
                tile = boxes.load(row // 128, i * (count // 4), 0, 0)
                tile = tile.reshape(box // 128, count // 4, 32, 4, 4)
                return tile.permuted(0, 3, 2, 1, 4).reshape(box, count)

            scale_loads.append(load)
        elif scales == "pointers":
            inputs.append(stored)
            array = k.input("i8", height, 3 * count)
            scale_loads.append(lambda row, i: array.load(row, i * count, (box, count)))
        else:
            inputs.append(stored.astype("i4") - 7)
            boxes = k.input("i32", height, 3 * count).boxes(box, count)
            scale_loads.append(lambda row, i: (boxes.load(row, i * count) + 7).to("i8"))
        return drawn.repeat(block, 1)

    for name, height, box in zip(formats, (2 * rows, columns), (rows, columns), strict=True):
        values.append(random.choice([-3, -1, -0.5, 0, 1, 2], (height, length)))
        inputs.append(rows_of_codes(values[-1], name))
        boxes = k.input("i8", height, length // packing(name)).boxes(box, depth // packing(name))
        loads.append(lambda row, i, boxes=boxes: boxes.load(row, i * boxes.box[1]))
        if block:
            values[-1] = values[-1] * add_scales(height, box)
    c = k.output("f32", 2 * rows, columns)

    def one_tile(row):
        def step(i, sums):
            starts = row, k.value(0)
            a, b, *factors = (load(starts[j % 2], i) for j, load in enumerate(loads + scale_loads))
            return [k.dot(a, b.transposed(), sums, formats, factors)]

        c.store(k.marked_loop((0, 3, 1), step, k.zeros(rows, columns))[0], row, 0)

    k.loop((0, 2 * rows, rows), one_tile)
    return [(inputs, [values[0] @ values[1].T])]


@case(
    each_step={},
    tall_bytes={"element": "i8", "rows": 256, "depth": 256},
    once={"once": True, "depth": 128},
    by_pointers={"load": "pointers"},
    by_columns={"load": "columns"},
)
def left_in_tensor_memory(k, random, element="f16", rows=ROWS, depth=DEPTH, once=False, load=""):
    """Three tiles of four steps. `once`, a tile's left side is loaded before its loop."""
    shape, total = (3 * rows, 4 * depth), "i32" if element == "i8" else "f32"
    a = k.input(element, *(shape[::-1] if load == "columns" else shape))
    b, c = k.input(element, COLUMNS, 4 * depth), k.output(total, 3 * rows, COLUMNS)

    def left(row, at):
        if load == "columns":
            return a.boxes(depth, rows).load(at, row).transposed()
        return a.load(row, at, (rows, depth)) if load else a.boxes(rows, depth).load(row, at)

    def one_tile(row):
        fixed = left(row, 0) if once else None

        def step(at, sums):
            right = b.boxes(COLUMNS, depth).load(0, at).transposed()
            return [k.dot(fixed or left(row, at), right, sums, marks=["a_in_tensor_memory"])]

        zeros = k.zeros(rows, COLUMNS, element=total)
        c.store(k.marked_loop((0, 4 * depth, depth), step, zeros)[0], row, 0)

    k.loop((0, 3 * rows, rows), one_tile)
    (x, y), inputs = draw(random, a, b)
    x = x.T if load == "columns" else x
    return [(inputs, [(np.tile(x[:, :depth], 4) if once else x) @ y.T])]


@case(**{how: {"how": how} for how in ("selected", "branch", "swapped", "remade", "kept")})
def descriptors(k, random, how):
    """Each of 14 steps takes its left side from one of two arrays, which differ in height."""
    flags = k.input("i32", 14)
    first, second = k.input("f16", ROWS, 14 * DEPTH), k.input("f16", 77, 14 * DEPTH)
    b, c = k.input("f16", 14 * DEPTH, COLUMNS), k.output("f32", ROWS, COLUMNS)
    chosen = random.integers(0, 2, 14)
    chosen[[1, 2]], chosen[3:11] = (1, 1), 0

    def step(i, sums, left, other):
        is_set = flags[i].compare("ne", 0)

        def shortened():
            return first.boxes(ROWS, DEPTH, sizes=(i * 9, 14 * DEPTH))

        if how == "selected":
            taken = first.boxes(ROWS, DEPTH).unless(is_set, second.boxes(ROWS, DEPTH))
        elif how == "branch":
            (taken,) = k.branch(is_set, lambda: [shortened()], second.boxes(ROWS, DEPTH))
        elif how == "swapped":
            taken, left, other = left, other, left
        elif how == "remade":
            taken = left = k.branch(is_set, lambda: [shortened()], left)[0]
        else:
            # A new one is made at every step, while an old one may stay in use for longer than any
            # ring of maps.
            taken, left = left, left.unless(is_set, shortened())
        right = b.boxes(DEPTH, COLUMNS).load(i * DEPTH, 0)
        return [k.dot(taken.load(0, i * DEPTH), right, sums), left, other]

    initial = k.zeros(ROWS, COLUMNS), second.boxes(ROWS, DEPTH), first.boxes(ROWS, DEPTH)
    c.store(k.marked_loop((0, 14, 1), step, *initial)[0], 0, 0)
    (x, z, y), inputs = draw(random, first, second, b)
    wanted, carried = 0, z
    for i, is_set in enumerate(chosen):
        latest = x[: i * 9] if is_set else carried
        taken = {
            "selected": z if is_set else x,
            "branch": latest if is_set else z,
            "swapped": x if i % 2 else z,
            "remade": latest,
            "kept": carried,
        }[how]
        wanted += window(taken, 0, i * DEPTH, ROWS, DEPTH) @ y[i * DEPTH : (i + 1) * DEPTH]
        carried = latest
    return [([encode(chosen, "i32"), *inputs], [wanted])]


@case(depth={"axis": "k"}, rows={"axis": "m"}, columns={"axis": "n"})
def halves(k, random, axis):
    """Two products each take half of a loaded tile."""
    m, n, depth = (
        size * (2 if name == axis else 1)
        for name, size in zip("mnk", (ROWS, COLUMNS, DEPTH), strict=True)
    )
    a, b = k.input("f16", m, 7 * depth), k.input("f16", 7 * depth, n)
    c = k.output("f32", ROWS, COLUMNS)

    def step(at, *sums):
        left, right = a.boxes(m, depth).load(0, at), b.boxes(depth, n).load(at, 0)
        return [
            k.dot(
                left.part((i * (m - ROWS), i * (depth - DEPTH)), (ROWS, DEPTH)),
                right.part((i * (depth - DEPTH), i * (n - COLUMNS)), (DEPTH, COLUMNS)),
                sums[i],
            )
            for i in (0, 1)
        ]

    zeros = k.zeros(ROWS, COLUMNS)
    first, second = k.marked_loop((0, 7 * depth, depth), step, zeros, zeros)
    c.store(first - second, 0, 0)
    (x, y), inputs = draw(random, a, b)
    early = np.arange(7 * depth) % depth < DEPTH
    late = ~early if axis == "k" else early
    wanted = x[:ROWS, early] @ y[early, :COLUMNS] - x[-ROWS:, late] @ y[late, -COLUMNS:]
    return [(inputs, [wanted])]


@case
def convolution(k, random):
    """3x3 with padding, as a product over taps. A tile is 8 by 16 pixels."""
    k.blocks = 2
    image, filters = k.input("f16", 11, 13, DEPTH), k.input("f16", 9 * DEPTH, COLUMNS)
    result = k.output("f32", 11, 13, COLUMNS)
    pixels, taps, top = image.boxes(8, 16, DEPTH), filters.boxes(DEPTH, COLUMNS), k.block() * 8
    sums = depth_loop(
        k,
        (0, 9, 1),
        lambda tap: pixels.load(top + tap // 3 - 1, tap % 3 - 1, 0).reshape(ROWS, DEPTH),
        lambda tap: taps.load(tap * DEPTH, 0),
        k.zeros(ROWS, COLUMNS),
    )
    result.boxes(8, 16, COLUMNS).store(sums.reshape(8, 16, COLUMNS), top, 0, 0)
    (x, w), inputs = draw(random, image, filters)
    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)
    )
    return [(inputs, [np.einsum("yxcij,ijcn->yxn", patches, w.reshape(3, 3, DEPTH, COLUMNS))])]


@case(full={"causal": False}, causal={"causal": True})
def attention(k, random, causal):
    """One block takes every tile of queries. The keys that need a mask have a loop of their own."""
    tokens, head, keys, scale = 200, 32, 32, 0.125
    k.warps = 8
    arrays = [k.input("f16", tokens, head) for _ in range(3)]
    result = k.output("f32", tokens, head)
    queries, *others = (
        array.boxes(rows, head) for array, rows in zip(arrays, (ROWS, keys, keys), strict=True)
    )

    def one_tile(row):
        query = queries.load(row, 0)

        def step(at, peak, total, sums, masked=False):
            key, value = (other.load(at, 0) for other in others)
            scores = k.dot(query, key.transposed(), k.zeros(ROWS, keys)) * scale
            if masked:
                columns = k.range((1, keys), 1) + at
                limit = (k.range((ROWS, 1)) + row + 1) if causal else tokens
                scores = (columns < limit).spread(scores.shape).select(scores, -1e30)
            higher = peak.max(scores.reduce_rows("maxnumf"))
            weights, decay = (scores - higher).exp2(), (peak - higher).exp2()
            total = total * decay + weights.reduce_rows("addf")
            return [higher, total, k.dot(weights.to("f16"), value, sums * decay)]

        middle, end = (row, (row + ROWS).min(tokens)) if causal else (tokens // keys * keys, tokens)
        state = k.value(-1e30, "f32", (ROWS, 1)), k.zeros(ROWS, 1), k.zeros(ROWS, head)
        state = k.marked_loop((0, middle, keys), step, *state)
        _, total, sums = k.marked_loop(
            (middle, end, keys), functools.partial(step, masked=True), *state
        )
        result.boxes(ROWS, head).store(sums / total, row, 0)

    k.loop((0, tokens, ROWS), one_tile)
    (q, key, value), inputs = draw(random, *arrays)
    weights = np.exp2(q @ key.T * scale) * (np.tri(tokens) if causal else 1)
    return [(inputs, [weights @ value / weights.sum(1, keepdims=True)])]
