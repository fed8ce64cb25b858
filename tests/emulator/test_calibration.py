"""Other compilers' code must give NumPy's answers, and raise no false alarm."""

import os
import shutil

import pytest

from tests.emulator.calibrate import CASES
from tests.emulator.calibration.case import CudaKernel
from tests.emulator.driver import Gpu

LONG = bool(os.environ.get("CUDA_EMULATOR_LONG_TESTS"))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if LONG or not case.long])
def test_calibration(name, library, monkeypatch):
    case = CASES[name]
    if isinstance(case.kernel, CudaKernel) and not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    program = case.compile()
    monkeypatch.setenv("HEDDLE_TARGET", case.target)
    for seed in range(20 if LONG else 2):
        monkeypatch.setenv("CUDA_EMULATOR_SEED", str(seed))
        with Gpu(library) as gpu:
            case.check(gpu, program)
