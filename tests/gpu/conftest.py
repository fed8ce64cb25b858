import ctypes

import pytest


@pytest.fixture(scope="session")
def emulator(build_dir):
    """Loaded here, it is the driver that Heddle's library finds in any process forked later."""
    return ctypes.CDLL(str(build_dir / "emulator" / "libcuda.so.1"))


@pytest.fixture(scope="session")
def emulated_nccl(emulator, build_dir):
    return ctypes.CDLL(str(build_dir / "emulator" / "libnccl.so.2"))
