"""How whole networks scale over the host's cores. Every thread count must give the same bits."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tests.bundle.jobs import expect
from tests.bundle.stages import ROOT
from tests.bundle.workloads import SMALL, Encoder, ResNet, described

ORDER, SECONDS, PARALLEL = 35, 90, False
THREADS = (1, 2, 4, 8, 16)
# Of the kernels in which threads wait longest, for each thread count.
KERNELS_KEPT = 5


def plan(packer):
    # Packed weights compress badly, so the networks have few layers, and code for one CPU.
    large = [ResNet(1, depths=(2, 2, 2)), Encoder(1, layers=2), Encoder(1, tokens=1024, layers=1)]
    for network in [SMALL[Encoder]] if packer.is_small else large:
        yield network.name, partial(pack, packer, replace(network, precision="f32"))


def pack(packer, network):
    target = "host" if packer.is_small else "avx2"
    return packer.module(network, target=target) | {"seconds": packer.seconds}


def heddle(*arguments):
    command = [ROOT / "bin" / "heddle", *arguments, "--device", "cpu"]
    env = {name: value for name, value in os.environ.items() if name != "HEDDLE_TARGET"}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(workload, data, module, seconds):
    network, stored = described(*workload), np.load(ROOT / data)
    reports, outputs = [], set()
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), network.inputs()[0])
        for threads in [n for n in THREADS if n <= len(os.sched_getaffinity(0))]:
            task = [ROOT / module, "--input", Path(folder, "x.npy"), f"--threads={threads}"]
            heddle("run", *task, "--output-dir", Path(folder, "out"))
            [output] = map(np.load, Path(folder, "out").iterdir())
            rows = output.reshape(-1, output.shape[-1])[stored["rows"]]
            expect("the output", rows, stored["values"], network.tolerance)
            outputs.add(output.tobytes())
            assert len(outputs) == 1, f"{threads} threads give other bits than one"

            length = f"--seconds={seconds}" if seconds else "--runs=1"
            report = json.loads(heddle("bench", *task, length, "--profile", "--json"))
            kernels = sorted(report.pop("kernels"), key=lambda kernel: -kernel["waiting_us"])
            waiting, total = (sum(k[key] for k in kernels) for key in ("waiting_us", "time_us"))
            reports.append(report | {"waiting": waiting / total, "kernels": kernels[:KERNELS_KEPT]})
            gain = reports[0]["median_ms"] / report["median_ms"]
            print(
                f"{report['threads']:2} threads {report['median_ms']:9.3f} ms {gain:5.2f}x,"
                f" {waiting / total:4.0%} waiting"
            )
    return {"scaling": reports}
