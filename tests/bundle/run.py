#!/usr/bin/env python3
"""Checks and times Heddle on this machine's first GPU. Needs NumPy; peers need PyTorch.

Writes report.json, and exits with 1 if anything failed or found no time to run.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent
JOBS = [sys.executable, "-m", "tests.bundle.jobs"]
CALIBRATION = [sys.executable, "-m", "tests.emulator.calibrate", "--load", "calibration.json"]
SECTIONS = ("check", "calibration", "sanitizer", "time")
# Of the whole run. What a section leaves goes to the next, and timing gets the rest.
SHARES = {"check": 0.3, "calibration": 0.5, "sanitizer": 0.6, "time": 1.0}
# What compute-sanitizer says on a host, or with a driver, that it cannot work with.
REFUSALS = ("not supported", "before first instrumented API call", "Unable to", "Failed to init")


@dataclass
class Outcome:
    section: str
    name: str
    verdict: str  # "ok", "FAIL" or "skip"
    detail: str = ""
    result: object = None


class Session:
    def __init__(self, arguments):
        self.arguments, self.start, self.outcomes = arguments, time.monotonic(), []
        self.checks = json.loads((ROOT / "manifest.json").read_text())["checks"]

    def execute(self, section, name, command, limit):
        """Runs a job in a process group of its own, so that a time-out ends all of it."""
        end = self.start + SHARES.get(section, 1) * self.arguments.seconds
        limit = min(limit, end - time.monotonic())
        if limit <= 0:
            return Outcome(section, name, "FAIL", "no time was left for it")
        with subprocess.Popen(
            command,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return Outcome(section, name, "FAIL", f"it did not end within {limit:.3g} s")
        if process.returncode == 0:
            return Outcome(section, name, "ok", result=output.strip())
        detail = (output + errors).strip() or f"it ended with status {process.returncode}"
        return Outcome(section, name, "FAIL", detail)

    def record(self, outcome):
        self.outcomes.append(outcome)
        detail = "".join(f"\n       {line}" for line in outcome.detail.splitlines()[-12:])
        print(f"{outcome.verdict:4} {outcome.section}: {outcome.name}{detail}", flush=True)

    def check_each(self, section, names, wrapper=()):
        def run(name):
            command = [*wrapper, *JOBS, "check", name]
            return self.execute(section, name, command, self.arguments.timeout)

        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            for outcome in pool.map(run, names):
                self.record(outcome)

    def check(self):
        self.check_each("check", list(self.checks))

    def calibration(self):
        outcome = self.execute("calibration", "nvcc and Triton", CALIBRATION, float("inf"))
        outcome.detail = outcome.detail or outcome.result
        self.record(outcome)

    def sanitizer(self):
        folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        tool = shutil.which("compute-sanitizer", path=folders)
        if not tool:
            self.record(Outcome("sanitizer", "all", "skip", "compute-sanitizer is not installed"))
            return
        # The runtime asks about host pointers, and the sanitizer would count refused calls too.
        wrapper = [tool, "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "1"]
        names = [name for name, check in self.checks.items() if check["sanitize"]]
        probe = self.execute("sanitizer", "all", [*wrapper, *JOBS, "name"], self.arguments.timeout)
        if probe.verdict == "ok":
            self.check_each("sanitizer", names, wrapper)
            return
        if any(words.lower() in probe.detail.lower() for words in REFUSALS):
            probe.verdict = "skip"
        self.record(probe)

    def time(self):
        failed = {outcome.name for outcome in self.outcomes if outcome.verdict == "FAIL"}
        workloads = {}
        for name, check in self.checks.items():
            if check.get("timed") and name not in failed:
                workloads.setdefault(check["workload"], []).append(name)
        for workload, names in workloads.items():
            command = [*JOBS, "time", *names]
            outcome = self.execute("time", workload, command, 2 * self.arguments.timeout)
            if outcome.verdict == "ok":
                outcome.result = json.loads(outcome.result.splitlines()[-1])
                outcome.detail = describe_times(**outcome.result)
            self.record(outcome)


def describe_times(seconds, flops, notes):
    """A ratio above 1 means that Heddle's default configuration is the faster."""
    ours = seconds.get("Heddle")
    lines = []
    for engine, taken in seconds.items():
        rate = f"{flops / taken / 1e12:7.1f} TFLOP/s" if flops else ""
        ratio = f"{taken / ours:5.2f}x Heddle's time" if ours else ""
        lines.append(f"{taken * 1e3:9.4f} ms {rate} {ratio}  {engine}")
    return "\n".join(lines + notes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--seconds", type=float, default=465, help="for the whole run")
    parser.add_argument("--timeout", type=float, default=45, help="for one check")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))))
    parser.add_argument("--report", type=Path, default=Path("report.json"))
    arguments = parser.parse_args()

    session = Session(arguments)
    device = session.execute("device", "name", [*JOBS, "name"], 60)
    if device.verdict != "ok":
        sys.exit(f"cannot use a GPU: {device.detail.splitlines()[-1]}")
    name = json.loads(device.result)
    emulated = "emulator" in name
    print(f"Device: {name}" + ". This is no GPU, and its times mean nothing." * emulated)
    for section in SECTIONS:
        if section in arguments.only:
            getattr(session, section)()

    verdicts = [outcome.verdict for outcome in session.outcomes]
    seconds = time.monotonic() - session.start
    outcomes = [asdict(outcome) for outcome in session.outcomes]
    report = {"device": name, "emulated": emulated, "seconds": seconds, "outcomes": outcomes}
    arguments.report.write_text(json.dumps(report, indent=1) + "\n")
    counts = [verdicts.count(verdict) for verdict in ("ok", "FAIL", "skip")]
    print("{} passed, {} failed, {} skipped".format(*counts), f"in {seconds:.0f} s")
    return "FAIL" in verdicts


if __name__ == "__main__":
    sys.exit(main())
