"""Triton's pointers and descriptors, and the accesses through them."""

from __future__ import annotations

from collections.abc import Sequence

from heddle._triton.ir import Op, Type
from heddle._triton.writer import I64, Descriptor, Item, Pointer, Table, Value, Writer, names

# By the numbers of Triton's enumerations.
_ATOMICS = ("", "and", "or", "xor", "add", "add", "max", "min", "umax", "umin", "exchange")
_ORDERS = ("", "relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("", "gpu", "cta", "sys")
_BOX_REDUCTIONS = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_NAN_PADDING = 2

_TMA_ALIGNMENT = 16
_TENSOR_ALIGNMENT = 64


def add_offset(w: Writer, op: Op, pointer: Pointer | Table, offset: Value) -> Item:
    if isinstance(pointer, Table):
        return Table(pointer.bases, w.apply("addi", pointer.index, w.wide(offset)))
    if offset.uniform or not offset.type.shape:
        shift = w.apply("addi", pointer.shift, w.wide(offset.uniform or offset))
        return Pointer(pointer.base, shift, pointer.offsets)
    return Pointer(pointer.base, pointer.shift, w.apply("addi", pointer.offsets, w.wide(offset)))


def cast_pointer(w: Writer, op: Op, pointer: Item) -> Pointer:
    if not isinstance(pointer, Pointer):
        w.refuse(f"{op.name} of a number: pass a list of tensors in place of their addresses")
    old, new = pointer.base.type.bytes, op.types[0].bytes
    if not op.types[0].kind:
        w.refuse("an address from a list of tensors in place of a number")
    base = w.recast(pointer.base, op.types[0].element)
    if old == new:
        return Pointer(base, pointer.shift, pointer.offsets)
    # Only the sum of the shift and the offsets need be a whole number of the new elements.
    in_bytes = w.apply("muli", w.distances(pointer), old)
    # A tile's lanes may be misaligned where a mask hides them.
    if new > old and not in_bytes.type.shape:
        is_aligned = w.compare("eq", w.apply("andi", in_bytes, new - 1), 0)
        w.check(is_aligned, "a misaligned pointer is cast to a wider type")
    scaled = w.apply("shrsi", in_bytes, new.bit_length() - 1)
    zero = w.constant(I64, 0)
    return Pointer(base, zero, scaled) if scaled.type.shape else Pointer(base, scaled, zero)


def choose_pointers(w: Writer, condition: Value, first: Pointer, second: Pointer) -> Pointer:
    if first.base != second.base:
        w.refuse("a tile of pointers that may point into different tensors")
    offsets = w.select(condition, w.distances(first), w.distances(second))
    return Pointer(first.base, w.constant(I64, 0), offsets)


def _operands(w: Writer, pointer: Pointer, mask: Value | None) -> str:
    return f"{w.advanced(pointer)}[{pointer.offsets}]" + (f" if {mask}" if mask else "")


def _look_up(w: Writer, table: Table) -> Pointer:
    """Counts from the first tensor, which so stands for all in the compiler's view of memory."""
    first = table.bases[0]
    w.check(w.compare("ult", table.index, len(table.bases)), "an index leaves a list of tensors")
    start, *others = (w.define(I64, f"tile.address {x} : {x.type}") for x in table.bases)
    address = start
    for position, other in enumerate(others, 1):
        address = w.select(w.compare("eq", table.index, position), other, address)
    shift = w.apply("divsi", w.apply("subi", address, start), first.type.bytes)
    base = w.recast(first, first.type.element)
    w.sources[base.name] = {x.name for x in table.bases}
    aligned = w.multiple_of(shift, _TENSOR_ALIGNMENT // first.type.bytes)
    return Pointer(base, aligned, w.constant(I64, 0))


def load(
    w: Writer,
    op: Op,
    pointer: Pointer | Table,
    mask: Value | None = None,
    other: Value | None = None,
) -> Item:
    if op.native.get_bool_attr("isVolatile"):
        w.refuse("a volatile load: use an atomic")
    if isinstance(pointer, Table):
        if mask:
            w.refuse("a masked load from a list of tensors")
        return _look_up(w, pointer)
    operands = _operands(w, pointer, mask) + (f" else {other}" if other else "")
    value = w.define(op.types[0], f"tile.load {operands} : {pointer.offsets.type} -> {op.types[0]}")
    w.access("load", pointer.base)
    return value


def store(w: Writer, op: Op, pointer: Pointer, value: Value, mask: Value | None = None) -> None:
    operands = _operands(w, pointer, mask)
    w.statement(f"tile.store {value}, {operands} : {pointer.offsets.type} -> {value.type}")
    w.access("store", pointer.base)


def _atomic(
    w: Writer, kind: str, pointer: Pointer, value: Value, mask: Value | None, more: str = ""
) -> Value:
    operands = f'"{kind}" {value}, {_operands(w, pointer, mask)}{more}'
    old = w.define(value.type, f"tile.atomic {operands} : {pointer.offsets.type} -> {value.type}")
    w.access("atomic", pointer.base)
    return old


def atomic(w: Writer, op: Op, pointer: Pointer, value: Value, third: Value | None = None) -> Value:
    """In Triton, the order concerns the whole block."""
    order = _ORDERS[op.number("sem")]
    attributes = f' {{order = "{order}", scope = "{_SCOPES[op.number("scope")]}"}}'
    if order in ("release", "acq_rel"):
        w.statement("tile.barrier")
    if op.name == "tt.atomic_cas" and third:
        old = _atomic(w, "exchange", pointer, third, None, f" expecting {value}{attributes}")
    else:
        old = _atomic(w, _ATOMICS[op.number("atomic_rmw_op")], pointer, value, third, attributes)
    if order in ("acquire", "acq_rel"):
        w.statement("tile.barrier")
    return old


def make_descriptor(w: Writer, op: Op, start: Pointer, *numbers: Value) -> Descriptor:
    """Triton demands the alignment that TMA needs. It is checked, and then counted on."""
    box = op.types[0]
    run = _TMA_ALIGNMENT // box.bytes

    def aligned(x: Value, role: str) -> Value:
        is_aligned = w.compare("eq", w.apply("andi", x, run - 1), 0)
        w.check(is_aligned, f"a descriptor's {role} is not a multiple of {_TMA_ALIGNMENT} bytes")
        return w.multiple_of(x, run)

    sizes, (*outer, last) = numbers[: len(box.shape)], numbers[len(box.shape) :]
    return w.descriptor(
        Pointer(start.base, aligned(start.shift, "start"), start.offsets),
        [w.wide(size) for size in sizes],
        [*(aligned(stride, "stride") for stride in outer), last],
        box,
        op.number("padding") == _NAN_PADDING,
    )


def _expand(w: Writer, array: Descriptor, at: Sequence[Value], tile: Type) -> tuple[Pointer, Value]:
    """The pointers and the mask of a box. A list in place of the first coordinate names rows."""
    shape = (1,) * (len(at) - len(tile.shape)) + tile.shape
    offsets, mask = w.constant(Type("i64", shape), 0), w.constant(Type("i1", shape), 1)
    for axis, (first, size, stride) in enumerate(zip(at, array.sizes, array.strides, strict=True)):
        if first.type.shape:
            positions = w.wide(w.repeat(first, 1, shape[1]))
        else:
            positions = w.wide(w.apply("addi", w.range(shape, axis), w.splat(first, shape)))
        mask = w.apply("andi", mask, w.compare("ult", positions, w.splat(size, shape)))
        offsets = w.apply("addi", offsets, w.apply("muli", positions, w.splat(stride, shape)))
    offsets, mask = (w.rearrange("reshape", x, tile.shape) for x in (offsets, mask))
    return Pointer(array.start.base, array.start.shift, offsets), mask


def descriptor_load(w: Writer, op: Op, array: Descriptor, *at: Value) -> Value:
    """Or a gather."""
    tile, box = op.types[0], array.value
    rows = f", {at[0].type}" if op.name == "tt.descriptor_gather" else ""
    name = op.name.replace("tt.", "tile.")
    value = w.define(tile, f"{name} {box}[{names(at)}] : {box.type}{rows} -> {tile}")
    w.access("load", array.start.base)
    if not array.pads_with_nan:
        return value
    nan = w.convert("bitcast", w.constant(tile.of(f"i{tile.bits}"), -1), tile.element)
    return w.select(_expand(w, array, at, tile)[1], value, nan)


def descriptor_store(w: Writer, op: Op, array: Descriptor, value: Value, *at: Value) -> None:
    """TMA faults on a negative coordinate, and the compiler uses it only where there is none."""
    for coordinate in at:
        w.check(w.compare("sge", coordinate, 0), "a descriptor's store has a negative coordinate")
    box, corner = array.value, names([w.apply("maxsi", coordinate, 0) for coordinate in at])
    w.statement(f"tile.descriptor_store {value}, {box}[{corner}] : {value.type}, {box.type}")
    w.access("descriptor_store", array.start.base)


def descriptor_scatter(
    w: Writer, op: Op, array: Descriptor, rows: Value, column: Value, value: Value
) -> None:
    pointer, mask = _expand(w, array, [rows, column], value.type)
    store(w, op, pointer, value, mask)


def descriptor_reduce(w: Writer, op: Op, array: Descriptor, value: Value, *at: Value) -> None:
    kind = _BOX_REDUCTIONS.get(op.number("kind")) or w.refuse("this kind of tt.descriptor_reduce")
    is_unsigned = kind in ("min", "max") and "ui" in str(op.native.get_operand(0).get_type())
    pointer, mask = _expand(w, array, at, value.type)
    _atomic(w, "u" * is_unsigned + kind, pointer, value, mask)
