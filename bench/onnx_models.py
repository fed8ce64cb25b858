"""Times heddle.onnx beside ONNX Runtime and OpenVINO, and the loads of the first two.

    python -m bench.onnx_models model.onnx... [--threads N]

A model's inputs are those in the .npz file of the same name, or else random with 1 for open sizes.
"""

import argparse
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import heddle.onnx
import numpy as np
import onnxruntime

from bench import timing

Feeds = dict[str, np.ndarray]


def feeds_for(path: Path, session: Any) -> Feeds:
    if path.with_suffix(".npz").exists():
        return dict(np.load(path.with_suffix(".npz")))
    rng = np.random.default_rng(0)
    feeds = {}
    for port in session.get_inputs():
        shape, kind = [n if isinstance(n, int) else 1 for n in port.shape], port.type[7:-1]
        feeds[port.name] = rng.uniform(0, 2, shape).astype("f" if kind == "float" else kind)
    return feeds


def load(module: Any, path: Path, threads: int, **more: Any) -> tuple[Any, float]:
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    start = time.perf_counter()
    return module.InferenceSession(path, options, **more), time.perf_counter() - start


def openvino_call(path: Path, threads: int, feeds: Feeds) -> Callable[[], object]:
    core = importlib.import_module("openvino").Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds)


def measure(path: Path, settings: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as cache:
        options = {"cache-dir": cache}
        cold = load(heddle.onnx, path, settings.threads, heddle_options=options)[1]
        ours, warm = load(heddle.onnx, path, settings.threads, heddle_options=options)
    theirs, their_load = load(onnxruntime, path, settings.threads)
    feeds = feeds_for(path, theirs)
    calls: dict[str, timing.Call] = {
        "Heddle": lambda: ours.run(None, feeds),
        "ONNX Runtime": lambda: theirs.run(None, feeds),
    }
    distance = max(
        np.linalg.norm(np.float64(got) - want) / max(float(np.linalg.norm(want)), 1e-6)
        for got, want in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True)
    )
    if importlib.util.find_spec("openvino"):
        try:
            calls["OpenVINO"] = openvino_call(path, settings.threads, feeds)
        except RuntimeError as error:
            print(f"OpenVINO refuses {path.stem}: {str(error).strip().splitlines()[-1]}")
    best = timing.best_seconds(calls, settings)
    times = ", ".join(f"{name} {seconds * 1e3:.3f} ms" for name, seconds in best.items())
    own = best.pop("Heddle")
    speedup = min(best.values()) / own
    print(f"{path.stem}: {speedup:.2f}x ({times}), relative distance {distance:.1e}")
    print(f"  loads: cold {cold:.2f} s, warm {warm:.3f} s, ONNX Runtime {their_load:.3f} s")
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    timing.add_arguments(parser, seconds=0.3)
    settings = parser.parse_args()
    speedups = [measure(path, settings) for path in settings.models]
    print(f"{statistics.geometric_mean(speedups):.2f}x in geometric mean")


if __name__ == "__main__":
    main()
