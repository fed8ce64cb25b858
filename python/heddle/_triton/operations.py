"""The table of Triton's operations that Heddle takes, and the rules for those on numbers.

A rule gets the translator, the operation and its operands, and gives its results.
"""

from __future__ import annotations

import re

from heddle._triton import control_flow, memory
from heddle._triton.control_flow import Rule, Translator
from heddle._triton.ir import FLOAT8_FORMATS, Op, Type
from heddle._triton.writer import I32, I64, Item, Pointer, Table, Value, Writer, types

_ARITHMETIC = """
    addf addi andi bitcast ceildivsi ceildivui cmpf cmpi divf divsi divui extf extsi extui
    floordivsi fptosi fptoui maximumf maxnumf maxsi maxui minimumf minnumf minsi minui mulf muli
    negf ori remf remsi remui shli shrsi shrui sitofp subf subi truncf trunci uitofp xori
""".split()  # noqa: SIM905
_FUNCTIONS = """
    absf absi acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 expm1 floor
    fma log log10 log1p log2 powf round roundeven rsqrt sin sinh sqrt tan tanh trunc
""".split()  # noqa: SIM905
# The functions of CUDA's libdevice, without "__nv_", "fast_" and the "f" of single precision.
_LIBDEVICE = {
    **{name: f"math.{name}" for name in _FUNCTIONS},
    "abs": "math.absi",
    "fabs": "math.absf",
    "pow": "math.powf",
    "popc": "math.ctpop",
    "rint": "math.roundeven",
    "nearbyint": "math.roundeven",
    "clz": "math.ctlz",
    "fdivide": "arith.divf",
    "fmax": "arith.maxnumf",
    "fmin": "arith.minnumf",
}
# By the numbers of Triton's enumerations.
_SCALED_FORMATS = {0: "e4m3", 1: "e5m2", 4: "e2m1"}
_TF32, _TOWARD_ZERO = 0, 0
_SIGNED_GREATER = (4, 5)

_LEAST_ROWS, _LEAST_COLUMNS = 16, 8
_SCALE_OF_ONE = 127


def constant(w: Writer, op: Op) -> Value:
    type = op.types[0]
    found = re.search(r"arith\.constant (?:\{.*\} )?(?:dense<)?([-+.\w]+)", op.text)
    literal = found[1] if found else w.refuse("a constant that lists its elements")
    if type.element not in FLOAT8_FORMATS or literal.startswith("0x"):
        return w.constant(type, literal)
    if literal == "0.000000e+00":
        return w.constant(type, 0)
    return _encode(w, w.constant(type.of("f32"), literal), type)


def poison(w: Writer, op: Op) -> Value:
    type = op.types[0]
    if type.kind:
        w.refuse("a pointer or a descriptor that may have no value")
    return w.convert("bitcast", w.constant(type.of(f"i{type.bits}"), 0), type.element)


def elementwise(t: Translator, op: Op, *operands: Value) -> Value:
    attributes = f"predicate = {op.number('predicate')}" if "cmp" in op.name else ""
    if t.contracts and op.name in ("arith.addf", "arith.subf", "arith.mulf"):
        attributes = "fastmath = #arith.fastmath<contract>"
    return t.operation(op.name, operands, op.types, attributes)[0]


def renamed(name: str) -> Rule:
    return lambda w, op, *operands: w.operation(name, operands, op.types)


def library_function(w: Writer, op: Op, *operands: Value) -> list[Value]:
    symbol = op.native.get_str_attr("symbol")
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    known = _LIBDEVICE.get(name) or _LIBDEVICE.get(name.removesuffix("f"))
    if not known or not symbol.startswith("__nv_"):
        w.refuse(f"the external function {symbol}")
    return w.operation(known, operands, op.types)


def clamp(w: Writer, op: Op, x: Value, low: Value, high: Value) -> Value:
    larger, smaller = (
        ("maximumf", "minimumf") if op.number("propagateNan") else ("maxnumf", "minnumf")
    )
    return w.apply(smaller, w.apply(larger, x, low), high)


def high_product(w: Writer, op: Op, left: Value, right: Value) -> Value:
    return w.operation("arith.mului_extended", [left, right], op.types * 2)[1]


def _encode(w: Writer, x: Value, codes: Type) -> Value:
    return w.define(codes, f'tile.encode {x} as "{FLOAT8_FORMATS[codes.element]}" : {x.type}')


def convert_float(w: Writer, op: Op, x: Value) -> Value:
    result = op.types[0]
    if op.number("rounding") == _TOWARD_ZERO:
        w.refuse("tt.fp_to_fp that rounds toward zero")
    if format := FLOAT8_FORMATS.get(x.type.element):
        wide = result if result.bits in (16, 32) else result.of("f32")
        x = w.define(wide, f'tile.decode {x} from "{format}" : {wide}')
    if result.element in FLOAT8_FORMATS:
        return _encode(w, x, result)
    return w.convert("extf" if result.bits > x.type.bits else "truncf", x, result.element)


def bitcast(w: Writer, op: Op, x: Item) -> Item:
    if isinstance(x, Value):
        return w.convert("bitcast", x, op.types[0].element)
    return memory.cast_pointer(w, op, x)


def select(w: Writer, op: Op, condition: Value, first: Item, second: Item) -> Item:
    condition = condition.uniform or condition
    if condition.type.shape and isinstance(first, Pointer) and isinstance(second, Pointer):
        return memory.choose_pointers(w, condition, first, second)
    pairs = zip(w.parts([first]), w.parts([second]), strict=True)
    parts = [w.select(condition, *pair) for pair in pairs]
    for item in (first, second):
        w.flow([item], [first], parts)
    return w.assemble([first], parts)[0]


def assume(t: Translator, op: Op, condition: Value) -> None:
    """That a scalar is not negative lets the compiler see through signed divisions."""
    test = t.module.producers.get(op.operands[0])
    if test is None or test.name != "arith.cmpi" or test.number("predicate") not in _SIGNED_GREATER:
        return
    x, bound = t.items[test.operands[0]], t.module.producers.get(test.operands[1])
    least = bound.native.get_constant_value() if bound else None
    if isinstance(x, Value) and x.type in (I32, I64) and least is not None and least >= 0:
        t.items[test.operands[0]] = t.apply("maxsi", x, 0)


def check(w: Writer, op: Op, condition: Value) -> None:
    while condition.type.shape:
        condition = w.fold("andi", condition, 0)
    w.check(condition, op.native.get_str_attr("message"))


def grid(name: str) -> Rule:
    return lambda w, op: w.define(I32, f"tile.{name} along {op.number('axis')}")


def make_range(w: Writer, op: Op) -> Value:
    return w.apply("addi", w.range(op.types[0].shape, 0), op.number("start"))


def rearranged(name: str) -> Rule:
    def rule(w: Writer, op: Op, x: Item) -> Item:
        order = re.search(r"order = array<i32: ([^>]*)>", op.text)
        how = op.types[0].shape, f" [{order[1]}]" if order else ""
        if isinstance(x, Pointer) and op.types[0].kind:
            return Pointer(x.base, x.shift, w.rearrange(name, x.offsets, *how))
        if not isinstance(x, Value):
            w.refuse("a tile of addresses from a list of tensors")
        return w.rearrange(name, x, *how)

    return rule


def unsplat(w: Writer, op: Op, x: Value) -> Value:
    return w.take(w.rearrange("reshape", x, (1,)), 0, w.constant(I32, 0))


def join(w: Writer, op: Op, first: Value, second: Value) -> Value:
    """Along a new last axis; or, for `tt.cat`, end to end."""
    axis = 0 if op.name == "tt.cat" else len(first.type.shape)
    first, second = (w.repeat(x, axis, 2) for x in (first, second))
    both = w.select(w.compare("eq", w.range(first.type.shape, axis), 0), first, second)
    return w.rearrange("reshape", both, op.types[0].shape)


def split(w: Writer, op: Op, x: Value) -> list[Value]:
    *rest, _ = x.type.shape
    if not rest:
        return [w.take(x, 0, w.constant(I32, half)) for half in range(2)]
    halves = (w.slice(x, [0] * len(rest) + [half], (*rest, 1)) for half in range(2))
    return [w.rearrange("reshape", half, tuple(rest)) for half in halves]


def gather(w: Writer, op: Op, source: Value, indices: Value) -> list[Value]:
    """One step for each index that the source has."""
    axis, shape = op.number("axis"), indices.type.shape
    index, so_far = w.fresh(I32), w.fresh(op.types[0])
    wanted = w.convert("extui", indices, "i64")

    def step() -> list[Value]:
        offered = w.repeat(w.take(source, axis, index), axis, shape[axis])
        return [w.select(w.compare("eq", wanted, w.splat(w.wide(index), shape)), offered, so_far)]

    bounds = [w.constant(I32, bound) for bound in (0, source.type.shape[axis], 1)]
    body = w.region([index, so_far], "scf.yield", step)
    return w.operation("scf.for", [*bounds, poison(w, op)], op.types, regions=[body])


def _repeated(w: Writer, x: Value, axis: int, least: int) -> Value:
    """A matrix with at least that many rows or columns."""
    shape = list(x.type.shape)
    if shape[axis] >= least:
        return x
    count, shape[axis] = least // shape[axis], least
    return w.rearrange("reshape", w.repeat(x, axis, count), tuple(shape))


def _product(w: Writer, a: Value, b: Value, c: Value, attributes: str, scales: str = "") -> Value:
    if len(c.type.shape) != 2:
        w.refuse("a batched tt.dot_scaled")
    return w.define(
        c.type, f"tile.dot {a}, {b}, {c} {{{attributes}}} : {a.type}, {b.type} -> {c.type}{scales}"
    )


def _batched_dot(w: Writer, op: Op, a: Value, b: Value, c: Value) -> Value:
    def item(x: Value, index: int) -> Value:
        rest = x.type.shape[1:]
        return w.rearrange("reshape", w.slice(x, [index] + [0] * len(rest), (1, *rest)), rest)

    result, count = c, c.type.shape[0]
    for index in range(count):
        sums = w.repeat(dot(w, op, *(item(x, index) for x in (a, b, c))), 0, count)
        result = w.select(w.compare("eq", w.range(c.type.shape, 0), index), sums, result)
    return result


def dot(w: Writer, op: Op, a: Value, b: Value, c: Value) -> Value:
    if a.type.bits == 64:
        w.refuse("tt.dot of float64")
    if len(c.type.shape) > 2:
        return _batched_dot(w, op, a, b, c)
    attributes = "tf32" * (a.type.element == "f32" and op.number("inputPrecision") == _TF32)
    if a.type.element in FLOAT8_FORMATS:
        left, right = (FLOAT8_FORMATS[x.type.element] for x in (a, b))
        attributes = f'formats = ["{left}", "{right}"]'
    sums = w.convert("extf", c, "f32") if c.type.bits == 16 else c
    # Tensor cores have a least size, so a smaller product is computed several times over.
    sums = _repeated(w, _repeated(w, sums, 0, _LEAST_ROWS), 1, _LEAST_COLUMNS)
    a, b = _repeated(w, a, 0, _LEAST_ROWS), _repeated(w, b, 1, _LEAST_COLUMNS)
    sums = _product(w, a, b, sums, attributes)
    sums = w.slice(sums, [0, 0], c.type.shape)
    return w.convert("truncf", sums, c.type.element)


def scaled_dot(w: Writer, op: Op, a: Value, b: Value, c: Value, *given: Value) -> Value:
    left, right = (_SCALED_FORMATS.get(op.number(f"{side}_elem_type")) for side in "ab")
    if not left or not right:
        w.refuse("tt.dot_scaled of other formats than e4m3, e5m2 and e2m1")
    if False in (op.native.get_bool_attr(f"{side}_k_pack") for side in ("lhs", "rhs")):
        w.refuse("tt.dot_scaled of elements that are not packed along K")
    scales = list(given)
    if len(scales) == 1:
        if given[0].type.element != "i8":
            w.refuse("tt.dot_scaled with scales of e4m3 on one side only")
        missing = 1 if re.search(r"dot_scaled \S+ scale ", op.text) else 0
        ones = Type("i8", (c.type.shape[missing], given[0].type.shape[-1]))
        scales.insert(missing, w.constant(ones, _SCALE_OF_ONE))
    scaled = f" scaled {scales[0]}, {scales[1]} : {types(scales)}" if scales else ""
    return _product(w, a, b, c, f'formats = ["{left}", "{right}"]', scaled)


def _barrier(w: Writer, op: Op) -> None:
    w.statement("tile.barrier")


def _on_numbers(rule: Rule) -> Rule:
    def checked(w: Writer, op: Op, *operands: Item) -> object:
        if any(isinstance(x, Pointer | Table) for x in operands):
            w.refuse(f"{op.name} of addresses")
        return rule(w, op, *operands)

    return checked


_NUMERIC_RULES: dict[str, Rule] = {
    **{f"arith.{name}": elementwise for name in _ARITHMETIC},
    **{f"math.{name}": elementwise for name in _FUNCTIONS},
    "arith.constant": constant,
    "gpu.barrier": _barrier,
    "llvm.intr.assume": assume,
    "tt.assert": check,
    "tt.cat": join,
    "tt.clampf": clamp,
    "tt.dot": dot,
    "tt.dot_scaled": scaled_dot,
    "tt.extern_elementwise": library_function,
    "tt.fp_to_fp": convert_float,
    "tt.gather": gather,
    "tt.get_num_programs": grid("block_count"),
    "tt.get_program_id": grid("block_id"),
    "tt.join": join,
    "tt.make_range": make_range,
    "tt.mulhiui": high_product,
    "tt.precise_divf": renamed("arith.divf"),
    "tt.precise_sqrt": renamed("math.sqrt"),
    "tt.reduce": control_flow.combine,
    "tt.scan": control_flow.combine,
    "tt.split": split,
    "tt.unsplat": unsplat,
    "ttg.barrier": _barrier,
    "ub.poison": poison,
}

RULES: dict[str, Rule] = {
    **{name: _on_numbers(rule) for name, rule in _NUMERIC_RULES.items()},
    "arith.select": select,
    "scf.for": control_flow.for_loop,
    "scf.if": control_flow.if_else,
    "scf.while": control_flow.while_loop,
    "tt.addptr": memory.add_offset,
    "tt.atomic_cas": memory.atomic,
    "tt.atomic_rmw": memory.atomic,
    "tt.bitcast": bitcast,
    "tt.broadcast": rearranged("broadcast"),
    "tt.call": control_flow.call,
    "tt.descriptor_gather": memory.descriptor_load,
    "tt.descriptor_load": memory.descriptor_load,
    "tt.descriptor_reduce": memory.descriptor_reduce,
    "tt.descriptor_scatter": memory.descriptor_scatter,
    "tt.descriptor_store": memory.descriptor_store,
    "tt.expand_dims": rearranged("reshape"),
    "tt.int_to_ptr": memory.cast_pointer,
    "tt.load": memory.load,
    "tt.make_tensor_descriptor": memory.make_descriptor,
    "tt.reshape": rearranged("reshape"),
    "tt.splat": rearranged("broadcast"),
    "tt.store": memory.store,
    "tt.trans": rearranged("transpose"),
}
