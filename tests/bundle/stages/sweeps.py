"""More sizes, other tunings, the hand-written examples and Triton, for setting the cost model."""

from tests.bundle.jobs import measure
from tests.bundle.workloads import Attention, Encoder, Gemm, ResNet

ORDER, SECONDS, PARALLEL = 60, 60, False
TUNINGS = {
    Gemm(4096, 4096, 4096): [
        "specialize=0",
        "tile-m=128,tile-n=128,tile-k=64,stages=6,cluster=1",
        "tile-m=128,tile-n=256,tile-k=64,stages=3,cluster=1",
        "tile-m=128,tile-n=256,tile-k=64,stages=4,cluster=2",
        "tile-m=256,tile-n=128,tile-k=64,stages=4,cluster=2",
        "persistent=0",
    ],
    Attention(64, 4096): [
        "specialize=0",
        "tile-m=128,tile-k=64,stages=3",
        "tile-m=128,tile-k=128,stages=2",
        "persistent=1",
    ],
    Encoder(1): ["overlap=0"],
    ResNet(1): ["overlap=0"],
}
SIZES = [
    *(Gemm(side, side, side) for side in (1024, 2048, 8192)),
    Gemm(128, 14336, 4096),
    Gemm(8192, 4096, 1024),
    Attention(32, 8192),
    Attention(16, 16384),
]
run = measure


def plan(packer):
    for workload in SIZES:
        yield from packer.comparison(workload, "bf16")
    for workload, tunings in TUNINGS.items():
        for tune in tunings:
            yield packer.timing(workload, tune)
        if isinstance(workload, Gemm | Attention):
            yield packer.timing(workload, is_hand_written=True)
            yield packer.peer(workload, "Triton")
