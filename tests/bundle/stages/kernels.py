"""Products, attention and a convolution in every precision, beside cuBLAS and cuDNN."""

from tests.bundle.jobs import measure, time_copy
from tests.bundle.workloads import Attention, Convolution, Gemm

ORDER, SECONDS, PARALLEL = 20, 45, False
# The last is a step of decoding, which should run at the speed of the copy.
WORKLOADS = [
    Gemm(4096, 4096, 4096),
    Attention(64, 4096),
    Convolution(64, 28, 256),
    Gemm(1, 16384, 16384),
]


def plan(packer):
    yield "copy", lambda: {"size": 1 << (10 if packer.is_small else 30), "seconds": packer.seconds}
    for workload in WORKLOADS:
        for precision in workload.precisions:
            yield from packer.comparison(workload, precision)


def run(**settings):
    return (time_copy if "size" in settings else measure)(**settings)
