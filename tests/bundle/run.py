#!/usr/bin/env python3
"""Checks and times Heddle on this machine's first GPU. Needs NumPy; the peers need PyTorch.

Each outcome goes into the report as it comes, and another run goes on from there. The exit status
is 1 if a job failed, or else 2 if some are left.
"""

import argparse
import json
import os
import queue
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.bundle.report import Report

ROOT = Path(__file__).resolve().parent
# What a killed process may take to go. One that is stuck in the driver is left behind.
GRACE_SECONDS = 5


class Worker:
    """Keeps its process from job to job, and so PyTorch loaded, unless a job fails."""

    def __init__(self):
        self.process = None

    def run(self, stage, settings, seconds):
        """Gives the outcome, whose verdict is "late" if the time ran out."""
        if not self.process:
            self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", "tests.bundle.worker"],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                text=True,
                start_new_session=True,
            )
        start = time.monotonic()
        self.log.truncate(self.log.seek(0))
        with suppress(BrokenPipeError):
            print(json.dumps([stage, settings]), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            outcome = {"verdict": "late", "detail": f"it did not end within {seconds:.3g} s"}
        elif line := self.process.stdout.readline():
            outcome = json.loads(line)
        else:
            outcome = {"verdict": "FAIL", "detail": f"it ended with status {self.process.wait()}"}
        self.log.seek(0)
        printed = self.log.read()[-4000:].decode(errors="replace")
        outcome["detail"] = (printed + outcome.get("detail", "")).strip()
        # After a fault, the driver refuses all work in that process.
        if outcome["verdict"] in ("FAIL", "late"):
            self.close()
        return outcome | {"took": round(time.monotonic() - start, 2)}

    def close(self):
        if self.process:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait(GRACE_SECONDS)
        self.process = None


def run_stage(name, stage, jobs, report, arguments, end):
    count = arguments.jobs if stage["parallel"] else 1
    workers, idle = [Worker() for _ in range(count)], queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job):
        settings = dict(stage["jobs"][job])
        if report.verdict(needed := settings.pop("needs", None)) == "FAIL":
            return report.add(job, {"verdict": "skip", "detail": f"{needed} failed"})
        limit, left = arguments.timeout or stage["seconds"], end - time.monotonic()
        if left <= 0:
            return None
        worker = idle.get()
        outcome = worker.run(name, settings, min(limit, left))
        idle.put(worker)
        if outcome["verdict"] != "late":
            return report.add(job, outcome)
        # One that only the end of the run cut short is left for the next.
        return report.add(job, outcome | {"verdict": "FAIL"}) if limit <= left else None

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(run, jobs))
    for worker in workers:
        worker.close()


def main():
    manifest = json.loads((ROOT / "manifest.json").read_text())
    stages = manifest["stages"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("report.jsonl"))
    parser.add_argument("--seconds", type=float, default=540, help="for the whole run")
    parser.add_argument("--timeout", type=float, help="for one job, in place of its stage's")
    parser.add_argument("--only", nargs="+", choices=stages, default=stages, help="these stages")
    parser.add_argument("--match", type=re.compile, default="", help="a pattern for jobs' names")
    parser.add_argument("--retry", action="store_true", help="also run what failed or was skipped")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))))
    arguments = parser.parse_args()
    # Each worker ends by itself when this process has.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    end, probe = time.monotonic() + arguments.seconds, Worker()
    device = probe.run(None, None, 60)
    probe.close()
    if device["verdict"] != "ok":
        sys.exit(f"cannot use a GPU: {device['detail']}")
    emulated = "emulator" in device["result"]
    heading = {"bundle": manifest["id"], "device": device["result"], "emulated": emulated}
    report, chosen = Report(arguments.report, heading), []
    finished = ("ok",) if arguments.retry else ("ok", "FAIL", "skip")
    for name, stage in stages.items():
        jobs = [
            job for job in stage["jobs"] if name in arguments.only and arguments.match.search(job)
        ]
        chosen += jobs
        left = [job for job in jobs if report.verdict(job) not in finished]
        run_stage(name, stage, left, report, arguments, end)

    counts = report.counts(chosen)
    print("", *report.times(), sep="\n")
    print(
        f"On {device['result']}" + ". This is no GPU, and its times mean nothing" * emulated,
        end=". ",
    )
    print("{ok} passed, {FAIL} failed, {skip} skipped, and {left} are left.".format_map(counts))
    return 1 if counts["FAIL"] else 2 if counts["left"] else 0


if __name__ == "__main__":
    sys.exit(main())
