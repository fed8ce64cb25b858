"""Measures sharding: python -m bench.meshes speed|pipeline|planning|memory [MODEL...]

Contenders take turns, and each time is the best of all rounds. Ranks have one thread each.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tests.sharding.models import write_transformer

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = Path(os.environ.get("HEDDLE_BUILD_DIR", ROOT / "build")) / "bin"
Command = Sequence[str | Path]


def on_ranks(count: int) -> list[str]:
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(count)]


def compare(model: Path, mesh: str, rounds: int) -> None:
    bench: Command = [PROGRAMS / "heddle", "bench", model, "--json"]
    contenders: dict[str, Command] = {
        "one device": [*bench, "--threads", "1"],
        "2 ranks": [*on_ranks(2), *bench, "--mesh", mesh, "--threads", "1"],
        "2 threads": [*bench, "--mesh", mesh, "--threads", "2"],
    }
    best = dict.fromkeys([*contenders, "ceiling"], float("inf"))
    for _ in range(rounds):
        for name, command in contenders.items():
            report = json.loads(subprocess.check_output(command))
            best[name] = min(best[name], report["median_ms"])
        # Two cores need not be twice one: this is half the slower of two unsharded runs at once.
        pair = [subprocess.Popen(contenders["one device"], stdout=subprocess.PIPE) for _ in "ab"]
        slower = max(json.loads(process.communicate()[0])["median_ms"] for process in pair)
        best["ceiling"] = min(best["ceiling"], slower / 2)
    for name, milliseconds in best.items():
        gain = best["one device"] / milliseconds
        print(f"{model.stem:24} {mesh:8} {name:11} {milliseconds:8.2f} ms {gain:5.2f}x")


def planning(model: Path, rounds: int) -> None:
    for mesh in ["x=4", "x=1024", "x=2,y=2", "x=32,y=32"]:
        command: Command = [PROGRAMS / "heddle-compile", model, "--mesh", mesh, "--emit", "sharded"]
        times: list[float] = []
        for _ in range(rounds):
            done = subprocess.run([*command, "--times"], capture_output=True, text=True, check=True)
            times += map(float, re.findall(r"([\d.]+) ms  shard", done.stderr))
        print(f"{model.stem:24} {mesh:10} {min(times):8.1f} ms")


def children(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def high_water_mark(process: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def peak_bytes(command: Command, has_launcher: bool) -> int:
    """The most for any rank: its own peak of resident memory, plus its compiler's."""
    peaks: dict[int, dict[int, int]] = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            try:
                for rank in children(run.pid) if has_launcher else [run.pid]:
                    seen = peaks.setdefault(rank, {})
                    for process in [rank, *children(rank)]:
                        seen[process] = max(seen.get(process, 0), high_water_mark(process))
            except OSError:
                pass  # A process has just ended.
            time.sleep(0.02)
    if run.returncode != 0:
        raise subprocess.CalledProcessError(run.returncode, command)
    return max(sum(seen.values()) for seen in peaks.values())


def memory(model: Path, cache: Path) -> None:
    bench: Command = [PROGRAMS / "heddle", "bench", model, "--threads", "1", "--runs", "3"]
    bench = [*bench, "--cache-dir", cache, "--cache-size", "16384", "--timeout", "600"]
    for state in ["cold", "warm"]:
        one = peak_bytes(bench, has_launcher=False)
        rank = peak_bytes([*on_ranks(4), *bench, "--mesh", "x=4"], has_launcher=True)
        print(f"{state}: one process {one >> 20} MiB, each of 4 ranks {rank >> 20} MiB", end=" ")
        print(f"({rank / one:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "pipeline", "planning", "memory"])
    parser.add_argument("models", nargs="*", type=Path, help="by default, a generated transformer")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    # Layers, width, tokens and batch. The last has 2 GiB of weights, and a little more.
    sizes = {"pipeline": (6, 384, 128, 16), "memory": (11, 2048, 16, 1)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        size = sizes.get(arguments.what, (6, 384, 128, 1))
        for model in arguments.models or [write_transformer(folder / "transformer.tflite", *size)]:
            if arguments.what == "memory":
                memory(model, folder / "cache")
            elif arguments.what == "planning":
                planning(model, arguments.rounds)
            else:
                compare(model, "x=2" if arguments.what == "speed" else "stage=2", arguments.rounds)


if __name__ == "__main__":
    main()
