"""Triton's IR as plain objects.

Its bindings give the structure and the types, but few attributes and locations. Those are read from
the printed form, in which operations end in the order that a walk meets them, each with a `loc`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The tile dialect holds these as bytes, and names their format where it computes with them.
FLOAT8_FORMATS = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}

_PLACE_OR_ALIAS = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)|(#loc\d*)')


class Type(NamedTuple):
    """A scalar has no shape. The kind is "ptr", "descriptor" or, for numbers, empty."""

    element: str
    shape: tuple[int, ...] = ()
    kind: str = ""

    @staticmethod
    def parse(text: str) -> Type:
        shape = tuple(map(int, re.findall(r"(\d+)x", text)))
        element = re.findall(r"bf16|f8\w+|[fi]\d+", text)[0]
        return Type(element, shape, "ptr" if "ptr" in text else "descriptor" * ("desc" in text))

    @property
    def bits(self) -> int:
        return int(re.findall(r"\d+", self.element)[0])

    @property
    def bytes(self) -> int:
        return max(self.bits // 8, 1)

    def of(self, element: str) -> Type:
        return Type(element, self.shape)

    def shaped(self, *shape: int) -> Type:
        return Type(self.element, shape)

    def __str__(self) -> str:
        """In the tile dialect."""
        element = "i8" if self.element in FLOAT8_FORMATS else self.element
        inside = "x".join([*map(str, self.shape), element])
        if self.kind:
            return f"!tile.{self.kind}<{inside}>"
        return f"tensor<{inside}>" if self.shape else inside


class Place(NamedTuple):
    file: str  # With MLIR's escapes.
    line: int
    column: int

    def __str__(self) -> str:
        raw = re.sub(rb"\\([0-9A-F]{2})", lambda m: bytes([int(m[1], 16)]), self.file.encode())
        return f"{raw.decode(errors='replace')}:{self.line}"


@dataclass
class Block:
    arguments: list[int]  # Values are known by numbers.
    types: list[Type]
    ops: list[Op] = field(default_factory=list)


@dataclass
class Op:
    name: str
    operands: list[int]
    results: list[int]
    types: list[Type]
    regions: list[list[Block]]
    text: str  # Its last line, which has the attributes.
    place: Place | None
    native: Any

    def number(self, attribute: str) -> Any:
        """An integer or the case of an enumeration, or None."""
        return self.native.get_int_attr(attribute)


class Module:
    def __init__(self, native: Any, library: str) -> None:
        """Places are the innermost that lie outside the folder `library`."""
        self._native = native  # It owns the operations.
        self._library = library
        self.entry: str = native.get_entry_func_name()
        self.functions: dict[str, Op] = {}
        self.producers: dict[int, Op] = {}

        lines = [line.strip() for line in str(native).split("\n")]
        self._aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        ends = [line for line in lines if re.match(r"[^#].* loc\(#loc\d*\)$", line)][::-1]
        regions: dict[int, dict[int, Block]] = defaultdict(dict)

        def visit(op: Any) -> None:
            name = op.get_name()
            if name == "builtin.module":
                return
            is_implied = name == "scf.yield" and not ends[-1].startswith(name)
            text, _, location = ("" if is_implied else ends.pop()).rpartition(" loc")
            results = [op.get_result(i) for i in range(op.get_num_results())]
            made = Op(
                name,
                [op.get_operand(i).id() for i in range(op.get_num_operands())],
                *_numbers_and_types(results),
                [[*regions[op.get_region(i).id()].values()] for i in range(op.get_num_regions())],
                text,
                next(self._places(location), None),
                op,
            )
            self.producers.update(dict.fromkeys(made.results, made))
            if name == "tt.func":
                self.functions[op.get_str_attr("sym_name")] = made
            block = op.get_block()
            blocks = regions[block.get_parent().id()]
            if block.id() not in blocks:
                arguments = [block.get_argument(i) for i in range(block.get_num_arguments())]
                blocks[block.id()] = Block(*_numbers_and_types(arguments))
            blocks[block.id()].ops.append(made)

        native.walk(visit)
        if len(ends) != 1:
            raise RuntimeError("Triton prints its IR in a form that Heddle does not know")

    def _places(self, location: str) -> Iterator[Place]:
        for file, line, column, alias in _PLACE_OR_ALIAS.findall(location):
            if alias:
                yield from self._places(self._aliases[alias])
            elif not file.startswith(self._library):
                yield Place(file, int(line), int(column))


def _numbers_and_types(values: list[Any]) -> tuple[list[int], list[Type]]:
    return [value.id() for value in values], [Type.parse(str(x.get_type())) for x in values]
