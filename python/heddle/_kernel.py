"""The way in for Triton's kernels. Triton is imported only when one is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heddle._triton.launch import Kernel

TRITON_VERSION = "3.8"


def kernel(function: Any) -> Kernel:
    """A `@triton.jit` function, perhaps under `autotune` and `heuristics`, compiled by Heddle.

    `kernel(f)[grid](*args, **meta)` launches it on tensors. Those that it stores to get their new
    values, and are returned too.
    """
    needs = f"kernel() needs Triton {TRITON_VERSION}: pip install 'heddle-ml[triton]'"
    try:
        import triton
    except ImportError as error:
        raise ImportError(needs) from error
    if not triton.__version__.startswith(TRITON_VERSION + "."):
        raise ImportError(f"{needs}, in place of {triton.__version__}")
    from heddle._triton.launch import Kernel

    return Kernel(function)
