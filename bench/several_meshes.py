"""Measures tensors and language models on meshes: python -m bench.several_meshes WHAT [MODEL]

Every device has one thread. `llm` runs under `mpirun -n 2`, and `pipeline` may. A figure is
the median of its rounds.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import heddle as hd
import numpy as np
from heddle.llm import Model

WIDTH, LAYERS, ROWS, MICRO_BATCHES = 512, 4, 4096, 16
ROUNDS, DECODED = 25, 16
Work = Callable[[], object]


def times_of(works: list[Work]) -> np.ndarray:
    """A row for each round, in which they take turns. Work ends when all ranks have done theirs."""
    times = []
    for work in works * (1 + ROUNDS):
        start = time.perf_counter()
        work()
        hd.barrier()
        times.append(time.perf_counter() - start)
    return np.reshape(times, (-1, len(works)))[1:]


def report(what: str, alone: Work, twice: Work, split: Work) -> None:
    """`twice` does the work of `alone` on both cores at once, which shows what two can give."""
    one, both, two = times_of([alone, twice, split]).T
    if hd.process_index() == 0:
        print(
            f"{what} on {hd.process_count()} rank(s): {np.median(two) * 1e3:.0f} ms,",
            f"{np.median(one / two):.2f}x, which is {np.median(both / 2 / two):.0%} of",
            f"the {np.median(2 * one / both):.2f}x of two separate runs;",
            f"best against best, {one.min() / two.min():.2f}x of {2 * one.min() / both.min():.2f}x",
        )


def layers(weights: list[Any], x: hd.Tensor) -> hd.Tensor:
    for w in weights:
        x = hd.tanh(x @ w)
    return x


def weights_on(mesh: hd.Mesh) -> list[hd.Variable]:
    return [hd.Variable(hd.eye(WIDTH, device=mesh)) for _ in range(LAYERS)]


def independent(meshes: list[hd.Mesh]) -> None:
    step = hd.function(layers)
    jobs: list[Work] = [
        functools.partial(step, weights_on(mesh), hd.ones((ROWS, WIDTH), device=mesh))
        for mesh in meshes
    ]
    first, second, together = times_of([*jobs, lambda: [job() for job in jobs]]).T
    print(f"two meshes take {np.median(together / (first + second)):.2f} of their summed time")


def training_step(meshes: list[hd.Mesh], micro_batches: int) -> Work:
    def loss(weights: list[list[Any]], x: hd.Tensor) -> hd.Tensor:
        stages = [functools.partial(layers, own) for own in weights]
        return hd.mean(hd.pipeline(stages, meshes, x, micro_batches=micro_batches) ** 2)

    weights, x = [weights_on(mesh) for mesh in meshes], hd.ones((ROWS, WIDTH), device=meshes[0])
    return functools.partial(hd.function(hd.grad(loss)), weights, x)


def pipeline(meshes: list[hd.Mesh]) -> None:
    whole = [training_step([mesh] * 2, 1) for mesh in meshes]
    split = training_step(meshes, MICRO_BATCHES)
    report("a step of two stages", whole[0], lambda: [step() for step in whole], split)


def mapped_mib() -> int:
    """What this process has touched of compiled modules, which are nearly all weights."""
    mapped, is_module = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if "-" in line.partition(" ")[0]:
            is_module = line.endswith(".heddle")
        elif is_module and line.startswith("Rss:"):
            mapped += int(line.split()[1])
    return mapped >> 10


def language_model_work(path: Path, length: int, mesh: str) -> dict[str, Work]:
    before, model = mapped_mib(), Model(path, threads=1, mesh=mesh)
    tokens = np.random.default_rng(0).integers(0, model.vocabulary_size, length).tolist()
    session = model.session()
    session.feed(tokens)
    print(f"on {mesh}, rank {hd.process_index()} maps {mapped_mib() - before} MiB")

    def decode() -> None:
        session.rewind(length)
        for token in tokens[:DECODED]:
            session.feed([token])

    return {"prefill": lambda: model.session().feed(tokens), "decode": decode}


def language_model(path: Path, length: int) -> None:
    if hd.process_count() != 2:
        raise SystemExit("run this under mpirun -n 2")
    whole, split = (language_model_work(path, length, mesh) for mesh in ("x=1", "x=2"))
    for what, work in whole.items():
        report(what, work if hd.process_index() == 0 else lambda: None, work, split[what])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["independent", "pipeline", "llm"])
    parser.add_argument("model", nargs="?", type=Path, help="a .litertlm file, for llm")
    parser.add_argument("--tokens", type=int, default=512, help="of the prompt")
    arguments = parser.parse_args()
    hd.configure(threads=1)
    whole = hd.Mesh("stage=2")
    if arguments.what == "llm":
        language_model(arguments.model, arguments.tokens)
        return
    measure = independent if arguments.what == "independent" else pipeline
    measure([whole.slice("stage", index) for index in range(2)])


if __name__ == "__main__":
    main()
