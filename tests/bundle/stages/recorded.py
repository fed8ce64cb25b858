"""The kernels of the named tests, against the results that passed in the emulator."""

from functools import partial

from tests.bundle.jobs import replay

ORDER, SECONDS, PARALLEL = 50, 20, True
run = replay


def plan(packer):
    for folder in packer.record_tests():
        yield folder.name, partial(packer.recording, folder)
