"""Discrete Fourier transforms of any length, as in the array API standard.

`n` and `s` are lengths to which the signal is cut or padded. `norm` names the direction that
divides by the length; with "ortho", both divide by its root.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from numpy.typing import DTypeLike

from heddle import _native
from heddle._arrays import choice, integers
from heddle._tensor import Device, Operand, Tensor, layout_for

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]  # fmt: skip

_Norm = Literal["backward", "ortho", "forward"]
_Ints = Sequence[int] | None


def _along(
    transform: Callable[..., Tensor], x: Operand, s: _Ints, axes: _Ints, norm: str
) -> Tensor:
    if axes is None:
        axes = range(-(_native.snapshot(x).ndim if s is None else len(s)), 0)
    how = choice("norm", norm, ("backward", "ortho", "forward"))
    return transform(x, axes, () if s is None else s, how)


def fft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The transform along one axis."""
    return _along(_native.fft, x, None if n is None else [n], [axis], norm)


def ifft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _along(_native.ifft, x, None if n is None else [n], [axis], norm)


def rfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The `n // 2 + 1` distinct bins of a real signal."""
    return _along(_native.rfft, x, None if n is None else [n], [axis], norm)


def irfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `rfft`. Without `n`, the length is even."""
    return _along(_native.irfft, x, None if n is None else [n], [axis], norm)


def hfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The real spectrum of the Hermitian signal that starts with `x`."""
    return _along(_native.hfft, x, None if n is None else [n], [axis], norm)


def ihfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _along(_native.ihfft, x, None if n is None else [n], [axis], norm)


def fftn(x: Operand, /, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The transform along `axes`, by default all."""
    return _along(_native.fft, x, s, axes, norm)


def ifftn(x: Operand, /, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _along(_native.ifft, x, s, axes, norm)


def rfftn(x: Operand, /, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _along(_native.rfft, x, s, axes, norm)


def irfftn(x: Operand, /, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _along(_native.irfft, x, s, axes, norm)


def fftfreq(
    n: int,
    /,
    d: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    layout: _native.Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    return _native.fftfreq(n, d, dtype, layout_for(1, layout, device))


def rfftfreq(
    n: int,
    /,
    d: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    layout: _native.Layout | None = None,
    device: Device | None = None,
) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    return _native.rfftfreq(n, d, dtype, layout_for(1, layout, device))


def _shifted(x: Operand, axes: int | _Ints, direction: int) -> Tensor:
    shape = _native.snapshot(x).shape
    along = range(len(shape)) if axes is None else integers(axes)
    # An axis that is out of range is refused by `roll`.
    halves = [shape[axis] // 2 if -len(shape) <= axis < len(shape) else 0 for axis in along]
    return _native.roll(x, [direction * half for half in halves], along)


def fftshift(x: Operand, /, axes: int | _Ints = None) -> Tensor:
    """Moves the bin of frequency zero to the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Operand, /, axes: int | _Ints = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
