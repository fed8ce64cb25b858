"""Packs what checks and times Heddle on a GPU that has no compiler: python -m tests.bundle.pack"""

import argparse
import json
import re
import sys
import tarfile
import tempfile
import uuid
from pathlib import Path

from tests.bundle import stages
from tests.bundle.packer import Packer
from tests.differential.engines import Crash, Refusal
from tests.gpu.harness import ROOT, TARGETS, build_folder

# It leaves room in 64 MiB for the sources and a report.
LIMIT = 56 << 20
SOURCES = ["tests/bundle/**/*.py", "tests/gpu/harness.py", "tests/gpu/native.py"]
SOURCES += ["tests/emulator/**/*.py"]


def pack_stage(name, stage, packer, pattern):
    jobs = {}
    for label, pack in stage.plan(packer):
        job = f"{name}: {label}"
        if job in jobs or not pattern.search(job):
            continue
        try:
            jobs[job] = pack()
            print(f"packed {job}", flush=True)
        except (Refusal, Crash) as error:
            print(f"left out {job}, for want of values to compare with: {error}")
    return {"seconds": stage.SECONDS, "parallel": stage.PARALLEL, "jobs": jobs}


def write_archive(folder, output):
    output.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(output, "w:gz", compresslevel=6, dereference=True) as archive:
        archive.add(folder, "heddle-gpu")
        # Or any installed package of that name would come first.
        archive.addfile(tarfile.TarInfo("heddle-gpu/tests/__init__.py"))
        archive.add(ROOT / "tests/bundle/run.py", "heddle-gpu/run")
        for name in ("bin/heddle", "lib/libtensorflowlite_c.so"):
            archive.add(build_folder() / name, f"heddle-gpu/{name}")
        for path in sorted(path for pattern in SOURCES for path in ROOT.glob(pattern)):
            archive.add(path, f"heddle-gpu/{path.relative_to(ROOT)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files, or folders of them")
    parser.add_argument("--output", type=Path, default=build_folder() / "heddle-gpu.tar.gz")
    parser.add_argument("--target", choices=TARGETS, default="sm_90a")
    parser.add_argument("--tests", nargs="*", default=[], help="whose kernel runs to add")
    parser.add_argument("--small", action="store_true", help="only what the emulator can run")
    parser.add_argument("--match", type=re.compile, default="", help="a pattern for jobs' names")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        packer = Packer(Path(folder), Path(scratch), arguments)
        packed = {
            name: pack_stage(name, stage, packer, arguments.match)
            for name, stage in stages.load().items()
        }
        manifest = {"id": uuid.uuid4().hex, "stages": packed}
        Path(folder, "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
        write_archive(folder, arguments.output)
    size, count = arguments.output.stat().st_size, sum(len(one["jobs"]) for one in packed.values())
    print(f"{arguments.output}: {count} jobs in {size / 2**20:.1f} MiB")
    if size > LIMIT:
        arguments.output.unlink()
        sys.exit(f"a bundle may have {LIMIT >> 20} MiB: name fewer or smaller models")


if __name__ == "__main__":
    main()
