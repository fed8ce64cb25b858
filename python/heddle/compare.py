"""Shows whether Heddle agrees with LiteRT on a model, and how much faster it is on this machine.

examples:
  python -m heddle.compare model.tflite
  python -m heddle.compare model.tflite --threads 4 --input image.npy

The exit status is 0 if the answers agree, 1 if they differ, and 2 if they could not be compared.
HEDDLE_* variables apply, as they do to any program.
"""

import argparse
import importlib.util
import math
import statistics
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from heddle._measure import LITERT_MODULE, Arrays, Case, Tflite, Worker


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration")
    return float(text)


def _read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError(f"{path} is neither a .npy nor a .npz file")
    loaded = np.load(path)
    return [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m heddle.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", type=Path, help="a .tflite file")
    parser.add_argument(
        "--input", type=Path, action="append", default=[], metavar="FILE",
        help="a .npy file for each input in order, or a .npz of them; by default they are random",
    )  # fmt: skip
    parser.add_argument("--threads", type=_positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=_positive, default=7, metavar="N", help="turns for each")
    parser.add_argument("--seconds", type=_seconds, default=0.2, metavar="S", help="in a turn")
    return parser


def _compare(case: Case, threads: int, rounds: int, seconds: float) -> bool:
    with Worker() as heddle, Worker() as litert:
        task = (case.model, threads, case.inputs)
        theirs = litert.start(partial(Tflite, LITERT_MODULE), *task)
        ours = heddle.start(partial(Tflite, "heddle.tflite"), *task)
        error, allowed = case.error(ours.outputs), case.allowed_error(theirs.outputs)
        print(f"{'':40}{'Heddle':>10}{'LiteRT':>10}")
        _print_row("error from LiteRT's portable kernels", error, case.error(theirs.outputs))
        if not error <= allowed:
            print(f"\nThe answers DIFFER: rounding explains a relative error of {allowed:.2g}.")
            return False

        turns: list[list[float]] = [[], []]
        for _ in range(rounds):
            for worker, latencies in zip((heddle, litert), turns, strict=True):
                latencies.append(worker.latency(seconds))
    _print_row("median latency (ms)", *(1e3 * statistics.median(times) for times in turns))
    _print_row("load and first run (ms)", 1e3 * ours.load_seconds, 1e3 * theirs.load_seconds)
    _print_row("peak memory (MiB)", ours.peak_bytes / 2**20, theirs.peak_bytes / 2**20)
    ratios = [slow / fast for fast, slow in zip(*turns, strict=True)]
    print(
        f"\nThe answers agree. Heddle's speed-up with {threads} thread{'s' * (threads > 1)} is"
        f" {statistics.median(ratios):.2f}x ({min(ratios):.2f}x to {max(ratios):.2f}x by round)."
        "\nHeddle's first load of a model compiles it; later ones come from the cache."
    )
    return True


def _print_row(label: str, ours: float, theirs: float) -> None:
    print(f"{label:40}{ours:10.4g}{theirs:10.4g}")


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if importlib.util.find_spec("ai_edge_litert") is None:
        parser.error("LiteRT is not installed: pip install ai-edge-litert")
    try:
        case = Case(arguments.model, [x for file in arguments.input for x in _read_arrays(file)])
        return 0 if _compare(case, arguments.threads, arguments.rounds, arguments.seconds) else 1
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
