"""A kernel that another compiler builds, with its arguments and what NumPy says that it gives."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from ctypes import c_void_p
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

# Triton's names. NumPy has no bf16, so that one is kept as the upper half of an f32.
STORAGE = {"fp16": "f2", "bf16": "u2", "fp32": "f4", "i8": "i1", "u8": "u1", "i32": "i4"}
TENSOR_MAP_ELEMENTS = {"i8": 0, "u8": 0, "i32": 3, "fp16": 6, "fp32": 7, "bf16": 9}
# These are given as their codes.
BYTE_FLOATS = ("fp8e4nv", "fp8e5")
STORAGE |= dict.fromkeys(BYTE_FLOATS, "u1")
TENSOR_MAP_ELEMENTS |= dict.fromkeys(BYTE_FLOATS, 0)


def encode(values, element):
    if element == "bf16":
        return (values.astype("f4").view("u4") >> 16).astype("u2")
    return values.astype(STORAGE[element]) if element else values


def decode(stored, element):
    return (stored.astype("u4") << 16).view("f4") if element == "bf16" else stored


@dataclass
class Tensor:
    """A pointer argument, or a tensor map if it has a box."""

    values: np.ndarray
    element: str | None = None
    box: tuple | None = None
    swizzle: int = 0
    # For a result: its largest error, as a fraction of its largest value.
    tolerance: float | None = None
    label: str = "the result"


@dataclass
class Program:
    ptx: str
    entry: str
    threads: int
    shared: int = 0
    cluster: int = 1
    # Only for Triton: its scratch bytes for each block, and how it wants each tensor map.
    scratch: int | None = None
    maps: list = field(default_factory=list)


@cache
def run_nvcc(source, target):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-ptx", "-std=c++17", f"-arch=compute_{target[3:]}", "kernel.cu"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "kernel.ptx").read_text()


@dataclass
class CudaKernel:
    source: str | Path
    entry: str
    threads: int
    shared: int = 0
    cluster: int = 1

    def compile(self, target, arguments):
        text = self.source.read_text() if isinstance(self.source, Path) else self.source
        return Program(run_nvcc(text, target), self.entry, self.threads, self.shared, self.cluster)


@dataclass
class TritonKernel:
    name: str
    constants: dict
    options: dict = field(default_factory=dict)

    def compile(self, target, arguments):
        from tests.emulator.calibration import triton_kernels

        return triton_kernels.compile_kernel(self, target, arguments)


@dataclass
class Case:
    name: str
    target: str
    kernel: CudaKernel | TritonKernel
    # From a random generator to the grid and the arguments.
    problem: Callable
    # Patterns for the instructions that the case is there for, so that it cannot quietly lose them.
    uses: tuple = ()
    long: bool = False

    def compile(self):
        program = self.kernel.compile(self.target, self.problem(np.random.default_rng(0))[1])
        for pattern in self.uses:
            assert re.search(pattern, program.ptx), f"{self.name} no longer compiles to {pattern}"
        return program

    def runs_on(self, capability):
        version = int(self.target[3:].rstrip("a"))
        return capability == version if self.target.endswith("a") else capability >= version

    def check(self, gpu, program):
        grid, arguments = self.problem(np.random.default_rng(0))
        values, results, maps = [], [], iter(program.maps)
        for argument in arguments:
            if not isinstance(argument, Tensor):
                values.append(np.array(argument, "i4" if isinstance(argument, int) else "f4"))
                continue
            stored = encode(argument.values, argument.element)
            if argument.tolerance is None:
                pointer = gpu.upload(stored)
            else:
                pointer = gpu.upload(np.full(stored.nbytes, 0xFF, "u1"))
                results.append((argument, pointer, stored))
            if argument.box is None:
                values.append(pointer)
                continue
            box, swizzle = next(maps, (argument.box, argument.swizzle))
            element = TENSOR_MAP_ELEMENTS[argument.element]
            sizes, strides = stored.shape[::-1], stored.strides[-2::-1]
            values.append(gpu.tensor_map(pointer, element, sizes, strides, box[::-1], swizzle))
            if program.scratch is not None:
                values += [np.int32(size) for size in stored.shape]
                values += [np.int64(stride // stored.itemsize) for stride in stored.strides]
        if program.scratch is not None:
            grid = (grid[0] * program.cluster, *grid[1:])
            values += [gpu.allocate(program.scratch * int(np.prod(grid)) or 1), c_void_p()]
        function = gpu.load(program.ptx, program.entry)
        gpu.launch(function, values, grid, program.threads, program.shared, program.cluster)
        assert results
        errors = [
            mismatch(decode(gpu.download(pointer, like.shape, like.dtype), result.element), result)
            for result, pointer, like in results
        ]
        assert not any(errors), "\n".join(filter(None, errors))


def mismatch(got, result):
    wanted = result.values
    with np.errstate(invalid="ignore"):
        if result.tolerance:
            right = np.abs(got - wanted) <= result.tolerance * np.abs(wanted).max()
        else:
            right = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
            right |= np.isnan(got) & np.isnan(wanted)
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return f"{result.label}: {np.sum(~right)} wrong, such as {got[at]} for {wanted[at]} at {at}"
