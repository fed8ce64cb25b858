"""Times models through Heddle's delegate in stock LiteRT, beside Heddle's own interpreter.

python bench/delegate.py MODEL...
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert
from heddle import tflite

ROUNDS = 5


def prepare(interpreter: Any) -> None:
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    for details in interpreter.get_input_details():
        interpreter.set_tensor(
            details["index"], rng.random(details["shape"]).astype(details["dtype"])
        )
    interpreter.invoke()


def latency(interpreter: Any, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each model and engine")
    args = parser.parse_args()
    delegate = litert.load_delegate(tflite.delegate_library())
    ratios = []
    for model in args.models:
        engines = [
            tflite.Interpreter(model, num_threads=args.threads),
            litert.Interpreter(model, num_threads=args.threads, experimental_delegates=[delegate]),
        ]
        for engine in engines:
            prepare(engine)
        rounds = [[latency(e, args.seconds / ROUNDS) for e in engines] for _ in range(ROUNDS)]
        own, delegated = np.min(rounds, axis=0)
        ratios.append(delegated / own)
        print(f"{model.name:48} {own * 1e3:9.3f} ms {delegated * 1e3:9.3f} ms {ratios[-1]:5.2f}x")
    print(f"delegate / own, geomean: {statistics.geometric_mean(ratios):.3f}x")


if __name__ == "__main__":
    main()
