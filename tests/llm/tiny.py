"""Tiny language models with random weights, in the forms that litert-torch exports."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

from tests.llm import container
from tests.tflite_builder import Model, Quantization, encode, options

HIDDEN, HEAD, INNER = 64, 16, 96


@dataclass(frozen=True)
class Design:
    # A letter for each: attention to (G)lobal or (L)ocal keys, or a (R)ecurrent state.
    layers: str = "GG"
    weights: str = "float32"
    is_dequantized: bool = False  # The same weights as floats, so that activations stay floats.
    heads: int = 4
    key_heads: int = 2
    vocabulary: int = 96
    context: int = 64
    prefills: tuple = (16,)
    is_tied: bool = True
    activation: str = "SILU"
    has_bias: bool = False
    softcap: float = 0
    key_scale: float = 1  # These two change only what the caches hold.
    value_scale: float = 1
    mask: str | None = "float32"  # With None, the graph makes its own.
    window: int = 0
    has_local_mask: bool = False  # Otherwise the graph narrows the global one.
    ring: int = 0  # The local caches' length.
    is_time_first: bool = False  # Caches are [1, T, heads, size], as the older converter has them.
    embedders: tuple = ()  # The inputs that come from sections of their own.
    has_per_layer_input: bool = False
    has_range: bool = False
    shows_every_bit: bool = False  # The logits are noise, which their last bits change.

    def states(self):
        """Each one's shape and time axis."""
        states = {}
        for layer, kind in enumerate(self.layers):
            slots = self.ring if kind == "L" and self.ring else self.context
            keys, values = f"kv_cache_k_{layer}", f"kv_cache_v_{layer}"
            if kind == "R":
                states[f"kv_cache_c_{layer}"] = [1, 1, HIDDEN], None
            elif self.is_time_first:
                states[keys] = states[values] = [1, slots, self.key_heads, HEAD], 1
            else:
                states[keys] = [1, self.key_heads, slots, HEAD], 2
                states[values] = [1, self.key_heads, HEAD, slots], 3
        return states


def random(name, *shape):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, "float32")


class Writer:
    """Operators that work out their results' shapes."""

    def __init__(self, design, graph):
        self.design, self.graph = design, graph

    def op(self, name, inputs, /, shape=None, dtype=None, table=None, **fields):
        inputs = [
            self.graph.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs
        ]
        if shape is None:
            shape = np.broadcast_shapes(*(x.shape for x in inputs))
        result = self.graph.tensor(dtype or inputs[0].dtype, shape)
        return self.graph.op(name, inputs, result, table and options(table, **fields))

    def add(self, x, y):
        return self.op("ADD", [x, y], table="Add")

    def mul(self, x, y):
        return self.op("MUL", [x, np.float32(y) if np.isscalar(y) else y], table="Mul")

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, np.int32(shape)], shape)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, np.int32(order)], [x.shape[axis] for axis in order])

    def slice(self, x, axis, begin, size):
        start, shape = [0] * len(x.shape), list(x.shape)
        start[axis], shape[axis] = begin, size
        return self.op("SLICE", [x, np.int32(start), np.int32(shape)], shape)

    def concat(self, parts, axis):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", parts, shape, table="Concatenation", axis=axis)

    def product(self, x, y):
        shape = [*np.broadcast_shapes(x.shape[:2], y.shape[:2]), x.shape[2], y.shape[2]]
        return self.op("BATCH_MATMUL", [x, y], shape, table="BatchMatMul", adjY=True)

    def shared(self, array, quantization=None, dtype=None):
        """A constant whose buffer all signatures share."""
        tensor = self.graph.tensor(dtype or array.dtype.name, array.shape, quantization)
        model, data = self.graph.model, encode(array, tensor.dtype)
        known = model.__dict__.setdefault("shared_buffers", {})
        tensor.table.buffer = known.get(data) or known.setdefault(data, model.buffer(data))
        return tensor

    def matrix(self, name, rows, columns):
        values = random(name, rows, columns) / np.float32(columns**0.5)
        if self.design.weights == "int8":
            scales = abs(values).max(1) / 127
            steps = np.int8((values / scales[:, None]).round())
            if self.design.is_dequantized:
                return self.shared(steps * scales[:, None])
            return self.shared(steps, Quantization(scales))
        if self.design.weights == "float32":
            return self.shared(values)
        blocks = values.reshape(rows, -1, 32)
        scales = np.float16(abs(blocks).max(2) / 7)
        steps = np.int8((blocks / scales[..., None]).round()).reshape(rows, columns)
        if self.design.is_dequantized:
            return self.shared(steps * np.float32(scales).repeat(32, 1))
        tensor = self.shared(steps, dtype="int4")
        tensor.table.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(self.shared(scales).index, -1, 32),
        )
        return tensor

    def linear(self, x, name, width, has_bias=False):
        bias = self.shared(random(f"{name} bias", width) / 4) if has_bias else None
        inputs = [x, self.matrix(name, width, x.shape[-1]), bias]
        shape = [*x.shape[:-1], width]
        return self.op("FULLY_CONNECTED", inputs, shape, table="FullyConnected", keepNumDims=True)

    def embed(self, tokens, name):
        rows = tokens.shape[1]
        inputs = [self.reshape(tokens, rows), self.matrix(name, self.design.vocabulary, HIDDEN)]
        found = self.op("EMBEDDING_LOOKUP", inputs, [rows, HIDDEN], "float32")
        return self.reshape(found, 1, rows, HIDDEN)

    def norm(self, x, name):
        body = Writer(self.design, self.graph.model.subgraph("odml.rms_norm.impl"))
        value, gain = body.graph.input(x.shape), body.graph.input([HIDDEN])
        mean = body.op(
            "MEAN", [body.mul(value, value), np.int32([2])], x.shape[:2], table="Reducer"
        )
        mean = body.reshape(body.add(mean, np.float32(1e-5)), *x.shape[:2], 1)
        body.graph.output(body.mul(body.mul(value, body.op("RSQRT", [mean])), gain))
        return self.op(
            "STABLEHLO_COMPOSITE",
            [x, self.shared(1 + random(name, HIDDEN) / 8)],
            table="StableHLOComposite",
            name="odml.rms_norm",
            decompositionSubgraphIndex=body.graph.index,
            compositeAttributes=list(flexbuffers.Dumps({"epsilon": 1e-5})),
        )


class Step(Writer):
    """A prefill or decode signature."""

    def __init__(self, design, graph, key, rows):
        super().__init__(design, graph)
        self.rows, self.inputs, self.outputs = rows, {}, {}
        self.positions = self.input("input_pos", [rows], "int32")
        self.start = self.reshape(self.slice(self.positions, 0, 0, 1))
        if design.has_range:
            self.start = self.reshape(
                self.slice(self.input("param_tensor", [1, 1, 1, 7], "int32"), 3, 0, 1)
            )
        for name, (shape, _) in design.states().items():
            self.input(name, shape)
        self.masks = self.make_masks()
        angles = self.op("CAST", [self.reshape(self.positions, 1, rows, 1)], dtype="float32")
        angles = self.mul(angles, np.float32(100 ** -(np.arange(0, HEAD, 2) / HEAD)))
        angles = self.concat([angles, angles], 2)
        self.cos, self.sin = self.op("COS", [angles]), self.op("SIN", [angles])

        x = self.embedding("embeddings")
        extra = self.embedding("per_layer_embeddings") if design.has_per_layer_input else None
        for layer, kind in enumerate(design.layers):
            mix = self.recur if kind == "R" else self.attend
            x = self.add(x, mix(self.norm(x, f"first norm {layer}"), layer))
            if key != "decode" and layer == len(design.layers) - 1:
                break
            x = self.add(x, self.feed_forward(self.norm(x, f"second norm {layer}"), layer))
            x = self.add(x, extra) if extra else x
        if key == "decode":
            head = "embeddings" if design.is_tied else "head"
            logits = self.linear(self.norm(x, "last norm"), head, design.vocabulary)
            if design.shows_every_bit:
                logits = self.mul(self.op("SIN", [self.mul(logits, 2**26)]), 4)
            self.outputs["logits"] = logits
        graph.output(*self.outputs.values())
        graph.signature(key, self.inputs, self.outputs)

    def input(self, name, shape, dtype="float32"):
        if name not in self.inputs:
            self.inputs[name] = self.graph.input(shape, dtype, name=name)
        return self.inputs[name]

    def embedding(self, name):
        if name in self.design.embedders:
            return self.input(name, [1, self.rows, HIDDEN])
        return self.embed(self.input("tokens", [1, self.rows], "int32"), name)

    def make_masks(self):
        design = self.design
        queries = self.reshape(self.positions, 1, 1, self.rows, 1)
        keys = np.arange(design.context, dtype="int32")

        def added(mask):
            if mask.dtype != "bool":
                return mask
            return self.op("SELECT_V2", [mask, np.float32(0), np.float32(-1e4)], dtype="float32")

        if design.mask:
            whole = added(self.input("mask", [1, 1, self.rows, design.context], design.mask))
        else:
            whole = added(self.op("LESS_EQUAL", [keys, queries], dtype="bool"))
        if design.has_local_mask:
            width = design.ring + self.rows * (self.rows > 1) if design.ring else design.context
            local = added(self.input("local_mask", [1, 1, self.rows, width], design.mask))
        elif design.window:
            is_near = self.op("GREATER", [keys + design.window, queries], dtype="bool")
            local = self.add(added(is_near), whole)
        return {"G": whole, "L": local if design.window else None}

    def heads(self, x, name, count):
        x = self.linear(x, name, count * HEAD, self.design.has_bias)
        return self.transpose(self.reshape(x, 1, self.rows, count, HEAD), 0, 2, 1, 3)

    def rotate(self, x):
        low, high = (self.slice(x, 3, at, HEAD // 2) for at in (0, HEAD // 2))
        turned = self.concat([self.mul(high, -1), low], 3)
        return self.add(self.mul(x, self.cos), self.mul(turned, self.sin))

    def remember(self, name, new, wanted_axis):
        """Writes [1, heads, rows, size] to a cache. Gives the keys or values to attend to."""
        old, (shape, axis) = self.inputs[name], self.design.states()[name]
        orders = {1: (0, 2, 1, 3), 3: (0, 1, 3, 2)}
        update = self.transpose(new, *orders[axis]) if axis in orders else new
        if shape[axis] == self.design.context:
            corner = [self.start if at == axis else np.int32(0) for at in range(4)]
            corner = self.op("PACK", corner, [4], table="Pack", valuesCount=4)
            seen = self.outputs[name] = self.op(
                "DYNAMIC_UPDATE_SLICE", [old, update, corner], shape
            )
        else:
            slot = self.op("FLOOR_MOD", [self.positions, np.int32(shape[axis])])
            slots = np.arange(shape[axis], dtype="int32").reshape(1, 1, -1, 1)
            routes = self.op(
                "CAST", [self.op("EQUAL", [slots, slot], dtype="bool")], dtype="float32"
            )
            hit = self.op("SUM", [routes, np.int32([3])], [1, 1, shape[axis]], table="Reducer")
            hit = self.reshape(hit, *(size if at == axis else 1 for at, size in enumerate(shape)))
            columns = self.transpose(new, *orders[3])
            written = self.product(*((routes, columns) if axis == 2 else (columns, routes)))
            kept = self.mul(old, self.add(self.mul(hit, -1), np.float32(1)))
            self.outputs[name] = self.add(kept, written)
            seen = self.outputs[name] if self.rows == 1 else self.concat([old, update], axis)
        if axis != 1:
            return seen
        return self.transpose(seen, *((0, 2, 1, 3) if wanted_axis == 2 else (0, 2, 3, 1)))

    def attend(self, x, layer):
        design, group = self.design, self.design.heads // self.design.key_heads
        keys = self.rotate(self.heads(x, f"keys {layer}", design.key_heads))
        values = self.heads(x, f"values {layer}", design.key_heads)
        if design.key_scale != 1:
            keys = self.mul(keys, design.key_scale)
        if design.value_scale != 1:
            values = self.mul(values, design.value_scale)
        keys = self.remember(f"kv_cache_k_{layer}", keys, 2)
        values = self.remember(f"kv_cache_v_{layer}", values, 3)
        queries = self.rotate(self.heads(x, f"queries {layer}", design.heads))
        queries = self.mul(queries, HEAD**-0.5 / design.key_scale)
        queries = self.reshape(queries, 1, design.key_heads, group * self.rows, HEAD)
        scores = self.product(queries, keys)
        if design.softcap:
            scores = self.op("TANH", [self.mul(scores, 1 / design.softcap)])
            scores = self.mul(scores, design.softcap)
        mask = self.masks[design.layers[layer]]
        scores = self.add(scores, self.concat([mask] * group, 2) if group > 1 else mask)
        mixed = self.product(self.op("SOFTMAX", [scores], table="Softmax", beta=1.0), values)
        if design.value_scale != 1:
            mixed = self.mul(mixed, 1 / design.value_scale)
        mixed = self.transpose(self.reshape(mixed, 1, design.heads, self.rows, HEAD), 0, 2, 1, 3)
        return self.linear(
            self.reshape(mixed, 1, self.rows, design.heads * HEAD), f"out {layer}", HIDDEN
        )

    def recur(self, x, layer):
        """Each token also gets the one before it."""
        name = f"kv_cache_c_{layer}"
        both = self.concat([self.inputs[name], x], 1)
        self.outputs[name] = self.slice(both, 1, self.rows, 1)
        return self.linear(self.add(x, self.slice(both, 1, 0, self.rows)), f"out {layer}", HIDDEN)

    def feed_forward(self, x, layer):
        gate = self.linear(x, f"gate {layer}", INNER)
        if self.design.activation == "SILU":
            gate = self.mul(gate, self.op("LOGISTIC", [gate]))
        else:
            gate = self.op("GELU", [gate], table="Gelu", approximate=True)
        inner = self.mul(gate, self.linear(x, f"up {layer}", INNER))
        return self.linear(inner, f"down {layer}", HIDDEN)


def graphs(design):
    model = Model()
    steps = {f"prefill_{rows}": rows for rows in design.prefills} | {"decode": 1}
    subgraphs = [model.main, *(model.subgraph() for _ in design.prefills)]
    for graph, (key, rows) in zip(subgraphs, steps.items(), strict=True):
        Step(design, graph, key, rows)
    return model


def embedder(design, name):
    model = Model()
    for graph, key, rows in (
        (model.main, "prefill_embedder_4", 4),
        (model.subgraph(), "decode_embedder", 1),
    ):
        tokens = graph.input([1, rows], "int32")
        result = Writer(design, graph).embed(tokens, name)
        graph.output(result)
        graph.signature(key, {"token_ids": tokens}, {"embeddings": result})
    return model


def sections(design, **metadata):
    axes = {name: axis for name, (_, axis) in design.states().items()}
    yield container.LLM_METADATA, None, container.llm_metadata(**metadata)
    yield container.EXECUTOR_METADATA, None, container.executor_metadata(axes, design.window)
    for name in design.embedders:
        role = name.replace("embeddings", "embedder")
        yield container.GRAPH, role, embedder(design, name).serialize()
    yield container.GRAPH, "prefill_decode", graphs(design).serialize()


def save(design, path, *extra_sections, **metadata):
    if path.suffix == ".tflite":
        path.write_bytes(graphs(design).serialize())
    else:
        path.write_bytes(container.container([*sections(design, **metadata), *extra_sections]))
    return path


def reference(design, tokens):
    """LiteRT's logits after each token. It decodes them one by one with the same weights, in graphs
    that make their own masks and have whole caches, so that it shares nothing with a session."""
    plain = replace(design, prefills=(), mask=None, has_local_mask=False, ring=0, embedders=())
    plain = replace(plain, has_range=False)
    decode = Interpreter(model_content=graphs(plain).serialize()).get_signature_runner("decode")
    states = {name: np.zeros(shape, "float32") for name, (shape, _) in plain.states().items()}
    logits = []
    for position, token in enumerate(tokens):
        states = decode(tokens=np.int32([[token]]), input_pos=np.int32([position]), **states)
        logits.append(states.pop("logits").ravel())
    return np.array(logits)
