"""Runs kernels that nvcc and Triton compile, on whichever driver libcuda.so.1 is, against NumPy."""

import argparse
import sys

from tests.emulator.calibration import codes, cuda_cases, scalars, tiles
from tests.emulator.driver import DriverError, Gpu

CASES = {case.name: case for case in scalars.CASES + cuda_cases.CASES + tiles.CASES + codes.CASES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold all of these")
    options = parser.parse_args()
    cases = [CASES[name] for name in CASES if all(word in name for word in options.words)]
    if not cases:
        parser.error("no case has such a name")

    with Gpu() as gpu:
        device, capability = gpu.name, gpu.capability
    counts = {"passed": 0, "FAILED": 0, "skipped": 0}
    for case in cases:
        outcome, detail = "skipped", f": it needs {case.target}"
        if case.runs_on(capability):
            try:
                with Gpu() as gpu:
                    case.check(gpu, case.compile())
                outcome, detail = "passed", ""
            except (AssertionError, DriverError) as error:
                outcome, detail = "FAILED", f": {error}"
        counts[outcome] += 1
        print(f"{outcome} {case.name}{detail}", flush=True)
    summary = ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items())
    print(f"Calibration on {device} (sm_{capability}): {summary}")
    return 1 if counts["FAILED"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
