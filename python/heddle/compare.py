"""Shows whether Heddle agrees with LiteRT or ONNX Runtime on a model, and how much faster it is.

examples:
  python -m heddle.compare model.tflite
  python -m heddle.compare model.onnx --threads 4 --shape 8,3,224,224
  python -m heddle.compare model.tflite --input cat.png --layers

The exit status is 0 if the answers agree, 1 if they differ, and 2 if they could not be compared.
HEDDLE_* variables apply, as they do to any program.
"""

import argparse
import importlib.util
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from heddle import _native, _operator_drift
from heddle._drift import Drift, Engines, engines_for, variations
from heddle._measure import Arrays, Worker

# The fewest inputs that an engine's drift is judged by.
_SAMPLES = 16

# Those that `heddle run` has too, with what help calls their values.
_INPUT_FLAGS = {
    "--input": "[NAME=]FILE",
    "--shape": "[NAME=]D0,D1",
    "--mean": "X[,X,X]",
    "--scale": "X[,X,X]",
    "--sample-rate": "HZ",
    "--seed": "N",
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m heddle.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", type=Path, help="a .tflite or .onnx file")
    inputs = parser.add_argument_group("inputs, as for `heddle run`; by default they are random")
    for flag, value in _INPUT_FLAGS.items():
        inputs.add_argument(flag, dest=flag, action="append", default=[], metavar=value)
    parser.add_argument("--threads", type=_positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=_positive, default=7, metavar="N", help="turns for each")
    parser.add_argument("--seconds", type=_seconds, default=0.2, metavar="S", help="in a turn")
    parser.add_argument(
        "--layers", action="store_true", help="check each operator alone, in place of the timing"
    )
    return parser


def _read_inputs(model: Path, flags: list[str]) -> list[Arrays]:
    """The inputs of each run, as the `heddle` command reads them."""
    program = Path(str(_native.__file__)).with_name("heddle")
    with tempfile.TemporaryDirectory() as folder:
        command = [str(program), "inputs", str(model.absolute()), "--output-dir", folder, *flags]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        if done.returncode != 0:
            raise ValueError(done.stderr.rpartition("heddle: error: ")[2].strip())
        print(done.stderr, end="", file=sys.stderr)
        runs: dict[int, Arrays] = {}
        for run, position in sorted(
            tuple(map(int, file.stem.split("."))) for file in Path(folder).iterdir()
        ):
            runs.setdefault(run, []).append(np.load(f"{folder}/{run}.{position}.npy"))
    return list(runs.values()) or [[]]


def _samples(engines: Engines, model: Path, given: list[Arrays]) -> list[tuple[Arrays, Arrays]]:
    """The given inputs and variations of them, each with the reference's outputs."""
    reference = engines.reference()
    reference.load(model, 1, given[0])
    # A worker has made a first run, which resource variables would remember.
    reference.run(given[0])
    samples = [(inputs, reference.run(inputs)) for inputs in given]
    for inputs in variations(given, _SAMPLES - len(given)):
        try:
            samples.append((inputs, reference.run(inputs)))
        except RuntimeError:
            continue  # The model does not take every arrangement of its values.
    return samples


def _compare(engines: Engines, given: list[Arrays], settings: argparse.Namespace) -> bool:
    model, threads = settings.model, settings.threads
    samples = _samples(engines, model, given)
    inputs, wanted = [sample[0] for sample in samples], [sample[1] for sample in samples]
    with Worker() as heddle, Worker() as peer:
        theirs = peer.start(engines.peer, model, threads, given[0])
        ours = heddle.start(engines.heddle, model, threads, given[0])
        drifts = [
            Drift.between(worker.answers(inputs), wanted, engines.zero_points)
            for worker in (heddle, peer)
        ]
        print(f"Beside {engines.reference_name}, on {len(samples)} inputs:")
        print(f"{'':32}{'Heddle':>14}{engines.peer_name:>14}")
        _print_row("largest relative error", *(drift.error for drift in drifts))
        _print_row("largest difference", *(drift.difference for drift in drifts))
        allowed = drifts[1].allowance(engines.rounding)
        if not drifts[0].error <= allowed:
            print(f"\nThe answers DIFFER: rounding explains a relative error of {allowed:.2g}.")
            print("--layers finds the operator where accuracy is lost.")
            return False

        turns: list[list[float]] = [[], []]
        for _ in range(settings.rounds):
            for worker, latencies in zip((heddle, peer), turns, strict=True):
                latencies.append(worker.latency(settings.seconds))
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
    print(f"{label:32}{ours:14.4g}{theirs:14.4g}")


def _compare_layers(engines: Engines, given: list[Arrays], model: Path) -> bool:
    layers = _operator_drift.check(engines, model, given[0])
    print(f"Each operator on the inputs that it has in {engines.reference_name}:")
    print(f"{'relative error':>28}{'largest difference':>28}")
    print(f"{'Heddle':>14}{engines.peer_name:>14}" * 2 + "  operator -> tensor")
    for layer in layers:
        ours, theirs = layer.ours, layer.theirs
        print(
            f"{ours.error:14.3g}{theirs.error:14.3g}{ours.difference:14.4g}"
            f"{theirs.difference:14.4g}  {layer.name}{'' if layer.agrees else '  DIFFERS'}"
        )
    if lost := [layer for layer in layers if not layer.agrees]:
        print(f"\nThe answers DIFFER: accuracy is first lost in {lost[0].name}.")
    elif layers:
        worst = max(layers, key=lambda layer: layer.ours.error)
        print(f"\nThe answers agree in every operator. The largest error is in {worst.name}.")
    return not lost


def main() -> int:
    """Runs the command, and gives its exit status."""
    parser = _parser()
    arguments = parser.parse_args()
    model = arguments.model
    needs = ["ai_edge_litert"]
    if model.suffix.lower() == ".onnx":
        needs = ["onnxruntime", "onnx"] if arguments.layers else ["onnxruntime"]
    if missing := [name.replace("_", "-") for name in needs if not importlib.util.find_spec(name)]:
        parser.error(f"the comparison needs more: pip install {' '.join(missing)}")
    flags = [f"{flag}={value}" for flag in _INPUT_FLAGS for value in getattr(arguments, flag)]
    try:
        given = _read_inputs(model, flags)
        engines = engines_for(model, given[0])
        if arguments.layers:
            return 0 if _compare_layers(engines, given, model) else 1
        return 0 if _compare(engines, given, arguments) else 1
    except (OSError, RuntimeError, ValueError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
