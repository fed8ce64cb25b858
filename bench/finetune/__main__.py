"""Times a step of fine-tuning a Llama with AdamW in float32, beside torch.compile and jax.jit.

python -m bench.finetune FOLDER [--torch PYTHON] [--jax PYTHON] [--threads 2]

Each engine runs in the interpreter that is named for it, on as many cores as there are threads.
No time is reported unless the losses agree.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

PEERS = ("torch", "jax")
RATE = 5e-5
LOSS_TOLERANCE = 1e-3


def work(options: argparse.Namespace) -> None:
    """Prints one engine's figures."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
    engine = importlib.import_module(f"bench.finetune.with_{options.engine}")
    step = engine.trainer(options.model, RATE, options.threads)
    words = json.loads((options.model / "config.json").read_text())["vocab_size"]
    size = options.steps, options.batch, options.length + 1
    clock = time.process_time if options.clock == "cpu" else time.perf_counter
    losses: list[float] = []
    seconds = []
    for tokens in np.random.default_rng(0).integers(words, size=size, dtype=np.int32):
        if len(losses) == 1:
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of compiling.
        start = clock()
        losses.append(step(tokens))
        seconds.append(clock() - start)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10
    print(
        json.dumps({"losses": losses, "first": seconds[0], "step": min(seconds[1:]), "MiB": peak})
    )


def measure(engine: str, python: str) -> dict[str, Any]:
    command = [python, "-m", "bench.finetune", *sys.argv[1:], "--engine", engine]
    figures: dict[str, Any] = json.loads(subprocess.check_output(command).splitlines()[-1])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of a Hugging Face model")
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON")
    for name, default in {"threads": 1, "steps": 6, "batch": 2, "length": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine:
        return work(options)
    pythons = {"heddle": sys.executable} | {peer: getattr(options, peer) for peer in PEERS}
    runs = {name: measure(name, python) for name, python in pythons.items() if python}
    print("| | First step | Step | Peak memory | Heddle's gain |\n|---|---:|---:|---:|---:|")
    for name, run in runs.items():
        if np.abs(np.subtract(run["losses"], runs["heddle"]["losses"])).max() > LOSS_TOLERANCE:
            sys.exit(f"{name} has the losses {run['losses']}, not {runs['heddle']['losses']}")
        gain = run["step"] / runs["heddle"]["step"]
        print(f"| {name} | {run['first']:.1f} s | {run['step']:.2f} s |", end="")
        print(f" {run['MiB']} MiB | {gain:.2f}x |")


if __name__ == "__main__":
    main()
