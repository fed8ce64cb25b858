"""The names that a piece of Python code loads, and how much of their values it can see."""

from __future__ import annotations

import dis
import enum
import functools
from collections.abc import Hashable, Sequence
from types import CodeType
from typing import NamedTuple


class Space(enum.Enum):
    GLOBAL = enum.auto()
    VARIABLE = enum.auto()  # Local, or of a closure.
    ATTRIBUTE = enum.auto()


class Access(enum.Enum):
    WHOLE = enum.auto()
    METADATA = enum.auto()  # As in `x.shape`.
    NOTHING = enum.auto()  # As in `count += 1`, `log.append(x)` and `log[key] = x`.


class Use(NamedTuple):
    """What follows a load: constant subscripts, and then something that sees their result."""

    keys: tuple[Hashable, ...] = ()
    access: Access = Access.WHOLE


class Loads(NamedTuple):
    names: frozenset[tuple[Space, str, Use]]
    imports: frozenset[str]  # Relative ones start with dots.
    is_reflective: bool  # It may load any attribute.


_PLUMBING = {"COPY", "EXTENDED_ARG", "NOP", "PUSH_NULL"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_METADATA = {"shape", "dtype", "ndim", "size"}
_WRITERS = {"append", "appendleft", "extend", "add"}
_REFLECTIVE = {
    *("getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"),
    *("asdict", "astuple", "MATCH_CLASS"),
}


def _use_at(code: Sequence[dis.Instruction], at: int) -> Use:
    """Whatever this does not recognize, as in another version of Python, sees the whole value."""
    keys = []
    while at + 1 < len(code):
        first, second = code[at : at + 2]
        is_constant = first.opname in _CONSTANTS
        operator = second.argrepr if second.opname == "BINARY_OP" else ""
        if is_constant and (second.opname == "BINARY_SUBSCR" or operator == "[]"):
            keys.append(first.argval)
            at += 2
            continue
        attribute = first.argval if first.opname in _ATTRIBUTES else None
        if attribute in _METADATA:
            return Use(tuple(keys), Access.METADATA)
        is_key = is_constant or first.opname in ("LOAD_FAST", "LOAD_DEREF")
        stores = is_key and second.opname == "STORE_SUBSCR"
        if stores or attribute in _WRITERS or (is_constant and operator.endswith("=")):
            return Use(tuple(keys), Access.NOTHING)
        break
    return Use(tuple(keys))


def _named_attribute(code: Sequence[dis.Instruction], at: int) -> str | None:
    """Of a call such as `getattr(a.b, "name", None)`, whose arguments start at `at`."""
    is_simple = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST")
    arguments: list[dis.Instruction] = []
    for step in code[at:]:
        if step.opname in ("PRECALL", "CALL") and step.arg == len(arguments) >= 2:
            name = arguments[1]
            return name.argval if name.opname == "LOAD_CONST" else None
        if step.opname in is_simple:
            arguments.append(step)
        elif step.opname != "LOAD_ATTR" or len(arguments) != 1:
            break
    return None


@functools.lru_cache(maxsize=4096)
def loads_of(code: CodeType) -> Loads:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PLUMBING]
    names: set[tuple[Space, str, Use]] = set()
    imports = set()
    is_reflective = False
    for at, step in enumerate(steps):
        is_lookup = step.opname == "LOAD_GLOBAL" and step.argval in ("getattr", "hasattr")
        if is_lookup and (named := _named_attribute(steps, at + 1)):
            names.add((Space.ATTRIBUTE, named, Use()))
            continue
        is_name = step.opcode in dis.hasname
        is_reflective |= (step.argval if is_name else step.opname) in _REFLECTIVE
        if step.opname == "IMPORT_NAME":
            imports.add("." * steps[at - 2].argval + step.argval)
        elif step.opname in _ATTRIBUTES:
            names.add((Space.ATTRIBUTE, step.argval, _use_at(steps, at + 1)))
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add((Space.GLOBAL, step.argval, _use_at(steps, at + 1)))
        elif "LOAD_FAST" in step.opname or step.opname.endswith("DEREF"):
            if isinstance(step.argval, tuple):
                names.update((Space.VARIABLE, name, Use()) for name in step.argval)
            elif step.opname.startswith("LOAD"):
                names.add((Space.VARIABLE, step.argval, _use_at(steps, at + 1)))
    return Loads(frozenset(names), frozenset(imports), is_reflective)
