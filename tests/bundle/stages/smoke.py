"""Small shapes of every workload. Their variants tell which feature a failure comes from."""

from dataclasses import replace
from functools import partial

from tests.bundle.jobs import measure
from tests.bundle.workloads import SMALL

ORDER, SECONDS, PARALLEL = 10, 20, True
run = measure


def plan(packer):
    for small in SMALL.values():
        for precision in small.precisions:
            workload = replace(small, precision=precision)
            yield str(workload), partial(packer.module, workload)
        for tune in ("specialize=0", "overlap=0"):
            yield f"{small} {tune}", partial(packer.module, small, tune)
        yield f"{small} sm_80", partial(packer.module, small, target="sm_80")
