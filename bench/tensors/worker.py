"""Measures one engine, in the interpreter that has it, and prints the figures as a line of JSON."""

import argparse
import importlib
import json
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from examples.transformer import setup

MARK = "figures: "
ADDS_IN_ROUND = 300
WARM_STEPS = 3


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_add(engine: Any, rounds: int) -> float:
    """One cached add of 8x8 floats split by rows, in a chain that is waited for at its end."""
    x = engine.place(np.ones((8, 8), np.float32), ("data", None), "data")

    def chain() -> None:
        total = x
        for _ in range(ADDS_IN_ROUND):
            total = total + x
        engine.wait(total)

    chain()
    return float(np.median([seconds(chain) for _ in range(rounds)])) / ADDS_IN_ROUND


def time_steps(engine: Any, config: setup.Config, axis: str, steps: int) -> dict[str, Any]:
    """Whole steps with the mesh's only axis on the data or the model, each read for its loss."""
    initial = {
        name: engine.place(value, setup.parameters(config)[name].spec, axis)
        for name, value in setup.initial_values(config).items()
    }
    batches = [
        [engine.place(part, setup.BATCH_SPEC, axis) for part in setup.batch(config, index)]
        for index in range(WARM_STEPS + steps)
    ]
    figures = {}
    for mode, step in engine.trainers(config, initial).items():
        losses, times = [], []
        for index, (tokens, targets) in enumerate(batches):
            rate = setup.rate(index)
            start = time.perf_counter()
            losses.append(step(tokens, targets, rate))
            times.append(time.perf_counter() - start)
        figures[mode] = {"seconds": float(np.median(times[WARM_STEPS:])), "losses": losses}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module")
    parser.add_argument("--steps", type=int, required=True)
    setup.add_arguments(parser)
    arguments = parser.parse_args()
    config = setup.config_of(arguments)
    engine = importlib.import_module(f"bench.tensors.{arguments.module}")
    figures = {
        "name": engine.NAME,
        "add": time_add(engine, rounds=9),
        "steps": {
            axis: time_steps(engine, config, axis, arguments.steps) for axis in ("data", "model")
        },
    }
    if hasattr(engine, "new_operations"):
        figures["compile"] = {
            name: float(np.median([seconds(run) for run in runs]))
            for name, runs in engine.new_operations()
        }
    if os.environ.get("RANK", "0") == "0":
        print(MARK + json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
