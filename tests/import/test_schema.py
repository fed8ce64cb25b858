"""The schema in core/tflite says what LiteRT's own package does."""

import re
from pathlib import Path
from unittest import mock

import pytest
from ai_edge_litert import schema_py_generated as litert

TEXT = re.sub(r"//.*", "", (Path(__file__).parents[2] / "core/tflite/schema.fbs").read_text())


def declarations(kind):
    pattern = rf"{kind} (\w+)(?: : (\w+))? \{{(.*?)\}}"
    return {
        name: (base, [item.strip() for item in re.split("[,;]", body) if item.strip()])
        for name, base, body in re.findall(pattern, TEXT, re.DOTALL)
    }


ENUMS, UNIONS, TABLES = declarations("enum"), declarations("union"), declarations("table")

# The names that the Python builder gives to scalar types.
SCALARS = {"bool": "Bool", "byte": "Int8", "int": "Int32", "int32": "Int32", "uint": "Uint32"}
SCALARS |= {"long": "Int64", "ulong": "Uint64", "float": "Float32"}
WIDTHS = {"bool": 1, "ubyte": 1, "ushort": 2, "long": 8}


def members(name):
    return {k: v for k, v in vars(getattr(litert, name)).items() if not k.startswith("_")}


def field_of(text):
    """A field's name, type and default, and whether it is deprecated."""
    return re.fullmatch(r"(\w+): (\S+)(?: = (\S+))?( \(deprecated\))?", text).groups()


def builder_call(function):
    """The method and arguments with which one of the package's functions calls its builder."""
    builder = mock.Mock()
    getattr(litert, function)(builder, 0)
    method, arguments, _ = builder.method_calls[0]
    return method, *arguments


@pytest.mark.parametrize("name", ENUMS)
def test_enumerations_match(name):
    assert {member: i for i, member in enumerate(ENUMS[name][1])} == members(name)


@pytest.mark.parametrize("name", UNIONS)
def test_union_members_have_their_numbers(name):
    for position, member in enumerate(UNIONS[name][1], 1):
        table, _, number = member.partition(" = ")
        assert members(name)[table] == int(number or position), table


@pytest.mark.parametrize("table", TABLES)
def test_fields_have_their_slots_types_and_defaults(table):
    slot = 0
    for name, kind, default, deprecated in map(field_of, TABLES[table][1]):
        slot += kind in UNIONS  # A hidden field holds the member's number.
        field = "".join(word[0].upper() + word[1:] for word in name.split("_"))
        if not deprecated:
            scalar = SCALARS.get(ENUMS[kind][0] if kind in ENUMS else kind, "UOffsetTRelative")
            names = members(kind) if kind in ENUMS else {"true": 1, "false": 0}
            value = names[default] if default in names else float(default or 0)
            assert builder_call(f"{table}Add{field}") == (f"Prepend{scalar}Slot", slot, 0, value)
            if kind.startswith("["):
                assert builder_call(f"{table}Start{field}Vector")[1] == WIDTHS.get(kind[1:-1], 4)
        slot += 1
