"""Writes .litertlm files, and the Protocol Buffers messages in them."""

import struct
import zlib

import flatbuffers

GRAPH, SENTENCEPIECE, LLM_METADATA, HUGGING_FACE, WEIGHTS, EXECUTOR_METADATA = 3, 4, 5, 6, 7, 9


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def message(*fields):
    """Each field is its number and an int, a float, a str or bytes."""
    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += varint(8 * number) + varint(value)
        elif isinstance(value, float):
            data += varint(8 * number + 5) + struct.pack("<f", value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            data += varint(8 * number + 2) + varint(len(payload)) + payload
    return data


def llm_metadata(start=(), stops=(), template="", affixes=(), sampling=(), suppressed=(), length=0):
    """`affixes` are pairs for the user, the model and the system. `sampling` is k, p and the
    temperature."""

    def numbers(tokens):
        return message((1, b"".join(map(varint, tokens))))

    def tokens(given):
        return message((2, given) if isinstance(given, str) else (1, numbers(given)))

    roles = [(n, message((1, before), (2, after))) for n, (before, after) in enumerate(affixes, 1)]
    return message(
        (1, tokens(start)),
        *((2, tokens(stop)) for stop in stops),
        (3, message(*roles)),
        (4, message(*enumerate([2, *sampling], 1)) if sampling else b""),
        (5, length),
        (7, template),
        (9, numbers(suppressed)),
    )


def executor_metadata(time_axes, window):
    """`time_axes` has None for a recurrent state."""
    states = [
        message((3, name), (6, 5) if axis is None else (7, axis))
        for name, axis in time_axes.items()
    ]
    return message((1, message(*((2, state) for state in states), (3, message((3, window))))))


def tokenizer_section(json):
    return len(json).to_bytes(8, "little") + zlib.compress(json)


def header(entries):
    """Each entry is a section's kind, its model type or None, its begin and its end."""
    b = flatbuffers.Builder()

    def table(*fields):
        b.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(b, f"Prepend{kind}Slot")(slot, value, 0)
        return "UOffsetTRelative", b.EndObject()

    def text(value):
        return "UOffsetTRelative", b.CreateString(value)

    def vector(tables):
        b.StartVector(4, len(tables), 4)
        for _, offset in reversed(tables):
            b.PrependUOffsetTRelative(offset)
        return "UOffsetTRelative", b.EndVector()

    def section(kind, role, begin, end):
        items = [table(text("size"), ("Uint8", 5), table(("Uint32", 1)))]
        if role:
            items.append(table(text("model_type"), ("Uint8", 9), table(text(f"tf_lite_{role}"))))
        return table(vector(items), ("Uint64", begin), ("Uint64", end), ("Uint8", kind))

    b.Finish(table(table(vector([])), table(vector([section(*entry) for entry in entries])))[1])
    return b"LITERTLM" + struct.pack("<4IQ", 1, 7, 0, 0, 32 + len(b.Output())) + b.Output()


def container(sections, block=16384, edit=lambda entries: None):
    """Each section is its kind, its model type or None, and its bytes."""
    data, entries = bytearray(block), []
    for kind, role, contents in sections:
        data += bytes(-len(data) % block)
        entries.append([kind, role, len(data), len(data) + len(contents)])
        data += contents
    edit(entries)
    start = header(entries)
    assert len(start) <= block
    return bytes(start + data[len(start) :])
