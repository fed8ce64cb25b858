"""A few cases from every generator. `python -m tests.differential` runs more, or repeats one."""

import os
import re
import subprocess

import pytest

from tests.differential.case import GENERATORS
from tests.differential.harness import Harness

# Static and dynamic shapes, in the default and the exact mode.
SEEDS = [0, 1, 4, 6, 2, 5, 3, 7]

# LiteRT's package lacks MediaPipe's operators. tests/import/test_without_oracle.py checks them.
WITHOUT_ORACLE = {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"}


@pytest.fixture(scope="module")
def harness(tflite_library):
    with Harness(tflite_library, threads="2") as harness:
        yield harness


@pytest.mark.parametrize("key", GENERATORS)
def test_matches_litert(harness, key):
    rounds = range(GENERATORS[key].weight)
    tally = harness.run(key, [seed + 12 * i for i in rounds for seed in SEEDS])
    assert not tally.failed, "\n".join(f"python -m tests.differential {f}" for f in tally.failed)
    assert tally.passed > len(tally.refused), "\n".join(tally.refused)


@pytest.mark.parametrize("key", [key for key in GENERATORS if "/" not in key])
def test_survives_damage(harness, key):
    assert not harness.run_damaged(key, [0]).failed


def test_every_operator_has_a_generator(build_dir):
    compiler = os.environ.get("HEDDLE_COMPILER", build_dir / "bin" / "heddle-compile")
    table = subprocess.check_output([compiler, "--list-operators"], text=True)
    operators = set(re.findall(r"^\| `(.+?)`", table, re.MULTILINE))
    assert "CONV_2D" in operators
    assert operators - {key.partition("/")[0] for key in GENERATORS} == WITHOUT_ORACLE


def test_sizes_that_follow_an_axis_from_data_do_not_overflow(harness):
    assert harness.run("SPLIT_V", [2018]).passed == 1


def test_a_window_larger_than_a_resized_input_gives_an_empty_result(harness):
    assert harness.run("REDUCE_WINDOW", [1022, 1031]).passed == 2
