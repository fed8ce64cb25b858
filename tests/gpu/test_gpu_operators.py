"""Operators on the emulated GPU, against LiteRT. HEDDLE_TEST_ROUNDS=N tries every generator."""

import os

import pytest

from tests.differential.case import GENERATORS
from tests.differential.harness import Harness
from tests.gpu.harness import TARGETS

# Read now: the fixtures clear every variable of Heddle's.
ROUNDS = int(os.environ.get("HEDDLE_TEST_ROUNDS", "0"))
# Static and dynamic shapes, in the default and the exact mode.
SEEDS = [0, 1, 4, 6]

# One for each kind of kernel, and for each way in which the host takes part.
KERNELS = "ADD CAST CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL MAX_POOL_2D SOFTMAX"
KERNELS += " SUM ARG_MAX CUMSUM TOPK_V2 GATHER SCATTER_ND CONCATENATION PAD RFFT2D"
HOST = "IF WHILE ASSIGN_VARIABLE SVDF WHERE UNIQUE HASHTABLE_FIND SKIP_GRAM NON_MAX_SUPPRESSION_V5"
KEYS = list(GENERATORS) if ROUNDS else f"{KERNELS} {HOST}".split()
CASES = [
    (key, TARGETS[(index + turn) % len(TARGETS)], turn)
    for index, key in enumerate(KEYS)
    for turn in range(ROUNDS or 1)
]


@pytest.mark.parametrize(("key", "target", "turn"), CASES)
def test_matches_litert(emulator, tflite_library, key, target, turn):
    with Harness(tflite_library, target=target) as harness:
        tally = harness.run(key, [12 * turn + seed for seed in SEEDS])
    command = f"LD_LIBRARY_PATH=build/emulator HEDDLE_TARGET={target} python -m tests.differential"
    assert not tally.failed, "\n".join(f"{command} {failure}" for failure in tally.failed)
    assert tally.passed > 0 or ROUNDS, "\n".join(tally.refused)
