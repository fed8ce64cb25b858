"""Runs models on emulated Arm CPUs, and compares the outputs with this machine's.

`make test-aarch64 [MODELS=...]` builds what it needs. Both sides get the same seeded random input.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]

# Each target runs on a CPU that has nothing more, so a stray instruction is a crash.
CPUS = {"neon": "cortex-a53", "neon+dotprod": "neoverse-n1", "neon+dotprod+i8mm": "max"}
FLOAT_TOLERANCE = 1e-4  # Of an output's largest magnitude: sums are taken in another order.


def emulated(target):
    """The command that runs the Arm build of `heddle`."""
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", CPUS.get(target, "max")]
    return [*emulator, ROOT / "build-aarch64" / "bin" / "heddle"]


def outputs(command, folder):
    subprocess.run([*command, "--output-dir", folder], check=True, capture_output=True)
    return {path.name: np.load(path) for path in folder.iterdir()}


def error_of(got, wanted):
    """Relative for floats, and in steps for integers."""
    difference = np.abs(got.astype(np.float64) - wanted).max(initial=0)
    return difference / max(np.abs(wanted).max(), 1e-30) if wanted.dtype.kind == "f" else difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--heddle", default=ROOT / "build" / "bin" / "heddle")
    options = parser.parse_args()

    passed = failed = 0
    for model in options.models:
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            cache = ["--cache-dir", work / "cache"]
            wanted = outputs([options.heddle, "run", model, *cache], work / "host")
            for target in CPUS:
                module = work / f"{target}.heddle"
                command = [options.heddle, "compile", model, "--target", target, "-o", module]
                subprocess.run([*command, *cache], check=True, stdout=subprocess.DEVNULL)
                got = outputs([*emulated(target), "run", module, "--threads=2"], work / target)
                error = np.max([error_of(got[name], array) for name, array in wanted.items()])
                right = error <= FLOAT_TOLERANCE
                passed, failed = passed + right, failed + (not right)
                print(f"{'ok' if right else 'WRONG'} {model.name} on {target}: error {error:.2g}")
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
