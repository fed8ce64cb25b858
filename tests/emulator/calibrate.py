"""Runs kernels that nvcc and Triton compiled, on whichever driver libcuda.so.1 is, against NumPy.

--save compiles them into a file. --load runs that file, and then needs nothing but NumPy.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from tests.emulator.calibration import cuda_cases, scalars, tiles
from tests.emulator.calibration.case import Program
from tests.emulator.driver import DriverError, Gpu

CASES = {case.name: case for case in scalars.CASES + cuda_cases.CASES + tiles.CASES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold all of these")
    parser.add_argument("--save", type=Path, metavar="FILE")
    parser.add_argument("--load", type=Path, metavar="FILE")
    options = parser.parse_args()
    saved = json.loads(options.load.read_text()) if options.load else None
    cases = [CASES[name] for name in saved or CASES if all(word in name for word in options.words)]
    if not cases:
        parser.error("no case has such a name")
    if options.save:
        programs = {case.name: dataclasses.asdict(case.compile()) for case in cases}
        options.save.write_text(json.dumps(programs))
        return 0

    with Gpu() as gpu:
        device, capability = gpu.name, gpu.capability
    counts = {"passed": 0, "FAILED": 0, "skipped": 0}
    for case in cases:
        outcome, detail = "skipped", f": it needs {case.target}"
        if case.runs_on(capability):
            try:
                with Gpu() as gpu:
                    case.check(gpu, Program(**saved[case.name]) if saved else case.compile())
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
