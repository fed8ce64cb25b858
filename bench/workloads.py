"""Small programs, each written for NumPy, for tensors, as a TFLite model and in MLIR."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import heddle as hd
import numpy as np

from tests.tflite_builder import Model, options


@dataclass
class Workload:
    inputs: list[Any]
    numpy: Callable[..., Any]
    tensors: Callable[..., Any]
    # An operator's name, and a function from the model's inputs to its operands. Arrays among those
    # are constants. Then its options.
    operator: tuple[str, Callable[..., list[Any]], object] | None = None
    # A linalg operation on %x0, %x1... and %y, whose types are {0}, {1}... and {y}.
    linalg: str | None = None

    def model(self) -> bytes | None:
        """Its signature takes x0, x1... and gives y."""
        if not self.operator:
            return None
        name, operands, settings = self.operator
        model, wanted = Model(), self.numpy(*self.inputs)
        graph = model.main
        inputs = [graph.input(array.shape, array.dtype.name) for array in self.inputs]
        results = [graph.tensor("float32", wanted.shape)]
        results += [graph.tensor("int32", wanted.shape) for _ in range(name == "TOPK_V2")]
        tensors = [
            graph.constant(x) if isinstance(x, np.ndarray | np.generic) else x
            for x in operands(*inputs)
        ]
        graph.op(name, tensors, results, settings)
        graph.output(results[0])
        graph.signature("main", {f"x{i}": x for i, x in enumerate(inputs)}, {"y": results[0]})
        return bytes(model.serialize())


def softmax(xp: Any, x: Any) -> Any:
    exps = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return exps / xp.sum(exps, axis=-1, keepdims=True)


def top_k(x: Any, k: int) -> Any:
    best = np.take_along_axis(x, np.argpartition(x, -k)[:, -k:], -1)
    return np.sort(best)[:, ::-1]


def scatter_add(indices: Any, updates: Any) -> Any:
    result = np.zeros_like(updates)
    np.add.at(result, indices, updates)
    return result


def update_row(state: Any, row: Any) -> Any:
    result = state.copy()
    result[:1] = row
    return result


def workloads(rows: int, columns: int) -> dict[str, Workload]:
    """On a matrix of that shape."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, rows, columns), np.float32)
    weights = rng.standard_normal((columns, min(columns, (1 << 20) // columns)), np.float32)
    flat, k = x.ravel(), min(columns, 10)
    some_rows = rng.integers(0, rows, rows, np.int32)
    places = rng.integers(0, x.size, x.size, np.int32)

    def scan(axis: int) -> Workload:
        return Workload(
            [x],
            lambda x: np.cumsum(x, axis),
            lambda x: hd.cumulative_sum(x, axis=axis),
            ("CUMSUM", lambda x: [x, np.int32(axis)], options("Cumsum")),
        )

    def gather(source: Any, indices: Any) -> Workload:
        return Workload(
            [source, indices],
            lambda x, i: np.take(x, i, 0),
            lambda x, i: hd.take(x, i, axis=0),
            ("GATHER", lambda x, i: [x, i], options("Gather")),
        )

    def scatter(indices: Any, updates: Any) -> Workload:
        return Workload(
            [indices[:, None], updates],
            lambda i, u: scatter_add(i[:, 0], u),
            lambda i, u: hd.scatter(hd.zeros_like(u), i[:, 0], u, combine="add"),
            ("SCATTER_ND", lambda i, u: [i, u, np.array(updates.shape, np.int32)], None),
        )

    return {
        "add": Workload(
            [x, y],
            np.add,
            hd.add,
            ("ADD", lambda a, b: [a, b], options("Add")),
            "linalg.add ins(%x0, %x1 : {0}, {1}) outs(%y : {y})",
        ),
        "matmul": Workload(
            [x, weights],
            np.matmul,
            hd.matmul,
            ("BATCH_MATMUL", lambda a, b: [a, b], options("BatchMatMul")),
            "linalg.matmul ins(%x0, %x1 : {0}, {1}) outs(%y : {y})",
        ),
        "transpose": Workload(
            [x],
            lambda x: x.T.copy(),
            hd.matrix_transpose,
            ("TRANSPOSE", lambda x: [x, np.array([1, 0], np.int32)], None),
            "linalg.transpose ins(%x0 : {0}) outs(%y : {y}) permutation = [1, 0]",
        ),
        "sum": Workload(
            [x],
            lambda x: np.sum(x, 1),
            lambda x: hd.sum(x, axis=1),
            ("SUM", lambda x: [x, np.int32(1)], options("Reducer")),
            "linalg.reduce {{ arith.addf }} ins(%x0 : {0}) outs(%y : {y}) dimensions = [1]",
        ),
        "softmax": Workload(
            [x],
            lambda x: softmax(np, x),
            lambda x: softmax(hd, x),
            ("SOFTMAX", lambda x: [x], options("Softmax", beta=1)),
        ),
        "sort": Workload([x], lambda x: np.sort(x, stable=True), hd.sort),
        "argsort": Workload([x], lambda x: np.argsort(x, stable=True), hd.argsort),
        "top_k": Workload(
            [x],
            lambda x: top_k(x, k),
            lambda x: hd.top_k(x, k)[0],
            ("TOPK_V2", lambda x: [x, np.int32(k)], None),
        ),
        "scan_rows": scan(1),
        "scan_columns": scan(0),
        "gather_rows": gather(x, some_rows),
        "gather": gather(flat, places),
        "scatter_rows": scatter(some_rows, x),
        "scatter": scatter(places, flat),
        "state": Workload(
            [x, y[:1]],
            update_row,
            lambda state, row: hd.concat([row, state[1:]]),
            ("DYNAMIC_UPDATE_SLICE", lambda s, row: [s, row, np.zeros(2, np.int32)], None),
        ),
    }
