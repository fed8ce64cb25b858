"""Operands that make no sense get an error that says so, whether they are constants or inputs."""

import numpy as np
import pytest

from tests.differential.engines import Refusal, Worker, run_heddle
from tests.tflite_builder import Model, options

MATRIX = np.ones((3, 4), "float32")
VECTOR = np.ones(3, "float32")
IMAGE = np.ones((1, 3, 4, 2), "float32")

# Name, operands (lists and numbers are int32), options, and part of the message.
CASES = [
    ("RESHAPE", [MATRIX, [5, -1]], None, "element counts"),
    ("RESHAPE", [MATRIX, [-1, -1]], None, "more than one -1"),
    ("TRANSPOSE", [MATRIX, [0, 0]], None, "repeats an axis"),
    ("TRANSPOSE", [MATRIX, [0, 2]], None, r"outside \[-2, 2\)"),
    ("EXPAND_DIMS", [MATRIX, 3], None, r"outside \[-3, 3\)"),
    ("BROADCAST_TO", [MATRIX, [2, 4]], None, "does not broadcast"),
    ("RANGE", [np.float32(0), np.float32(5), np.float32(0)], None, "the step is 0"),
    ("SLICE", [MATRIX, [2, 0], [2, 4]], None, "not lie inside"),
    ("STRIDED_SLICE", [VECTOR, [0], [2], [0]], None, "a stride is 0"),
    ("STRIDED_SLICE", [VECTOR, [3], [4], [1]], options("StridedSlice", shrinkAxisMask=1), "inside"),
    ("SPLIT_V", [MATRIX, [2], 0], None, "sum of the parts"),
    ("MIRROR_PAD", [VECTOR, [[3, 0]]], None, "wider than the input"),
    ("SPACE_TO_BATCH_ND", [IMAGE, [2, 2], [[0, 0], [0, 0]]], None, "multiple of the block"),
    ("BATCH_TO_SPACE_ND", [IMAGE, [1, 1], [[2, 2], [0, 0]]], None, "crops are larger"),
    ("REVERSE_SEQUENCE", [MATRIX, [1, 5, 1]], options("ReverseSequence", seqDim=1), "outside"),
    ("GATHER", [MATRIX, [0, 3]], None, r"outside \[0, 3\)"),
    ("GATHER", [MATRIX, np.int64([2**32])], None, r"outside \[0, 3\)"),
    ("GATHER_ND", [MATRIX, [[1, -1]]], None, "outside"),
    ("EMBEDDING_LOOKUP", [[-1], MATRIX], None, "outside"),
    ("SCATTER_ND", [[[0], [1], [4]], VECTOR, [4]], None, "index is out"),
    ("SEGMENT_SUM", [MATRIX, [0, 2, 2]], None, "no gaps"),
    ("UNSORTED_SEGMENT_SUM", [MATRIX, [0, 2, 1], 2], None, "number of segments"),
]


@pytest.fixture(scope="module")
def heddle():
    worker = Worker(run_heddle)
    yield worker
    worker.close()


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "inputs"])
@pytest.mark.parametrize(
    ("name", "operands", "fields", "message"), CASES, ids=[c[0] for c in CASES]
)
def test_names_the_fault(
    heddle, tflite_library, tmp_path, name, operands, fields, message, constant
):
    model = Model()
    graph = model.main
    arrays = [np.asarray(x, getattr(x, "dtype", "int32")) for x in operands]
    tensors = [
        graph.constant(a) if constant else graph.input(a.shape, a.dtype.name) for a in arrays
    ]
    graph.output(graph.op(name, tensors, graph.tensor("float32"), fields))
    feeds = [[] if constant else arrays]
    with pytest.raises(Refusal, match=f"{name}.*{message}"):
        heddle(model.serialize(), feeds, tflite_library, {"cache-dir": str(tmp_path)})
