"""Random graphs with open sizes, against ONNX Runtime. ONNX_GRAPHS sets how many."""

import os

import heddle.onnx
import numpy as np
import pytest

from tests.onnx.nets import Net, assert_same, reference

HUGE = 2**63 - 1


def moves(net, x, other):
    """Each takes tensors of rank 3 whose sizes are unknown, and gives another."""
    pick, f32 = lambda *choices: choices[net.rng.integers(len(choices))], np.float32
    axis = pick(-3, -2, -1, 0, 1, 2)

    def size():
        return net.Gather(net.Shape(x), [axis])

    def bound():
        return pick(
            lambda: [pick(0, 1, 3, -1, -2, -40, HUGE, -HUGE)],
            lambda: net.Sub(net.Div(size(), 2), 1),
        )()

    def padded(y):
        return net.Pad(y, [1, 0], f32(0.5), [axis])

    def like(y):
        return net.Resize(
            y,
            None,
            None,
            net.Shape(x),
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )

    def some(y):
        return net.Pad(y, net.Concat(net.Max(net.Sub(1, net.Shape(y)), 0), [0, 0, 0], axis=0))

    return [
        lambda: getattr(
            net, pick("Tanh", "Sigmoid", "Relu", "Erf", "Softsign", "HardSwish", "Elu")
        )(x),
        lambda: getattr(net, pick("Add", "Mul", "Max", "Sub"))(x, net.ReduceMean(x, [axis])),
        lambda: net.Where(net.Less(x, f32(0)), net.Neg(x), net.CumSum(x, axis, reverse=pick(0, 1))),
        lambda: net.Transpose(x, perm=net.rng.permutation(3).tolist()),
        lambda: some(
            net.Slice(x, bound(), [pick(2, 5, -1, -3, 99)], [axis], [pick(1, 1, 2, -1, -2)])
        ),
        lambda: some(net.Slice(x, [pick(0, 1, -2)], bound(), [axis])),
        lambda: net.Concat(x, net.Slice(x, [-2], [HUGE], [axis]), axis=axis),
        lambda: net.Pad(
            x, [pick(0, 1, 2), pick(0, 3)], None, [axis], mode=pick("constant", "edge")
        ),
        lambda: net.Pad(padded(x), [1, pick(0, -1)], None, [axis]),
        lambda: net.Reshape(x, pick([0, -1, 1], [1, -1, 1], [-1, 0, 0])),
        lambda: net.Reshape(x, net.Concat([-1], size(), [1], axis=0)),
        lambda: net.Unsqueeze(net.ReduceMax(x, [axis], keepdims=0), [pick(0, 1, 2, -1)]),
        lambda: net.Expand(net.ReduceSum(x, [0]), net.Concat(size(), [1, 1], axis=0)),
        lambda: net.Tile(x, pick([1, 2, 1], [1, 1, 3])),
        lambda: getattr(net, pick("Softmax", "LogSoftmax"))(x, axis=axis),
        lambda: net.Tanh(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))),
        lambda: net.Tanh(
            net.Einsum(x, x, equation=pick("abc,adc->abd", "abc,abc->cba", "...c,...d->...c"))
        ),
        lambda: net.Gather(x, net.Range(-1, net.Squeeze(size()), pick(1, 2)), axis=axis),
        lambda: net.TopK(x, net.Min(size(), 3), axis=axis, largest=pick(0, 1), outputs=2)[0],
        lambda: net.Split(padded(x), net.Concat([1], size(), axis=0), axis=axis, outputs=2)[
            pick(0, 1)
        ],
        lambda: net.MaxPool(x, kernel_shape=[3], pads=[1, 1], strides=[pick(1, 2)]),
        lambda: net.Trilu(x, pick(-1, 0, 1), upper=pick(0, 1)),
        lambda: net.Add(x, net.ReduceMin(like(other), [0, 1, 2])),
        lambda: net.Compress(
            padded(x), net.Equal(net.Mod(net.Range(0, net.Squeeze(size()), 1), 2), 0), axis=axis
        ),
    ]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNX_GRAPHS", "24"))))
def test_a_random_graph(seed):
    net = Net(seed)
    values = [net.input("n", "t", 4), net.input("n", 3, "t")]
    for _ in range(7):
        choices = moves(net, values[-net.rng.integers(1, 3)], net.rng.choice(values).item())
        values.append(choices[net.rng.integers(len(choices))]())
    net.check(values[-3:], *({"n": n, "t": t} for n, t in [(2, 5), (1, 1), (3, 9)]), tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8", "u1"])
def test_extreme_values(dtype):
    net = Net()
    if dtype == "f4":
        values = np.array([0, -0.0, 1, -2.5, 88, -104, 3e38, -3e38, np.inf, -np.inf, np.nan], dtype)
        unary = "Abs Neg Exp Log Sqrt Reciprocal Floor Ceil Round Erf Softplus Relu IsNaN IsInf"
    else:
        limits = np.iinfo(dtype)
        values = np.array([0, 1, 2, 100, limits.max // 2 + 1, limits.max, limits.min], dtype)
        unary = "Abs Sign BitwiseNot"
    x, y = net.input("n", 1, dtype=dtype), net.input("n", dtype=dtype)
    binary = "Add Sub Mul Min Max Less LessOrEqual Equal"
    outputs = [getattr(net, name)(x) for name in unary.split()]
    outputs += [getattr(net, name)(x, y) for name in binary.split()]
    model, feeds = net.model(*outputs).SerializeToString(), {x: values[:, None], y: values}
    got = heddle.onnx.InferenceSession(model).run(None, feeds)
    for ours, theirs in zip(got, reference(model).run(None, feeds), strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=1e-37)
        else:
            assert_same([ours], [theirs])
