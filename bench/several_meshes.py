"""Measures tensors and language models on meshes: python -m bench.several_meshes WHAT [MODEL]

Every device has one thread. `pipeline` and `prefill` also run under `mpirun -n 2`.
"""

import argparse
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import heddle as hd
import numpy as np
from heddle.llm import Model

WIDTH, LAYERS, ROWS, MICRO_BATCHES = 512, 4, 4096, 16


def best_of(work: Callable[[], object], rounds: int = 5) -> float:
    work()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def layers(weights: list[Any], x: hd.Tensor) -> hd.Tensor:
    for w in weights:
        x = hd.tanh(x @ w)
    return x


def weights_on(mesh: hd.Mesh) -> list[hd.Variable]:
    return [hd.Variable(hd.eye(WIDTH, device=mesh)) for _ in range(LAYERS)]


def finished(work: Callable[[], object]) -> float:
    def run() -> None:
        work()
        hd.barrier()

    return best_of(run)


def independent(meshes: list[hd.Mesh]) -> None:
    step = hd.function(layers)
    jobs = [
        functools.partial(step, weights_on(mesh), hd.ones((ROWS, WIDTH), device=mesh))
        for mesh in meshes
    ]
    together = finished(lambda: [job() for job in jobs])
    print(f"two meshes take {together / sum(map(finished, jobs)):.2f} of their summed time")


def training_time(meshes: list[hd.Mesh], micro_batches: int) -> float:
    weights = [weights_on(mesh) for mesh in meshes]

    def loss(weights: list[list[Any]], x: hd.Tensor) -> hd.Tensor:
        stages = [functools.partial(layers, own) for own in weights]
        return hd.mean(hd.pipeline(stages, meshes, x, micro_batches=micro_batches) ** 2)

    step, x = hd.function(hd.grad(loss)), hd.ones((ROWS, WIDTH), device=meshes[0])
    return finished(lambda: step(weights, x))


def pipeline(meshes: list[hd.Mesh]) -> None:
    gain = training_time([meshes[0]] * 2, 1) / training_time(meshes, MICRO_BATCHES)
    if hd.process_index() == 0:
        print(f"two stages on {hd.process_count()} rank(s), forward and backward: {gain:.2f}x")


def prefill(path: Path) -> None:
    ranks = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))
    model = Model(path, threads=1, mesh=f"x={ranks}")
    tokens = np.random.default_rng(0).integers(0, model.vocabulary_size, 257).tolist()
    rate = len(tokens) / best_of(lambda: model.session().feed(tokens))
    status = Path("/proc/self/smaps").read_text().split("\n")
    mapped, is_module = 0, False
    for line in status:
        if "-" in line.partition(" ")[0]:
            is_module = line.endswith(".heddle")
        elif is_module and line.startswith("Rss:"):
            mapped += int(line.split()[1])
    print(f"one of {ranks} rank(s): {rate:.0f} tokens/s, {mapped >> 10} MiB of its module mapped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["independent", "pipeline", "prefill"])
    parser.add_argument("model", nargs="?", type=Path, help="a .litertlm file, for prefill")
    arguments = parser.parse_args()
    if arguments.what == "prefill":
        prefill(arguments.model)
        return
    hd.configure(threads=1)
    whole = hd.Mesh("stage=2")
    measure = independent if arguments.what == "independent" else pipeline
    measure([whole.slice("stage", index) for index in range(2)])


if __name__ == "__main__":
    main()
