"""Compares Heddle with LiteRT on the models that convert.py wrote, on their real inputs."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.differential.engines import run_heddle, run_litert

FLOAT_ERROR = 1e-4


def distance(got, want):
    assert got.shape == want.shape, f"got {got.shape}, want {want.shape}"
    return np.linalg.norm(got.astype("float64") - want) / np.linalg.norm(want.astype("float64"))


def matches(path, library):
    sample = dict(np.load(path.with_name(f"{path.stem.removesuffix('_int8')}.npz")))
    answer = sample.pop("answer")
    model, feeds = path.read_bytes(), [list(sample.values())]
    [[theirs]] = run_litert(model, feeds, "optimized")
    with tempfile.TemporaryDirectory() as cache:
        [[ours]] = run_heddle(model, feeds, library, {"cache-dir": cache})
    apart, our_error, their_error = (
        distance(*pair) for pair in [(ours, theirs), (ours, answer), (theirs, answer)]
    )
    # With int8 weights, activations are rounded too, and the least difference changes which way.
    # Two right runs then differ by about as much as each does from the float model.
    passed = our_error <= 1.25 * their_error if "int8" in path.stem else apart <= FLOAT_ERROR
    print(
        f"{'ok' if passed else 'FAIL':4} {path.stem}: {apart:.1e} from LiteRT; from PyTorch, "
        f"Heddle is {our_error:.1e} and LiteRT {their_error:.1e}",
        flush=True,
    )
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--library", type=Path, default="build/lib/libtensorflowlite_c.so")
    arguments = parser.parse_args()
    results = [matches(path, arguments.library.resolve()) for path in arguments.models]
    sys.exit(not all(results))
