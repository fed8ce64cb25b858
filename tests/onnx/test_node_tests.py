"""ONNX's own node tests. ONNX_NODE_STRIDE=1 runs all of them, which takes five minutes."""

import os
import re
import unittest
import warnings
import zlib

import heddle.onnx.backend
import onnx.backend.test
import pytest

STRIDE = int(os.environ.get("ONNX_NODE_STRIDE", "12"))
REFUSALS = (
    "unsupported operators|not supported|must be|cannot|on one path|no zero point|no inputs or"
)

# Tests that hold Heddle to more than the standard asks. ONNX Runtime fails all but the last too.
OTHER_VALUES = {
    "bernoulli|training_dropout(_default)?(_mask)?$": "they expect NumPy's random numbers",
    "logsoftmax_small_log_probability_float(32|64).*_expanded": "the graph loses those digits",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil_mode adds as padding, unlike the other tests"
    ),
    "dft_inverse_opset19": "it allows no rounding error where the result is 0",
    "attention_4d_causal_fp16_expanded": "it rounds to float16 after every node",
}


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return onnx.backend.test.BackendTest(heddle.onnx.backend).test_cases[
            "OnnxBackendNodeModelTest"
        ]


def test_each_is_right_or_refused(node_tests):
    names = [name for name in dir(node_tests) if re.fullmatch("test_.*_cpu", name)]
    chosen = [name for name in names if zlib.crc32(name.encode()) % STRIDE == 0]
    refused, wrong = [], []
    for name in chosen:
        if any(re.search(pattern, name.removesuffix("_cpu")) for pattern in OTHER_VALUES):
            continue
        result = unittest.TestResult()
        node_tests(name).run(result)
        assert not result.skipped
        wrong += [f"{name}: {text[-300:]}" for _, text in result.failures]
        for _, text in result.errors:
            last = text.strip().splitlines()[-1]
            (refused if re.search(REFUSALS, last) else wrong).append(f"{name}: {last}")
    print(*refused, f"{len(refused)} of {len(chosen)} are refused", sep="\n")
    assert not wrong
    # Most of those are on strings, training, ai.onnx.ml and types of under 8 bits.
    assert len(refused) < 0.2 * len(chosen)
