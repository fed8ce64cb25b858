"""Writes .tflite files for tests, without TensorFlow.

model = Model()
graph = model.main
x = graph.input([1, 4], "float32", name="x", signature=[-1, 4])
bias = graph.constant(np.ones(4, "float32"))
graph.output(graph.op("ADD", [x, bias], graph.tensor("float32"), options("Add")))
path.write_bytes(model.serialize())
"""

from dataclasses import dataclass

import flatbuffers
import ml_dtypes  # noqa: F401 (teaches NumPy "bfloat16")
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

# Element types go by NumPy's names, and by these for the ones that it lacks.
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
STRING = "string"


@dataclass(frozen=True)
class Quantization:
    """One scale and zero point, or sequences of them along `axis`."""

    scale: object
    zero_point: object = 0
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    dtype: str
    shape: tuple
    quantization: Quantization | None
    table: schema.TensorT  # For the fields that the builder has no argument for.


def options(table, **fields):
    """An operator's options, by the schema's names: options("Conv2D", strideW=2)."""
    result = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        if not hasattr(result, name):
            raise AttributeError(f"{table}Options has no field {name}")
        setattr(result, name, value)
    return result


def sparsity(rows, segments, columns, block):
    """The encoding of a matrix as `rows` compressed rows of dense blocks."""

    def dense(size):
        return schema.DimensionMetadataT(schema.DimensionType.DENSE, size)

    compressed = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR)
    compressed.arraySegmentsType = schema.SparseIndexVector.Int32Vector
    compressed.arraySegments = schema.Int32VectorT(np.int32(segments))
    compressed.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
    compressed.arrayIndices = schema.Uint8VectorT(np.uint8(columns))
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    levels = [dense(rows), compressed, *(dense(block[axis]) for axis in blocked)]
    return schema.SparsityParametersT(list(range(len(levels))), blocked, levels)


def tensor_type(dtype):
    """The schema's number for an element type."""
    return getattr(schema.TensorType, dtype.upper())


def dtype_of(array):
    return STRING if array.dtype.kind in "OS" else array.dtype.name


def encode(array, dtype):
    """The bytes of a tensor, as TFLite stores them."""
    if dtype == STRING:
        strings = [bytes(item) for item in array.flat]
        offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
        return np.int32([len(strings), *offsets]).tobytes() + b"".join(strings)
    if bits := PACKED_BITS.get(dtype):
        planes = np.unpackbits(array.astype("uint8").reshape(-1, 1), axis=1, bitorder="little")
        return np.packbits(planes[:, :bits], bitorder="little").tobytes()
    return array.astype(dtype).tobytes()


class Subgraph:
    def __init__(self, model, name):
        self.model = model
        self.index = len(model.table.subgraphs)
        self.table = schema.SubGraphT()
        self.table.name = name
        self.table.tensors, self.table.operators = [], []
        self.table.inputs, self.table.outputs = [], []
        model.table.subgraphs.append(self.table)

    def tensor(self, dtype, shape=(), quantization=None, *, name=None, signature=None):
        """A tensor for an operator to write. Most operators work its shape out themselves."""
        index = len(self.table.tensors)
        table = schema.TensorT()
        table.name = name or f"t{index}"
        table.type = tensor_type(dtype)
        table.shape = [int(size) for size in shape]
        table.shapeSignature = signature
        table.hasRank = True
        if quantization:
            table.quantization = schema.QuantizationParametersT()
            scales = np.atleast_1d(np.float32(quantization.scale))
            table.quantization.scale = scales
            table.quantization.zeroPoint = np.full(len(scales), quantization.zero_point, "int64")
            table.quantization.quantizedDimension = quantization.axis
        self.table.tensors.append(table)
        return Tensor(index, dtype, tuple(shape), quantization, table)

    def input(self, shape, dtype="float32", quantization=None, **details):
        tensor = self.tensor(dtype, shape, quantization, **details)
        self.table.inputs.append(tensor.index)
        return tensor

    def constant(self, array, quantization=None, *, dtype=None, name=None):
        array = np.asarray(array)
        tensor = self.tensor(dtype or dtype_of(array), array.shape, quantization, name=name)
        tensor.table.buffer = self.model.buffer(encode(array, tensor.dtype))
        return tensor

    def variable(self, shape, dtype="float32", quantization=None, **details):
        """A tensor that keeps its value between invocations, such as an LSTM's state."""
        tensor = self.tensor(dtype, shape, quantization, **details)
        tensor.table.isVariable = True
        return tensor

    def op(self, name, inputs, outputs, options=None, *, custom=None, intermediates=(), version=1):
        """Adds an operator and returns `outputs`: a tensor, or a list of them.

        None is an omitted input. A name that is no built-in's is a custom operator's, and `custom`
        holds its options, as bytes or as a dictionary to write as a FlexBuffer.
        """
        table = schema.OperatorT()
        table.opcodeIndex = self.model.operator_code(name, version)
        table.inputs = [tensor.index if tensor else -1 for tensor in inputs]
        table.outputs = [tensor.index for tensor in as_list(outputs)]
        table.intermediates = [tensor.index for tensor in intermediates]
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            union = "Options" if hasattr(schema.BuiltinOptions, kind) else "Options2"
            setattr(table, f"builtin{union}Type", getattr(getattr(schema, f"Builtin{union}"), kind))
            setattr(table, f"builtin{union}", options)
        if isinstance(custom, dict):
            custom = flexbuffers.Dumps(custom)
        if custom is not None:
            table.customOptions = np.frombuffer(custom, "uint8")
        self.table.operators.append(table)
        return outputs

    def output(self, *tensors):
        self.table.outputs += [tensor.index for tensor in tensors]

    def signature(self, key, inputs, outputs):
        """Exports this subgraph. `inputs` and `outputs` map the callers' names to tensors."""

        def entries(tensors):
            return [schema.TensorMapT(name, tensor.index) for name, tensor in tensors.items()]

        self.model.table.signatureDefs.append(
            schema.SignatureDefT(entries(inputs), entries(outputs), key, self.index)
        )


def as_list(tensors):
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


class AlignedBuffer(schema.BufferT):
    """LiteRT reads constants in place, and the generated writer ignores their alignment."""

    def Pack(self, builder):
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class Model:
    def __init__(self):
        self.table = schema.ModelT()
        self.table.version = 3
        self.table.buffers = [schema.BufferT()]
        self.table.subgraphs, self.table.operatorCodes, self.table.signatureDefs = [], [], []
        self.codes = {}
        self.main = self.subgraph("main")

    def subgraph(self, name=None):
        return Subgraph(self, name)

    def buffer(self, data):
        self.table.buffers.append(AlignedBuffer(np.frombuffer(data, "uint8")))
        return len(self.table.buffers) - 1

    def operator_code(self, name, version):
        if (name, version) not in self.codes:
            self.codes[name, version] = len(self.codes)
            code = schema.OperatorCodeT()
            code.version = version
            code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            if code.builtinCode == schema.BuiltinOperator.CUSTOM:
                code.customCode = name
            self.table.operatorCodes.append(code)
        return self.codes[name, version]

    def serialize(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.table.Pack(builder), b"TFL3")
        return bytes(builder.Output())
