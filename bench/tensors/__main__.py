"""Times Heddle's tensors beside JAX and the DTensors of PyTorch and TensorFlow, on two CPU devices.

python -m bench.tensors [--jax PYTHON] [--torch PYTHON] [--tensorflow PYTHON]

Each peer runs in the interpreter that is named for it. All train the same transformer from the same
weights, and no time is reported unless their losses agree.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from bench.tensors.worker import MARK

PEERS = ("jax", "torch", "tensorflow")
LOSS_TOLERANCE = 1e-3

Figures = dict[str, Any]


def measure(python: str, module: str, options: list[str]) -> Figures:
    command = [python, "-m", "bench.tensors.worker", module, *options]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        environment = os.environ | {"MEETING_FILE": f"{folder}/meeting", "RANK": "0"}
        if module == "peer_torch":
            second = stack.enter_context(subprocess.Popen(command, env=environment | {"RANK": "1"}))
            stack.callback(second.kill)
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    for line in run.stdout.splitlines():
        if line.startswith(MARK):
            figures: Figures = json.loads(line.removeprefix(MARK))
            return figures
    sys.exit(f"{' '.join(command)} failed:\n{run.stderr[-4000:]}")


def fastest(a: Any, b: Any) -> Any:
    """The lesser of each time in two runs' figures, since a busy machine only ever adds."""
    if isinstance(a, dict):
        return {key: fastest(a[key], b[key]) for key in a}
    return min(a, b) if isinstance(a, float) else a


def report(own: Figures, peers: list[Figures]) -> str:
    """Tables in Markdown. Raises ValueError if some run followed another loss curve."""
    wanted = own["steps"]["data"]["function"]["losses"]
    lines = [
        "| | Add of 8x8 | Step, data-parallel | Step, tensor-parallel |",
        "|---|---:|---:|---:|",
    ]
    for engine in [own, *peers]:
        for mode in engine["steps"]["data"]:
            runs = [modes[mode] for modes in engine["steps"].values()]
            if not all(np.allclose(run["losses"], wanted, rtol=LOSS_TOLERANCE) for run in runs):
                raise ValueError(f"{engine['name']} ({mode}) has other losses")
            cells = [f"{engine['name']}, {mode}", f"{engine['add'] * 1e6:.1f} µs"]
            cells += [f"{run['seconds'] * 1e3:.1f} ms" for run in runs]
            lines.append(f"| {' | '.join(cells)} |")
    if peers:
        ratios = [min(peer["add"] for peer in peers) / own["add"]]
        for axis, modes in own["steps"].items():
            best = min(run["seconds"] for peer in peers for run in peer["steps"][axis].values())
            ratios.append(best / modes["function"]["seconds"])
        lines.append(f"| Heddle over the fastest | {' | '.join(f'{r:.2f}x' for r in ratios)} |")
    lines += ["", "| New operation | Compiled and run in |", "|---|---:|"]
    lines += [f"| {name} | {time * 1e3:.0f} ms |" for name, time in own["compile"].items()]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="The example's sizes, such as --width 256, are passed on.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON")
    parser.add_argument("--steps", default="30", help="how many to take the median of")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine takes")
    arguments, sizes = parser.parse_known_args()
    options = ["--steps", arguments.steps, *sizes]
    engines = {"own": sys.executable}
    engines |= {f"peer_{peer}": python for peer in PEERS if (python := getattr(arguments, peer))}
    rounds = [
        [measure(python, module, options) for module, python in engines.items()]
        for _ in range(arguments.rounds)
    ]
    own, *peers = (functools.reduce(fastest, runs) for runs in zip(*rounds, strict=True))
    print(report(own, peers))


if __name__ == "__main__":
    main()
