"""`hd.kernel` in the emulator. A process has one target, so the checks run in workers."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

from tests.gpu import triton_cases
from tests.gpu.harness import emulated


@contextlib.contextmanager
def worker(target):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, emulated(target, seed=1)):
            pool.submit(int).result()
        yield lambda check, *arguments: pool.submit(check, *arguments).result()


@pytest.fixture(scope="module")
def sm_90a():
    with worker("sm_90a") as run:
        yield run


@pytest.fixture(scope="module")
def sm_100a():
    with worker("sm_100a") as run:
        yield run


@pytest.mark.parametrize("check", triton_cases.CASES + triton_cases.PRODUCT_CASES)
def test_sm_90a(check, sm_90a):
    sm_90a(check)


@pytest.mark.parametrize("check", triton_cases.PRODUCT_CASES)
def test_sm_100a(check, sm_100a):
    sm_100a(check)


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ("out of bounds", "100000"),
        ("race on global memory", "x + 1"),
        ("too many", "_assert"),
        ("misaligned", "int64"),
    ],
)
def test_a_fault_names_the_source_line(fault, line, capfd):
    with worker("sm_90a") as run:
        run(triton_cases.fault, fault)
    report = capfd.readouterr().err
    assert fault in report
    assert f"{triton_cases.place_of(triton_cases.faulty, line)})" in report
