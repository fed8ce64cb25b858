"""Custom operators that C++ functions add to a resolver."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from heddle import tflite

from tests.python.test_delegates import run
from tests.tflite_builder import Model

SOURCE = """
#include "tflite/kernels/kernel_util.h"
#include "tflite/mutable_op_resolver.h"
using namespace tflite;
extern "C" void AddTwice(MutableOpResolver* resolver) {
  TfLiteRegistration op{};
  op.invoke = [](TfLiteContext* context, TfLiteNode* node) {
    const TfLiteTensor* x = GetInput(context, node, 0);
    for (int i = 0; i < GetTensorShape(x).FlatSize(); ++i)
      GetOutput(context, node, 0)->data.f[i] = 2 * x->data.f[i];
    return kTfLiteOk;
  };
  resolver->AddCustom("Twice", &op);
}
"""


def with_registerer(registerer):
    model = Model()
    graph = model.main
    twice = graph.op("Twice", [graph.input([2])], graph.tensor("float32", [2]))
    graph.output(graph.op("NEG", [twice], graph.tensor("float32", [2])))
    return tflite.InterpreterWithCustomOps([registerer], model_content=model.serialize())


def test_one_on_heddles_headers_adds_its_operator(build_dir, tmp_path):
    headers = Path(__file__).parents[2] / "api/tflite/include", build_dir / "include"
    flags = ["-std=c++17", "-shared", "-fPIC", "-O1", *(f"-I{folder}" for folder in headers)]
    library = tmp_path / "twice.so"
    subprocess.run(["g++", *flags, "-xc++", "-", "-o", library], input=SOURCE.encode(), check=True)
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    assert run(with_registerer("AddTwice"), np.float32([1, -3]))[0].tolist() == [-2, 6]


@pytest.mark.parametrize(
    ("registerer", "message"),
    [("Absent", "symbol 'Absent'"), ("getpid", "Heddle's headers"), (lambda _: 0, "Heddle's")],
)
def test_any_other_is_refused(registerer, message):
    with pytest.raises(ValueError, match=message):
        with_registerer(registerer)
