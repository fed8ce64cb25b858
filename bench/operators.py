"""Times each operator alone beside LiteRT (XNNPACK), on types and shapes that are drawn at random.

python -m bench.operators ['CONV*'...] [--count 3] [--seed 0] [--clock cpu]

The cases are those of the differential tests, stretched. The exit status is 1 if one is slower
than `--worst` allows, fails, or gives other answers than LiteRT.
"""

import argparse
import fnmatch
import math
import random
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert
from heddle import tflite as heddle

from bench import timing
from tests.differential.case import GENERATORS, Case
from tests.differential.engines import Crash, Refusal, Worker, read_litert, run_litert
from tests.differential.harness import difference
from tests.tflite_builder import Model

DRAWS = 6  # For one case, since LiteRT refuses some and others come out too large.


class StretchedCase(Case):  # type: ignore[misc]
    """A case whose sizes are multiplied by factors, which together stay under a random limit."""

    def __init__(self, key: str, draw: int, elements: int) -> None:
        self.elements = elements
        self.room: float = (elements / 8) ** random.Random(f"{key}:{draw}").random() ** 0.6
        # Multiples of 12 are neither exact nor resized.
        super().__init__(key, 12 * draw, Model())

    def stretched(self, size: int, share: float) -> int:
        factor: float = self.room**share
        self.room /= factor
        # Real models mostly have round sizes.
        size = round(size * factor)
        return size - size % 8 if size > 16 and self.chance() else size

    def size(self, low: int, high: int) -> int:
        return self.stretched(self.integer(low, high), self.real(0, 0.5))

    def dim(self, low: int = 1, high: int = 6) -> int:
        drawn: int = self.integer(low, high)
        return self.stretched(drawn, self.real(0.2, 0.6)) if high > 3 else drawn

    def shape(self, low: int = 0, high: int = 4, *, empty: bool = False) -> list[int]:
        rank = self.integer(max(low, min(high, 1)), high)
        sizes = [self.stretched(self.integer(1, 4), self.real(0, 0.6)) for _ in range(rank - 1)]
        sizes = self.shuffled(sizes) + [self.stretched(self.integer(1, 8), 0.9)] * (rank > 0)
        return list(self.shuffled(sizes) if self.chance(0.3) else sizes)

    def tensor(self, shape: list[int], *arguments: Any, **details: Any) -> Any:
        """The first is an input, or there would be nothing to compute."""
        make = self.constant if self.inputs and all(shape) and self.chance() else self.input
        return make(shape, *arguments, **details)

    def constant(self, shape: list[int], *arguments: Any, **details: Any) -> Any:
        self.check_size(shape)
        return super().constant(shape, *arguments, **details)

    def check_size(self, shape: Any) -> None:
        if math.prod(map(int, shape)) > self.elements:
            raise Refusal("too large")


@dataclass
class Job:
    model: bytes
    inputs: list[Any]
    wanted: list[Any]
    description: str


def loaded(module: Any, model: bytes, inputs: list[Any], **arguments: Any) -> Any:
    interpreter = module.Interpreter(model_content=model, **arguments)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        if array.size:
            interpreter.set_tensor(details["index"], array)
    return interpreter


def outputs_of(interpreter: Any) -> list[Any]:
    interpreter.invoke()
    return [read_litert(interpreter, details) for details in interpreter.get_output_details()]


def draw_job(key: str, draw: int, elements: int) -> Job:
    case = StretchedCase(key, draw, elements)
    for shape, _ in case.inputs:
        case.check_size(shape)
    inputs = case.feeds(resize=False)[0]
    if not inputs or any(array.dtype == object for array in inputs):
        raise Refusal("it has no inputs, or takes strings")
    portable = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        plain = loaded(
            litert, case.model.serialize(), inputs, experimental_op_resolver_type=portable
        )
        for details in plain.get_output_details():
            case.check_size(details["shape"])
        wanted = outputs_of(plain)
        for tensor, array in zip(case.outputs, wanted, strict=True):
            case.check_size(array.shape)
            # As a converter would. XNNPACK needs it.
            tensor.table.shape = list(array.shape)
        model = case.model.serialize()
        loaded(litert, model, inputs).invoke()
    except (RuntimeError, ValueError) as error:
        raise Refusal(str(error)) from None

    def listed(arrays: list[Any]) -> str:
        return " ".join(f"{array.dtype}{list(array.shape)}".replace(" ", "") for array in arrays)

    return Job(model, inputs, wanted, f"{listed(inputs[:3])} -> {listed(wanted[:2])}")


def measure(job: Job, settings: argparse.Namespace) -> dict[str, float]:
    task, threads = (job.model, job.inputs), settings.threads
    theirs = loaded(litert, *task, num_threads=threads)
    ours = loaded(heddle, *task, num_threads=threads, heddle_options={"cache-size": 0})
    # The tests check the answers closely. This only makes sure that both did the same work.
    for index, (got, *wanted) in enumerate(
        zip(outputs_of(ours), job.wanted, outputs_of(theirs), strict=True)
    ):
        steps = 2 if got.itemsize == 1 else 64 if got.itemsize == 2 else 0
        if all(difference(got, want, 1e-2, steps) for want in wanted):
            [reference] = run_litert(job.model, [job.inputs], "reference")
            if found := difference(got, reference[index], 1e-2, steps):
                raise ValueError(found)
    return timing.best_seconds({"Heddle": ours.invoke, "LiteRT": theirs.invoke}, settings)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as ADD or 'CONV*'")
    parser.add_argument("--count", type=int, default=3, help="cases for each operator")
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    parser.add_argument("--elements", type=int, default=1 << 20, help="the most in a tensor")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--worst", type=float, default=1.2, help="Heddle's time over LiteRT's")
    parser.add_argument("--save", type=Path, help="a folder for the cases that miss it")
    timing.add_arguments(parser, seconds=0.002)
    return parser.parse_args()


def first_job(drawer: Worker, key: str, seed: int, elements: int) -> Job | None:
    for draw in range(DRAWS * seed, DRAWS * (seed + 1)):
        try:
            job: Job = drawer(key, draw, elements)
        except (Refusal, Crash):
            continue
        return job
    return None


def main() -> int:
    settings = parse_arguments()
    keys = [
        key
        for key in GENERATORS
        if any(fnmatch.fnmatch(key, pattern) for pattern in settings.patterns)
        and not key.startswith("graph/")
    ]
    drawer, timer = Worker(draw_job, quiet=True), Worker(measure, quiet=True)
    ratios, misses = [], []
    print(f"{'Heddle/us':>10} {'LiteRT/us':>10} {'ratio':>6}  case")
    for key in keys:
        for seed in range(settings.seed, settings.seed + settings.count):
            if not (job := first_job(drawer, key, seed, settings.elements)):
                continue
            line = f"{key} --seed {seed}: {job.description}"
            try:
                ours, theirs = timer(job, settings).values()
                ratios.append(ratio := ours / theirs)
                line = f"{ours * 1e6:10.2f} {theirs * 1e6:10.2f} {ratio:6.2f}  {line}"
            except (RuntimeError, ValueError, Refusal, Crash) as error:
                ratio, line = math.inf, f"{'FAILED':>28}  {line}: {error}"
            print(line, flush=True)
            if ratio > settings.worst:
                misses.append((ratio, line))
                if settings.save:
                    settings.save.mkdir(parents=True, exist_ok=True)
                    stem = f"{key.replace('/', '-')}-{seed}"
                    (settings.save / f"{stem}.tflite").write_bytes(job.model)
                    np.savez(settings.save / f"{stem}.npz", *job.inputs)
    drawer.close()
    timer.close()
    if not ratios:
        sys.exit(f"nothing was timed; the operators are: {' '.join(GENERATORS)}")
    print(
        f"\nIn {len(ratios)} cases, Heddle takes {statistics.geometric_mean(ratios):.2f} of"
        f" LiteRT's time in geometric mean. {len(misses)} are over {settings.worst} or fail.",
        *(line for _, line in sorted(misses, reverse=True)),
        sep="\n",
    )
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
