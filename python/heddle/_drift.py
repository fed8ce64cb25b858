"""How far an engine's answers lie from a reference's, and how far they may. Not public."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle._measure import (
    DRIFT_MARGIN,
    FLOAT_ERROR,
    LITERT_MODULE,
    QUANTIZED_ERROR,
    Arrays,
    Onnx,
    Tflite,
    portable_litert,
    relative_error,
)


@dataclass
class Engines:
    """A peer is the engine that users have. Its plainest kernels are the reference."""

    heddle: Callable[[], Tflite | Onnx]
    peer: Callable[[], Tflite | Onnx]
    reference: Callable[[], Tflite | Onnx]
    peer_name: str
    reference_name: str
    rounding: float  # The relative error that needs no peer to explain it.
    zero_points: list[int]  # Of the outputs, if any is quantized.


def engines_for(model: Path, inputs: Arrays) -> Engines:
    if model.suffix.lower() == ".onnx":
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            rounding = QUANTIZED_ERROR if data.find(b"QuantizeLinear") >= 0 else FLOAT_ERROR
        peer = partial(Onnx, "onnxruntime")
        names = "ONNX Runtime", "ONNX Runtime with no optimizations"
        return Engines(
            partial(Onnx, "heddle.onnx"), peer, partial(peer, plain=True), *names, rounding, []
        )
    make, plain = portable_litert(model, inputs)
    return Engines(
        partial(Tflite, "heddle.tflite"),
        partial(Tflite, LITERT_MODULE),
        make,
        "LiteRT",
        "LiteRT's portable kernels",
        plain.rounding(),
        [details["quantization"][1] for details in plain.interpreter.get_output_details()],
    )


@dataclass
class Drift:
    """The worst, over some runs and outputs."""

    error: float  # Relative, in the L2 norm.
    difference: float  # Of one element as it is stored, and so in steps if it is quantized.

    @staticmethod
    def between(got: list[Arrays], wanted: list[Arrays], zero_points: Sequence[int]) -> "Drift":
        worst = np.zeros(2)
        for ours, theirs in zip(got, wanted, strict=True):
            for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                worst = np.maximum(worst, _distances(a, b, zero_points[i] if zero_points else 0))
        return Drift(*map(float, worst))

    def allowance(self, rounding: float) -> float:
        """The error that a peer with this drift shows right answers to have."""
        return max(rounding, DRIFT_MARGIN * self.error if np.isfinite(self.error) else 0)


def _distances(got: NDArray[Any], wanted: NDArray[Any], zero_point: int) -> tuple[float, float]:
    if got.shape != wanted.shape:
        return np.inf, np.inf
    if wanted.dtype.kind in "OSU":
        return (0, 0) if np.array_equal(got, wanted) else (np.inf, np.inf)
    # Infinities and NaN must be where the reference has them.
    special = ~np.isfinite(wanted) & ((got == wanted) | (np.isnan(got) & np.isnan(wanted)))
    wide = complex if wanted.dtype.kind == "c" else float
    a, b = (array[~special].astype(wide) - zero_point for array in (got, wanted))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.inf, np.inf
    return relative_error(a, b), float(np.abs(a - b).max(initial=0))


def variations(given: list[Arrays], count: int) -> Iterator[Arrays]:
    """Shifted copies of the inputs, which round differently and are as natural as the originals."""
    random = np.random.default_rng(0)

    def shifted(array: NDArray[Any]) -> NDArray[Any]:
        # Short axes are channels, and a few plain integers are sizes or indices.
        axes = [axis for axis, size in enumerate(array.shape) if size > 4]
        if not axes and (array.dtype.kind == "f" or array.itemsize == 1):
            axes = list(range(array.ndim))
        return np.roll(array, list(random.integers(-8, 9, len(axes))), axes) if axes else array

    for number in range(count):
        yield [shifted(array) for array in given[number % len(given)]]
