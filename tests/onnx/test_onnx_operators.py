"""What ONNX's node tests leave out: open sizes, and the operators of com.microsoft."""

import subprocess

import numpy as np
import pytest
from heddle.onnx import InferenceSession, InvalidArgument

from tests.onnx.nets import Net, modules_in

SIZES = [{"n": 2, "t": 19}, {"n": 1, "t": 40}, {"n": 3, "t": 7}]
f32 = np.float32


@pytest.mark.parametrize("seed", range(10))
def test_windows(seed):
    net = Net(seed)
    rank, pick = int(net.rng.integers(1, 3)), net.rng.choice
    taps = net.rng.integers(1, 4, rank).tolist()
    window = {"strides": net.rng.integers(1, 4, rank).tolist()}
    if seed % 3:
        window["pads"] = [int(pick(size)) for size in taps * 2]
        window["dilations"] = net.rng.integers(1, 3, rank).tolist()
    else:
        window["auto_pad"] = str(pick(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        window["strides"] = np.minimum(window["strides"], taps).tolist()
    groups = int(pick([1, 2, 4]))
    x = net.input("n", 4, "t", *[9] * (rank - 1))
    pool = {"kernel_shape": taps, "ceil_mode": seed % 2, **window}
    outputs = [
        net.Conv(x, net.normal(8, 4 // groups, *taps), net.normal(8), group=groups, **window),
        net.ConvTranspose(x, net.normal(4, 3, *taps), group=groups, **window),
        *net.MaxPool(x, outputs=2, **pool),
        net.AveragePool(x, count_include_pad=seed // 2 % 2, **pool),
    ]
    net.check(outputs, *SIZES)


@pytest.mark.parametrize(("taps", "dilation"), [(2, 1), (3, 5), (5, 2), (7, 3), (11, 1)])
def test_long_filters_at_open_lengths(taps, dilation):
    net = Net()
    x, margin = net.input("n", 64, "t"), taps // 2 * dilation
    y = net.Conv(x, net.normal(64, 64, taps), dilations=[dilation], pads=[margin, margin])
    net.check(net.Add(y, y), *SIZES, {"n": 1, "t": 1})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    net = Net()
    x = net.input("n", 2, "t", 6)
    outputs = [
        net.Resize(x, None, f32([1, 1, *scales]), mode=mode, coordinate_transformation_mode=how)
        for how in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        for scales in [(2, 3), (0.6, 1.7)]
    ]
    doubled = net.Mul(net.Shape(x), [1, 1, 2, 3])
    net.check([*outputs, net.Resize(x, None, None, doubled, mode=mode)], *SIZES)


@pytest.mark.parametrize(
    ("cell", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.9}),
    ],
)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_recurrent_layers(cell, gates, attributes, has_lengths):
    net = Net()
    weights = [net.normal(2, gates * 5, depth) / 2 for depth in (3, 5)]
    x, states = net.input("t", "n", 3), [net.input(2, "n", 5) for _ in range(1 + gates // 4)]
    lengths = net.input("n", dtype="i4", make=lambda n: [7, 3, 0][:n]) if has_lengths else None
    extra = [*states, net.normal(2, 15)] if cell == "LSTM" else states
    layer = {"hidden_size": 5, "direction": "bidirectional", **attributes}
    inputs = [x, *weights, net.normal(2, gates * 10), lengths, *extra]
    net.check(getattr(net, cell)(*inputs, outputs=1 + len(states), **layer), *SIZES)


def test_sizes_that_depend_on_data(empty_cache):
    net = Net()
    x = net.input("n", "t")
    places = net.Transpose(net.NonZero(net.Greater(x, f32(1.5))))
    chosen = net.GatherND(x, places)
    count = net.Cast(net.ReduceMax(net.Abs(x), keepdims=0), to=7)
    counted = net.Range(0, count, 1)
    shape = net.Concat(net.Unsqueeze(count, [0]), [4], axis=0)
    outputs = [
        net.ScatterND(x, places, net.Neg(chosen)),
        net.Add(chosen, net.Compress(x, [True])),
        net.Mul(net.Expand(net.Unsqueeze(counted, [1]), shape), [1, 2, 3, 4]),
        net.Slice(x, [0], net.Unsqueeze(count, [0]), [1]),
        *net.Unique(net.Round(x), outputs=4, sorted=0),
    ]
    net.check(outputs, *SIZES, {"n": 1, "t": 1})
    assert modules_in(empty_cache) == 1


def test_an_open_size_may_turn_out_to_be_one_or_zero():
    net = Net()
    x, y = net.input("a", 3), net.input("b", 3)
    total = net.Add(x, y)
    outputs = [total, net.Slice(total, [-1], [2**62]), net.Reshape(total, [0, 1, 3])]
    net.check(outputs, *({"a": a, "b": b} for a, b in [(4, 4), (4, 1), (1, 5), (0, 0), (2, 2)]))


def test_dimensions_with_other_names_may_have_to_be_equal(empty_cache):
    net = Net()
    past, fresh, mask = net.input("a", "p"), net.input("b", "t"), net.input("c", "all")
    total = net.Add(net.Concat(past, fresh, axis=1), mask)
    sizes = [{"a": n, "b": n, "c": n, "p": p, "t": 3, "all": p + 3} for n, p in [(2, 4), (1, 0)]]
    net.check(total, *sizes)
    assert modules_in(empty_cache) == 1
    net.check(total, sizes[0] | {"c": 1})
    with pytest.raises(InvalidArgument, match="sizes that must broadcast differ: 7 and 8"):
        InferenceSession(net.model(total).SerializeToString()).run(
            None, net.feeds(**sizes[0] | {"all": 8})
        )


def body_of(net, *inputs):
    inner = Net(opset=net.opset)
    return inner, *(inner.input(*shape, dtype=dtype) for dtype, *shape in inputs)


def test_a_loop_that_stops_on_data():
    net = Net()
    x = net.input("t")
    body, step, _, total = body_of(net, ["i8"], ["?"], ["f", "t"])
    grown = body.Add(body.Mul(total, f32(1.5)), body.Abs(x))
    goes_on = body.Less(body.ReduceSum(grown, keepdims=0), f32(100))
    graph = body.graph(goes_on, grown, body.Neg(grown), body.Identity(step))
    start = net.Abs(x)
    outputs = [net.Loop(most, True, start, outputs=3, body=graph) for most in (2, 2**62, None)]
    net.check([name for names in outputs for name in names], *SIZES)


def test_a_loop_that_stops_on_the_shape_of_what_it_grows():
    net = Net()
    body, _, _, tokens = body_of(net, ["i8"], ["?"], ["f", None])
    longer = body.Concat(tokens, f32([1]), axis=0)
    goes_on = body.Less(body.Size(longer), 9)
    graph = body.graph(goes_on, longer, body.ReduceSum(longer))
    net.check(net.Loop(2**63 - 1, True, net.input(2), outputs=2, body=graph))


def test_a_size_of_one_broadcasts_in_a_branch_and_after_a_search():
    net = Net()
    x, y = net.input("n", 3), net.input("t", 3)
    sides = Net(), Net()
    graphs = sides[0].graph(sides[0].Add(x, y)), sides[1].graph(sides[1].Sub(x, y))
    is_positive = net.Greater(net.ReduceSum(x, keepdims=0), f32(0))
    branch = net.If(is_positive, then_branch=graphs[0], else_branch=graphs[1])
    kept = net.Compress(x, net.input("n", dtype="?", make=lambda n: np.arange(n) == 0), axis=0)
    inner = net.Slice(net.Concat(kept, kept, axis=0), [1], [2**63 - 1])
    product = net.MatMul(net.Unsqueeze(kept, [1]), net.normal(5, 3, 2))
    outputs = [branch, net.Add(inner, net.normal(5, 3)), product]
    net.check(outputs, {"n": 4, "t": 4}, {"n": 1, "t": 4}, {"n": 4, "t": 1})


def test_a_rank_that_depends_on_a_size_of_one():
    net = Net()
    net.check(net.Squeeze(net.input("n", 3)), {"n": 1}, {"n": 2}, {"n": 1})


def test_sizes_beside_the_largest_integer():
    net = Net()
    x = net.input("t")
    end = net.Min(net.Sub(net.Shape(x), [5]), [2**63 - 1])
    start = net.Max(net.Sub(net.Shape(x), [9]), [-(2**63)])
    net.check([net.Slice(x, [0], end), net.Slice(x, start, [2**63 - 1])], {"t": 3}, *SIZES)


def test_resize_at_ties_and_on_bytes():
    net = Net()
    modes = "round_prefer_floor", "round_prefer_ceil"
    x = net.input("t")
    ties = [net.Resize(x, None, None, [39], nearest_mode=mode) for mode in modes]
    flat = net.input(1, 1, 30, 30, dtype="u1", make=lambda *shape: np.full(shape, 201))
    smaller = net.Resize(flat, None, None, [1, 1, 7, 11], mode="linear", antialias=1)
    net.check([*ties, smaller], *({"t": t} for t in range(1, 60)))


def test_what_onnx_runtime_leaves_ambiguous_is_refused():
    net = Net()
    queries, keys = net.input(1, 2, 4), net.input(1, 4, 4)
    for make in (
        lambda: net.ms_MultiHeadAttention(queries, keys, keys, num_heads=1, unidirectional=1),
        lambda: net.ms_FusedMatMul(keys, net.normal(4), transA=1),
    ):
        net.nodes.clear()
        model = net.model(make()).SerializeToString()
        with pytest.raises(Exception, match="ambiguous"):
            InferenceSession(model).run(None, net.feeds())


def test_a_loop_builds_a_sequence_of_uneven_parts():
    """This is how PyTorch exports repeat_interleave."""
    net = Net()
    x = net.input("t", 2)
    repeats = net.input("t", dtype="i8", make=lambda t: net.integers(0, 4, t))
    rows = net.SplitToSequence(x, net.Div(net.Add(repeats, 1), net.Add(repeats, 1)))
    body, step, goes_on = body_of(net, ["i8"], ["?"])
    body.inputs.append(parts := body.inputs[0].__class__(name="parts"))
    parts.type.sequence_type.elem_type.tensor_type.elem_type = 1
    shape = body.Concat(body.Unsqueeze(body.Gather(repeats, step), [0]), [2], axis=0)
    longer = body.SequenceInsert("parts", body.Expand(body.SequenceAt(rows, step), shape))
    graph = body.graph(body.Identity(goes_on), longer)
    built = net.Loop(net.SequenceLength(rows), True, net.SequenceEmpty(), body=graph)
    shorter = net.SequenceErase(built, 0)
    net.check([net.ConcatFromSequence(shorter, axis=0), net.SequenceAt(built, -2)], *SIZES)


def test_scan_and_sequence_map():
    net = Net()
    x = net.input("n", "t")
    body, total, column = body_of(net, ["f", "n"], ["f", "n"])
    added = body.Add(total, column)
    scan = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    graph, start = body.graph(added, body.Relu(added)), net.ReduceSum(x, [1], keepdims=0)
    outputs = net.Scan(start, x, outputs=2, body=graph, num_scan_inputs=1, **scan)
    each, part = body_of(net, ["f", "n", None])
    graph = each.graph(each.CumSum(part, 1))
    graph.output[0].type.tensor_type.elem_type = 1
    mapped = net.SequenceMap(net.SplitToSequence(x, 4, axis=1), body=graph)
    net.check([*outputs, net.ConcatFromSequence(mapped, axis=1)], *SIZES)


def test_branches_on_data_and_on_shapes():
    net = Net()
    x = net.input("n", "t")
    sides = [Net() for _ in range(4)]
    graphs = [
        sides[0].graph(sides[0].Concat(x, x, axis=1)),
        sides[1].graph(sides[1].Neg(x)),
        sides[2].graph(sides[2].Squeeze(x, [0])),
        sides[3].graph(sides[3].Identity(x)),
    ]
    is_positive = net.Greater(net.ReduceSum(x, keepdims=0), f32(0))
    is_single = net.Equal(net.Shape(x, end=1), [1])
    outputs = [
        net.If(is_positive, then_branch=graphs[0], else_branch=graphs[1]),
        net.If(is_single, then_branch=graphs[2], else_branch=graphs[3]),
    ]
    net.check(outputs, *SIZES, *SIZES)


def codes(net, *shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return net.integers(limits.min, limits.max + 1, *shape, dtype=dtype)


def small_codes(net, *shape):
    """ONNX Runtime's sums saturate on larger ones."""
    return net.integers(-64, 65, *shape, dtype=np.int8)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_products(dtype):
    net = Net()
    x = net.input("n", 8, "t", dtype=dtype, make=lambda *shape: codes(net, *shape, dtype=dtype))
    left, out = (f32(0.02), dtype(7)), (f32(0.03), dtype(11))
    scales, filter_ = np.abs(net.normal(6)) / 100, small_codes(net, 6, 8, 3)
    right, bias = (scales, np.zeros(6, np.int8)), net.integers(-999, 999, 6, dtype=np.int32)
    rows, matrix = net.Transpose(x, perm=[0, 2, 1]), small_codes(net, 8, 6)
    real = net.Conv(
        net.DequantizeLinear(x, *left),
        net.DequantizeLinear(filter_, *right, axis=0),
        net.DequantizeLinear(bias, scales * left[0], axis=0),
        pads=[1, 1],
    )
    product = net.MatMul(net.DequantizeLinear(rows, *left), net.DequantizeLinear(matrix, *right))
    stored = [
        net.QuantizeLinear(real, *out),
        net.QLinearConv(x, *left, filter_, *right, *out, bias, pads=[2, 0]),
        net.QLinearMatMul(rows, *left, matrix, *right, *out),
        net.ms_QGemm(net.Flatten(rows, axis=2), *left, matrix.T, *right, bias, *out, transB=1),
        net.ms_QLinearAdd(x, *left, x, *out, *out),
        net.ms_QLinearMul(x, *left, x, *out, *out),
        net.ms_QLinearSigmoid(x, *left, *out),
        net.ms_QLinearLeakyRelu(x, *left, *out, alpha=0.3),
        net.ms_QLinearGlobalAveragePool(x, *left, *out),
        net.ms_QLinearAveragePool(x, *left, *out, kernel_shape=[3]),
        net.ms_QLinearConcat(*out, x, *left, x, *out, axis=1),
    ]
    net.check([real, product, net.MatMulInteger(rows, matrix, left[1])], *SIZES)
    net.check(stored, *SIZES, tolerance=1)


def test_dynamic_quantization():
    net = Net()
    x, matrix = net.input("n", "t", 16), small_codes(net, 16, 12)
    stored, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    scales, zeros, bias = np.abs(net.normal(12)) / 50, np.zeros(12, np.int8), net.normal(12)
    layer = [small_codes(net, 1, 16, 20), small_codes(net, 1, 5, 20), *[None] * 5]
    one_step = net.Slice(x, [0], [1])
    outputs = [
        stored,
        net.MatMulInteger(stored, codes(net, 16, 12), zero, np.uint8(100)),
        net.ConvInteger(
            net.Transpose(stored, perm=[0, 2, 1]), codes(net, 4, 16, 3), zero, pads=[1, 1]
        ),
        net.ms_DynamicQuantizeMatMul(x, matrix, scales, zeros, bias),
        net.ms_MatMulIntegerToFloat(stored, matrix, scale, scales, zero, zeros, bias),
        net.ms_QAttention(stored, matrix, bias, scale, scales, None, zero, zeros, num_heads=2),
        net.ms_DynamicQuantizeLSTM(
            one_step, *layer, *[f32([0.01]), np.int8([0])] * 2, hidden_size=5
        ),
    ]
    net.check(outputs, *SIZES, tolerance=1e-3)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_blocks_of_narrow_weights(bits, has_zeros):
    net = Net()
    stored, scales = codes(net, 24, 3, 4 * bits), net.normal(24, 3)
    zeros = codes(net, 24, -(-3 * bits // 8)) if has_zeros else None
    form = {"bits": bits, "block_size": 32}
    ids = net.input("n", "t", dtype="i8", make=lambda *shape: net.integers(-24, 24, *shape))
    outputs = [
        net.ms_MatMulNBits(net.input("n", "t", depth), stored, scales, zeros, K=depth, N=24, **form)
        for depth in (96, 70)
    ]
    outputs.append(net.ms_GatherBlockQuantized(stored.reshape(24, -1), ids, scales, zeros, **form))
    net.check(outputs, *SIZES)


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 16), (8, 64)])
def test_an_input_that_is_rounded_block_by_block(bits, block):
    net, count = Net(), 128 // block
    stored, scales = codes(net, 40, count, block * bits // 8), net.normal(40, count)
    # Whole steps round to themselves, and one scale for the row would lose the small blocks.
    steps = net.integers(-127, 128, 3, 40, count, block)
    steps[..., 0] = 127
    values = (steps * 2.0 ** net.integers(-9, 0, 3, 40, count, 1)).reshape(3, 40, 128)
    x = net.input("n", "t", 128, make=lambda n, t, _: values[:n, :t])
    form = {"K": 128, "N": 40, "bits": bits, "block_size": block, "accuracy_level": 4}
    net.check(net.ms_MatMulNBits(x, stored, scales, **form), *SIZES, {"n": 1, "t": 1})


def test_fused_layers():
    net = Net()
    x, row = net.input("n", "t", 8), lambda: net.normal(8)
    ids = net.input("n", "t", dtype="i4", make=lambda *shape: net.integers(0, 2, *shape))
    tables = [net.normal(rows, 8) for rows in (5, 40, 2)]
    skipped = net.ms_SkipLayerNormalization(x, net.Relu(x), row(), row(), row(), outputs=4)
    image = net.Unsqueeze(net.Transpose(x, perm=[0, 2, 1]), [3])
    outputs = [
        *skipped[::3],
        net.ms_SkipSimplifiedLayerNormalization(x, x, row(), epsilon=1e-3),
        net.SimplifiedLayerNormalization(x, row(), axis=-1),
        *net.ms_EmbedLayerNormalization(ids, ids, *tables, row(), row(), ids, outputs=2),
        net.ms_BiasGelu(x, row()),
        net.ms_FastGelu(x, row()),
        net.ms_QuickGelu(x, alpha=1.3),
        net.ms_FusedMatMul(x, x, alpha=0.5, transB=1),
        net.ms_FusedGemm(
            net.Flatten(x, axis=2),
            net.normal(8, 8),
            row(),
            activation="LeakyRelu",
            activation_alpha=0.2,
        ),
        net.ms_FusedConv(
            image,
            net.normal(8, 8, 1, 1),
            row(),
            image,
            activation="Clip",
            activation_params=[0.0, 2.0],
        ),
    ]
    net.check(outputs, *SIZES)


@pytest.mark.parametrize("causal", [0, 1])
def test_fused_attention(causal):
    net = Net()
    x, weights, bias = net.input("n", "t", 8), net.normal(8, 24) / 3, net.normal(24)
    lengths = net.input("n", dtype="i4", make=lambda n: [7, 3, 1][:n])
    flags = net.input(
        "n", "t", dtype="i4", make=lambda n, t: np.arange(t) % 3 < np.ones((n, 1)) * 2
    )
    past, how = net.input("n", 2, 3, 4), {"num_heads": 2, "unidirectional": causal}
    both = net.Concat(*[net.Unsqueeze(past, [0])] * 2, axis=0)
    outputs = [
        net.ms_Attention(x, weights, bias, lengths, **how),
        net.ms_Attention(x, weights, bias, flags, None, net.input(1, 2, "t", "t"), **how),
        *net.ms_Attention(x, weights, bias, None, both, outputs=2, **how),
        net.ms_MultiHeadAttention(x, net.Relu(x), net.Neg(x), bias, flags, scale=0.3, **how),
        *net.ms_MultiHeadAttention(x, x, x, *[None] * 3, past, past, outputs=3, **how),
    ]
    net.check(outputs, *SIZES)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("window", [-1, 3])
def test_a_decoder_layer_with_a_cache(interleaved, window, empty_cache):
    net = Net()
    queries, keys, values = (net.input(1, "t", 16 * heads) for heads in (4, 2, 2))
    past, angles = net.input(1, 2, "past", 16), net.normal(64, 8)
    mask = net.input(1, "total", dtype="i8", make=lambda *shape: np.ones(shape))
    last = net.Cast(net.Sub(net.ReduceSum(mask, [1]), 1), to=6)
    total = net.Cast(net.Gather(net.Shape(mask), 1), to=6)
    tables = np.cos(angles), np.sin(angles)
    how = {"do_rotary": 1, "rotary_interleaved": interleaved, "local_window_size": window}
    inputs = [queries, keys, values, past, net.Neg(past), last, total, *tables]
    outputs = net.ms_GroupQueryAttention(*inputs, outputs=3, num_heads=4, kv_num_heads=2, **how)
    outputs.append(net.ms_RotaryEmbedding(queries, [5], *tables, interleaved=interleaved))
    steps = [(0, 9), (9, 1), (10, 4), (40, 1)]
    net.check(outputs, *({"past": past, "t": t, "total": past + t} for past, t in steps))
    assert modules_in(empty_cache) == 1


def test_attention_as_pytorch_exports_it(heddle_cli, tmp_path):
    def with_holes(*shape):
        mask = np.triu(np.full(shape, -np.inf), 1)
        mask[3] = -np.inf
        return mask

    def with_a_nan(*shape):
        values = net.normal(*shape)
        values[0, 1, 0, 5] = np.nan
        return values

    net = Net()
    queries, keys = net.input("n", 2, "t", 16), net.input("n", 2, "t", 16)
    flat = net.Reshape(keys, net.Concat([-1], net.Shape(keys, start=2), axis=0))
    shape = net.Gather(net.Shape(keys), [0, 1, 3, 2])
    flipped = net.Reshape(net.Transpose(flat, perm=[0, 2, 1]), shape)
    scores = net.MatMul(net.Mul(queries, f32(0.5)), net.Mul(flipped, f32(0.5)))
    weights = net.Softmax(net.Add(scores, net.input("t", "t", make=with_holes)))
    cleaned = net.Where(net.IsNaN(weights), f32(0), weights)
    mixed = net.MatMul(cleaned, net.input("n", 2, "t", 16, make=with_a_nan))
    net.check(mixed, *SIZES, {"n": 1, "t": 150})
    (tmp_path / "m.onnx").write_bytes(net.model(mixed).SerializeToString())
    command = [heddle_cli, "compile", tmp_path / "m.onnx", "--emit", "graph", "-o", "-"]
    assert "graph.attention" in subprocess.check_output(command, text=True)


def test_detection():
    net = Net()
    corners = net.input("t", 2, make=lambda *shape: net.rng.uniform(-1, 6, shape))
    boxes = net.Concat(corners, net.Add(corners, net.Abs(net.Mul(corners, corners))), axis=1)
    images = net.input("t", dtype="i8", make=lambda t: net.integers(0, 2, t))
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7}
    outputs = [
        net.NonMaxSuppression(net.Unsqueeze(boxes, [0]), net.input(1, 3, "t"), [5], f32([0.3])),
        net.RoiAlign(net.input(2, 3, 8, 9), boxes, images, **bins),
    ]
    net.check(outputs, *SIZES)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode):
    net = Net()
    x, grid = net.input("n", 2, "t", 5), net.input("n", 3, 4, 2)
    outputs = [
        net.GridSample(x, grid, mode=mode, padding_mode=border, align_corners=corners)
        for border in ["zeros", "border", "reflection"]
        for corners in [0, 1]
    ]
    net.check(outputs, *SIZES, {"n": 0, "t": 4})


def test_the_first_opsets_have_their_own_meaning():
    net = Net(opset=9)
    x = net.input("n", 4, "t")
    outputs = [
        net.Softmax(x),
        net.Clip(x, min=-0.5),
        net.Slice(x, starts=[1, -3], ends=[99, -1], axes=[1, 2]),
        net.Pad(x, pads=[0, 1, 2, 0, 0, -1], value=2.0),
        net.Upsample(net.Unsqueeze(x, axes=[2]), f32([1, 1, 2, 1.5]), mode="linear"),
        *net.TopK(x, k=2, outputs=2),
        *net.Split(x, axis=1, split=[1, 3], outputs=2),
        net.ReduceSum(x, axes=[0, 2], keepdims=0),
    ]
    net.check(outputs, *SIZES)
