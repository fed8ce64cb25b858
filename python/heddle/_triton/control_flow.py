"""Walks Triton's blocks, loops, branches and calls."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from heddle._triton.ir import Block, Module, Op
from heddle._triton.writer import I32, I64, Item, Line, Value, Writer

Rule = Callable[..., Any]
_MOST_STAGES = 16


class Translator(Writer):
    def __init__(
        self, module: Module, rules: Mapping[str, Rule], stages: int, contracts: bool
    ) -> None:
        super().__init__()
        self.module = module
        self.rules = rules
        self.items: dict[int, Item] = {}
        self.stages = stages
        self.contracts = contracts  # Whether a product and a sum may fuse.
        self.is_in_marked_loop = False

    def run(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        """Gives the operands of its terminator."""
        self.items.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops[:-1]:
            self.place = op.place or self.place
            if op.name not in self.rules:
                self.refuse(op.name)
            made = self.rules[op.name](self, op, *(self.items[x] for x in op.operands))
            results = made if isinstance(made, list) else [] if made is None else [made]
            hint = re.search(r"tt\.divisibility = dense<(\d+)>", op.text)
            if hint and op.types in ([I32], [I64]) and isinstance(made, Value):
                results = [self.multiple_of(made, int(hint[1]))]
            self.items.update(zip(op.results, results, strict=True))
        self.place = block.ops[-1].place or self.place
        return [self.items[x] for x in block.ops[-1].operands]

    def scoped(
        self, arguments: Sequence[Value], end: str, body: Callable[[], Sequence[Item]]
    ) -> tuple[list[Line], list[Item]]:
        """A region, and the items that leave it. What it assumes of outer values stays inside."""
        outer, given = dict(self.items), list[Item]()

        def parts() -> list[Value]:
            given.extend(body())
            return self.parts(given)

        lines = self.region(arguments, end, parts)
        self.items = outer
        return lines, given

    def variables(self, like: Sequence[Item]) -> list[Value]:
        return [self.fresh(part.type) for part in self.parts(like)]

    def branch(self, condition: Value, *sides: Callable[[], Sequence[Item]]) -> list[Item]:
        regions, given = zip(*(self.scoped([], "scf.yield", side) for side in sides), strict=True)
        types = [part.type for part in self.parts(given[0])]
        results = self.operation("scf.if", [condition], types, regions=regions)
        for items in given:
            self.flow(items, given[0], results)
        return self.assemble(given[0], results)

    def call(self, function: Op, arguments: Sequence[Item]) -> list[Item]:
        """An early `return` makes a graph of blocks, with no cycle. It becomes nested branches."""
        blocks = function.regions[0]
        exit = len(blocks)

        def successors(number: int) -> list[int]:
            return [int(n) for n in re.findall(r"\^bb(\d+)", blocks[number].ops[-1].text)] or [exit]

        @functools.cache
        def post_dominators(number: int) -> list[int]:
            """Itself, and then the blocks that every path from it reaches, in order."""
            if number == exit:
                return [exit]
            first, *others = map(post_dominators, successors(number))
            return [number, *(n for n in first if all(n in other for other in others))]

        def follow(number: int, items: Sequence[Item], stop: int) -> list[Item]:
            while number != stop:
                items = self.run(blocks[number], items)
                targets, number = successors(number), post_dominators(number)[1]
                if len(targets) == 2:
                    condition, split = items[0], 1 + len(blocks[targets[0]].arguments)
                    assert isinstance(condition, Value)
                    items = self.branch(
                        condition,
                        functools.partial(follow, targets[0], items[1:split], number),
                        functools.partial(follow, targets[1], items[split:], number),
                    )
            return list(items)

        return follow(0, arguments, exit)


def call(t: Translator, op: Op, *arguments: Item) -> list[Item]:
    return t.call(t.module.functions[op.native.get_flat_symbol_ref_attr("callee")], arguments)


def if_else(t: Translator, op: Op, condition: Value) -> list[Item]:
    def side(blocks: list[Block]) -> list[Item]:
        return t.run(blocks[0], []) if blocks else []

    return t.branch(condition, *(functools.partial(side, blocks) for blocks in op.regions))


def for_loop(t: Translator, op: Op, first: Value, end: Value, step: Value, *initial: Item) -> Any:
    block = op.regions[0][0]
    # Only the load partition fetches ahead with TMA, so such a loop is specialized unasked.
    own = {inner.name for inner in block.ops}
    products = {"tt.dot", "tt.dot_scaled"}
    wants_tma = own & products and own & {"tt.descriptor_load", "tt.descriptor_gather"}
    is_marked = not t.is_in_marked_loop and bool("tt.warp_specialize" in op.text or wants_tma)
    outer = t.stages, t.is_in_marked_loop
    t.is_in_marked_loop |= is_marked
    if (asked := op.number("tt.num_stages")) is not None:
        t.stages = asked
    attributes = [f"tile.stages = {min(max(t.stages, 1), _MOST_STAGES)} : i32"]
    attributes += ["tile.specialize"] * is_marked
    attributes += ["tile.single_accumulator"] * ("tt.disallow_acc_multi_buffer" in op.text)

    index, carried = t.fresh(first.type), t.variables(initial)
    body, following = t.scoped(
        [index, *carried], "scf.yield", lambda: t.run(block, [index, *t.assemble(initial, carried)])
    )
    t.stages, t.is_in_marked_loop = outer
    operands = [first, end, step, *t.parts(initial)]
    types = [part.type for part in carried]
    results = t.operation("scf.for", operands, types, ", ".join(attributes), [body])
    for items in (initial, following):
        t.flow(items, initial, carried)
        t.flow(items, initial, results)
    return t.assemble(initial, results)


def while_loop(t: Translator, op: Op, *initial: Item) -> list[Item]:
    (test,), (block,) = op.regions
    tested = t.variables(initial)
    before, (_, *passed) = t.scoped(
        tested, "scf.condition", lambda: t.run(test, t.assemble(initial, tested))
    )
    carried = t.variables(passed)
    after, following = t.scoped(
        carried, "scf.yield", lambda: t.run(block, t.assemble(passed, carried))
    )
    types = [part.type for part in carried]
    results = t.operation("scf.while", t.parts(initial), types, regions=[before, after])
    for items in (initial, following):
        t.flow(items, initial, tested)
    for variables in (carried, results):
        t.flow(passed, passed, variables)
    return t.assemble(passed, results)


def combine(t: Translator, op: Op, *inputs: Value) -> list[Value]:
    """A reduction or a scan."""
    block = op.regions[0][0]
    sides = [t.fresh(type) for type in block.types]
    body, _ = t.scoped(sides, "tile.yield", lambda: t.run(block, sides))
    reverses = op.name == "tt.scan" and op.native.get_bool_attr("reverse")
    attributes = f"axis = {op.number('axis')}" + ", reverse" * reverses
    return t.operation(op.name.replace("tt.", "tile."), inputs, op.types, attributes, [body])
