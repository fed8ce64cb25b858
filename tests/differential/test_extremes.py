"""Random graphs on extreme data and in shared memory, against the plain lowering.

One huge output would excuse any error in the others, so each is held to its own inputs' scale.
"""

import numpy as np
import pytest

from tests.differential.case import Case
from tests.differential.engines import Worker, run_heddle
from tests.differential.harness import difference
from tests.tflite_builder import Model

LOWEST = float(np.finfo("float32").min)
OUTLIERS = [3e3, -1e9, LOWEST, np.inf, -np.inf, np.nan]
SEEDS = {
    "graph/rewritten_convolutions": 12,
    "graph/whole_numbers": 4,
    "graph/long_sums": 6,
    "graph/images": 10,
    "graph/tensors": 10,
}


@pytest.fixture(scope="module")
def heddle():
    worker = Worker(run_heddle)
    yield worker
    worker.close()


def spoiled(rng, arrays, outlier):
    """With one element of the first input replaced, or one whole pixel."""
    first = arrays[0].copy()
    place = tuple(rng.integers(0, first.shape))
    first[place[: rng.choice([max(first.ndim - 1, 1), first.ndim])]] = outlier
    return [first, *arrays[1:]]


def float_cases(key):
    cases = (Case(key, seed, Model()) for seed in range(SEEDS[key]))
    return [case for case in cases if case.outputs[0].dtype == "float32"]


@pytest.mark.parametrize("key", SEEDS)
def test_an_outlier_reaches_only_the_outputs_that_depend_on_it(
    heddle, tflite_library, tmp_path, key
):
    untouched = 0
    for case in float_cases(key):
        clean = case.feeds(resize=True)[-1]
        # Whole weights can cancel a huge number, after it has rounded the other terms.
        outliers = [x for x in OUTLIERS if case.tolerance or not 2**24 < abs(x) < np.inf]
        feeds = [clean, *(spoiled(case.rng, clean, outlier) for outlier in outliers), clean]
        model, options = case.model.serialize(), {"cache-dir": str(tmp_path), "threads": "2"}
        shared = case.integer(0, len(case.outputs) - 1)
        fast = heddle(model, feeds, tflite_library, options, shared)
        plain = heddle(model, feeds, tflite_library, options | {"optimize": "0"})
        for outlier, *results in zip([None, *outliers, "shared memory"], fast, plain, strict=True):
            for got, want, usual in zip(*results, plain[0], strict=True):
                where = f"{case}, with {outlier}"
                same = want == usual
                untouched += same.sum() * (outlier in outliers)
                assert not difference(got[same], want[same], case.tolerance, 0), where
                # Whether a sum near the largest float overflows depends on its order.
                if outlier != LOWEST:
                    tolerance = case.tolerance or 1e-5
                    assert not difference(got[~same], want[~same], tolerance, 0), where
    assert untouched > 100
