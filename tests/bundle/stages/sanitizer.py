"""The smoke test's default modules again, under compute-sanitizer."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

from tests.bundle.stages import Skip
from tests.bundle.workloads import SMALL

ORDER, SECONDS, PARALLEL = 70, 60, True
# What it says on a host, or with a driver, that it cannot work with.
REFUSALS = ("not supported", "before first instrumented api call", "unable to", "failed to init")
CHECK = "import json, sys, tests.bundle.jobs as jobs; jobs.measure(**json.loads(sys.argv[1]))"


def plan(packer):
    for workload in SMALL.values():
        yield str(workload), partial(packer.module, workload)


def run(**settings):
    folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    tool = shutil.which("compute-sanitizer", path=folders)
    if not tool:
        raise Skip("compute-sanitizer is not installed")
    # The runtime asks about host pointers, and the sanitizer would count refused calls too.
    command = [tool, "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "1"]
    command += [sys.executable, "-c", CHECK, json.dumps(settings)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if done.returncode != 0:
        is_refused = any(words in done.stdout.lower() for words in REFUSALS)
        raise (Skip if is_refused else RuntimeError)(done.stdout)
