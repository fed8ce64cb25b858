"""The kernels from nvcc and Triton on which the emulator is calibrated. They travel as PTX."""

from dataclasses import asdict

from tests.emulator.calibrate import CASES
from tests.emulator.calibration.case import Program
from tests.emulator.driver import Gpu

ORDER, SECONDS, PARALLEL = 40, 30, True


def plan(packer):
    for name, case in CASES.items():
        if case.target in packer.targets:
            yield name, lambda case=case: {"name": case.name, "program": asdict(case.compile())}


def run(name, program):
    with Gpu() as gpu:
        CASES[name].check(gpu, Program(**program))
