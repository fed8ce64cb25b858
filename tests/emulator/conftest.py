import pytest

from tests.emulator.driver import Gpu


@pytest.fixture
def library(build_dir, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(build_dir / "tests" / "emulator" / "triton"))
    return build_dir / "emulator" / "libcuda.so.1"


@pytest.fixture
def gpu(library):
    with Gpu(library) as one:
        yield one
