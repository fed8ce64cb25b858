"""Whole networks beside PyTorch, and then the named .tflite models against LiteRT's results."""

from functools import partial

from tests.bundle.jobs import measure, replay
from tests.bundle.workloads import Encoder, ResNet

ORDER, SECONDS, PARALLEL = 30, 60, False


def plan(packer):
    for kind in (ResNet, Encoder):
        for precision in kind.precisions:
            yield from packer.comparison(kind(32), precision)
        for precision in ("bf16", "f32"):
            yield from packer.comparison(kind(1), precision)
    for path in packer.models:
        for target in packer.targets:
            yield f"{path.name} {target}", partial(packer.model, path, target)


def run(**settings):
    return (replay if "runs" in settings else measure)(**settings)
