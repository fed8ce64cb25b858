"""Compares Heddle with LiteRT on generated models: python -m tests.differential [PATTERN...]"""

import argparse
import fnmatch
import os
import sys
from pathlib import Path

from tests.differential.case import GENERATORS, Case
from tests.differential.damage import damage
from tests.differential.harness import Harness, Tally
from tests.tflite_builder import Model


def parse_arguments():
    build = Path(os.environ.get("HEDDLE_BUILD_DIR", "build"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as ADD or 'CONV*'")
    parser.add_argument("--count", type=int, default=24, help="cases per generator and weight")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, nargs="+", help="run these seeds only")
    parser.add_argument("--save", type=Path, help="write the model of those seeds to this file")
    parser.add_argument("--library", type=Path, default=build / "lib/libtensorflowlite_c.so")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--mesh", help="such as x=3")
    parser.add_argument("--damage", action="store_true", help="break each case; only crashes fail")
    parser.add_argument("--litert-only", action="store_true", help="try the generators alone")
    parser.add_argument("--refusals", action="store_true", help="say why LiteRT refused cases")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    keys = [
        key for key in GENERATORS for pattern in arguments.patterns if fnmatch.fnmatch(key, pattern)
    ]
    if not keys:
        sys.exit(f"no generator matches; there are: {' '.join(GENERATORS)}")
    if arguments.save:
        model = Model()
        for seed in arguments.seed or [arguments.first]:
            case = Case(keys[0], seed, model)
            if arguments.damage:
                damage(case)
        arguments.save.write_bytes(model.serialize())

    total = Tally()
    library = None if arguments.litert_only else arguments.library.resolve()
    options = {"mesh": arguments.mesh} if arguments.mesh else {}
    with Harness(library, threads=arguments.threads, **options) as harness:
        for key in keys:
            end = arguments.first + arguments.count * GENERATORS[key].weight
            run = harness.run_damaged if arguments.damage else harness.run
            tally = run(key, arguments.seed or range(arguments.first, end))
            details = tally.failed + (tally.refused if arguments.refusals else [])
            print(f"{key}: {tally}", *details, sep="\n  ", flush=True)
            total.passed += tally.passed
            total.failed += tally.failed
            total.refused += tally.refused
    print(f"In all: {total}")
    return bool(total.failed)


if __name__ == "__main__":
    sys.exit(main())
