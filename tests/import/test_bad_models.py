"""A model that is damaged, contradicts itself or passes a limit gets an error that says why."""

import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.tflite_builder import Model, Quantization, options, sparsity

ROOT = Path(__file__).parents[2]


class Layer:
    """A sound model of one convolution, for a fault to spoil."""

    def __init__(self):
        self.model = Model()
        self.graph = graph = self.model.main
        self.x = graph.input([1, 5, 5, 2], name="image")
        self.filter = graph.constant(np.ones((4, 3, 3, 2), "float32"), name="filter")
        self.bias = graph.constant(np.float32([3, 1, 4, 2]))
        self.options = options("Conv2D", strideW=1, strideH=1)
        self.y = graph.tensor("float32")
        graph.output(graph.op("CONV_2D", [self.x, self.filter, self.bias], self.y, self.options))
        self.op = graph.table.operators[0]

    def call(self, graph, callee):
        settings = options("StableHLOComposite", name="f", decompositionSubgraphIndex=callee)
        x = graph.table.inputs[0]
        result = graph.op("STABLEHLO_COMPOSITE", [], graph.tensor("float32"), settings)
        graph.table.operators[-1].inputs = [x]
        return result

    def chain(self, depth, calls):
        """Subgraphs that each call the next one several times."""
        graph = self.graph
        for _ in range(depth):
            callee = self.model.subgraph()
            callee.output(callee.input([1]))
            for _ in range(calls):
                self.call(graph, callee.index)
            graph = callee


def change(find, **fields):
    return lambda layer: vars(find(layer)).update(fields)


def on_filter(**fields):
    return change(lambda layer: layer.filter.table, **fields)


def on_input(**fields):
    return change(lambda layer: layer.x.table, **fields)


def on_op(**fields):
    return change(lambda layer: layer.op, **fields)


def on_options(**fields):
    return change(lambda layer: layer.options, **fields)


def scaled(scales, axis):
    return lambda layer: layer.graph.tensor("int8", [4, 2], Quantization(scales, 0, axis))


def sparse(segments, columns):
    return on_filter(shape=[2, 4], sparsity=sparsity(2, segments, columns, (1, 1)))


def add_unknown_operators(layer):
    for name in ["Mystery", "FlexErf", "edgetpu-custom-op", "STABLEHLO_SORT"]:
        layer.graph.op(name, [layer.y], layer.graph.tensor("float32"))


def pad_and_crop(layer):
    graph, most = layer.graph, 2**31 - 1
    low, high = [most] * 4, [-most] * 4
    edges = options(
        "StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=[0] * 4
    )
    fill = graph.constant(np.float32(5))
    graph.output(graph.op("STABLEHLO_PAD", [layer.y, fill], graph.tensor("float32"), edges))


FAULTS = {
    "schema version 2": change(lambda layer: layer.model.table, version=2),
    "no subgraphs": change(lambda layer: layer.model.table, subgraphs=[]),
    "names tensor 9, but there are 4": on_op(inputs=[0, 9, 2]),
    "names tensor -1": on_op(outputs=[-1]),
    "names operator code 3": on_op(opcodeIndex=3),
    "'filter': it names buffer 70": on_filter(buffer=70),
    "needs 360 bytes, but its buffer has 288": on_filter(shape=[5, 3, 3, 2]),
    "outside the file": change(lambda m: m.model.table.buffers[1], offset=64, size=2**64 - 32),
    "its type 99 is unknown": on_input(type=99),
    "negative size": on_input(shape=[1, -5, 5, 2]),
    "above the limit of 2^31": on_input(shape=[2**30] * 4),
    "rank 17 is above": on_input(shape=[1] * 17),
    "3 scales for dimension 0": scaled([1, 2, 3], 0),
    "names quantized dimension 2": scaled([1, 2], 2),
    "sparse encoding has an index out of range": sparse([0, 1, 2], [0, 4]),
    "sparse encoding has too few segments": sparse([0, 1], [0]),
    "is read, but nothing has computed it": on_op(inputs=[3, 1, 2]),
    "it has 1 inputs, but needs 2": on_op(inputs=[0]),
    "input 1 cannot be omitted": on_op(inputs=[0, -1, 2]),
    "input 0 is bool": on_input(type=6),
    "CONV_2D#0('image' float32[1, 5, 5, 3], 'filter' float32[4, 3, 3, 2]": on_input(
        shape=[1, 5, 5, 3]
    ),
    "must have rank 4": on_input(shape=[5, 5, 2]),
    "stride 0": on_options(strideW=0),
    "dilation 2147483647": on_options(dilationHFactor=2**31 - 1),
    "a window of 9 does not fit in 5": on_options(padding=1, dilationHFactor=4),
    "needs a tensor of shape [2147483648, 2147483652, 2147483652, 2147483651]": pad_and_crop,
    "subgraph 0 calls itself": lambda layer: layer.call(layer.graph, 0),
    "names subgraph 7": lambda layer: layer.call(layer.graph, 7),
    "nest more than 64 deep": lambda layer: layer.chain(70, 1),
    "expand to more than": lambda layer: layer.chain(40, 2),
    "FlexErf (a Flex operator, which needs TensorFlow itself), Mystery (a custom operator, which "
    "the program or a plug-in must register), STABLEHLO_SORT, edgetpu-custom-op (compiled for an "
    "accelerator": add_unknown_operators,
}


@pytest.mark.parametrize("message", FAULTS, ids=lambda message: message[:40])
def test_names_the_fault(compile_graph, message):
    layer = Layer()
    FAULTS[message](layer)
    result = compile_graph(layer.model.serialize())
    assert result.returncode == 1
    assert message in result.stderr


def test_reads_data_from_past_the_flatbuffer(compile_graph):
    layer = Layer()
    buffer = layer.model.table.buffers[layer.bias.table.buffer]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), [], 4097, 16
    result = compile_graph(layer.model.serialize().ljust(4097) + data)
    assert "3.000000e+00, 1.000000e+00, 4.000000e+00, 2.000000e+00" in result.stdout


def test_survives_damage(compile_graph):
    sound = Layer().model.serialize()
    for length in (0, 7, 40, len(sound) // 2):
        assert "TFLite model" in compile_graph(sound[:length]).stderr
    rng = random.Random(0)
    for _ in range(25):
        damaged = bytearray(sound)
        for _ in range(3):
            damaged[rng.randrange(8, len(sound))] = rng.choice([0, 1, 4, 127, 255])
        result = compile_graph(damaged)
        assert result.returncode in (0, 1) and "the compiler failed" not in result.stderr


def test_the_operator_page_is_current(build_dir):
    table = subprocess.check_output(
        [build_dir / "bin/heddle-compile", "--list-operators"], text=True
    )
    assert (ROOT / "docs/guide/operators.md").read_text().endswith("\n\n" + table)
