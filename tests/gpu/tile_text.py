"""Writes the text of tile kernels whose arguments are arrays of static shape."""

import math

import numpy as np

NUMPY_TYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}


def tensor(shape, element, layout=None):
    dimensions = "".join(f"{size}x" for size in shape)
    return f"tensor<{dimensions}{element}{', ' + layout if layout else ''}>"


def kernel(name, inputs, outputs, body, warps=4, blocks=1):
    """`inputs` and `outputs` list (shape, element) pairs, which become %in0.. and %out0.."""
    arguments = [
        f"%{side}{position}: !tile.ptr<{element}>"
        for side, arrays in (("in", inputs), ("out", outputs))
        for position, (_, element) in enumerate(arrays)
    ]
    ins, outs = (", ".join(tensor(*array) for array in arrays) for arrays in (inputs, outputs))
    return f"""
func.func @{name}({", ".join(arguments)}) attributes {{tile.warps = {warps},
    heddle.launch = {{inputs = [{ins}], outputs = [{outs}], blocks = {blocks}}}}} {{
{body}
  return
}}
"""


def offsets(name, shape):
    flat = tensor([math.prod(shape)], "i32")
    return f"""
  %{name}_flat = tile.range : {flat}
  %{name} = tile.reshape %{name}_flat : {flat} to {tensor(shape, "i32")}"""


def load(name, pointer, shape, element, layout=None):
    """Defines %name as the whole of a row-major array."""
    plain = tensor(shape, element)
    return f"""{offsets(f"{name}_at", shape)}
  %{name}_plain = tile.load %{pointer}[%{name}_at] : {tensor(shape, "i32")} -> {plain}
  %{name} = tile.convert_layout %{name}_plain : {plain} to {tensor(shape, element, layout)}"""


def store(name, pointer, shape, element, layout=None):
    return f"""{offsets(f"{pointer}_at", shape)}
  tile.store %{name}, %{pointer}[%{pointer}_at] : {tensor(shape, "i32")}
      -> {tensor(shape, element, layout)}"""


def random_layout(rng, shape, warps):
    """Any assignment of index bits to threads, sometimes with copies."""
    free = [1 << bit for bit in rng.permutation(int(math.log2(math.prod(shape))))]
    if rng.random() < 0.4:
        free.sort(reverse=True)
        free = free[: len(free) - rng.integers(4)] or free
    distances = [
        int(free.pop()) if free and rng.random() < 0.9 else 0
        for _ in range(5 + int(math.log2(warps)))
    ]
    return f"#tile.layout<lanes {distances[:5]}, warps {distances[5:]}>"


def random_array(rng, shape, element):
    kind = NUMPY_TYPES[element]
    if element == "i1":
        return rng.random(shape) < 0.5
    if element[0] == "i":
        return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind)
    return rng.standard_normal(shape).astype(kind)
