"""Checkpoints: named tensors in one safetensors file, which says nothing of the mesh."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from heddle._native import Layout, layers
from heddle._tensor import Operand, Tensor
from heddle._variable import Variable

Path: TypeAlias = str | os.PathLike[str]


def save(
    path: Path, tensors: Mapping[str, Operand], metadata: Mapping[str, str] | None = None
) -> None:
    """Replaces `path` once all the data is on disk, so a failed or killed save leaves the old file.

    Under mpirun every process calls this, and writes its own pieces into the one file. If no
    tensor is on a mesh of the job, a process saves for itself.
    """
    layers.save(os.fsencode(path), dict(tensors), dict(metadata or {}))


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class Checkpoint:
    """An open safetensors file, from Heddle or from anywhere else. Nothing in it is trusted."""

    def __init__(self, path: Path) -> None:
        self._path = os.fspath(path)
        self._file = layers.Checkpoint.open(os.fsencode(path))
        self.metadata: dict[str, str] = self._file.metadata()
        self.entries = {
            name: Entry(dtype, tuple(shape))
            for name, (dtype, shape) in self._file.entries().items()
        }

    def load(self, name: str, layout: Layout | None = None) -> Tensor:
        """Reads and verifies only what the local devices hold."""
        return self._file.load(name, layout)

    def restore(self, variables: Mapping[str, Variable]) -> None:
        """Gives each variable its stored value, in its own layout. A failure changes none."""
        values = {}
        for name, variable in variables.items():
            if not variable._has_value():
                values[name] = self.load(name, variable._first_layout)
                continue
            value = values[name] = self.load(name, variable.layout)
            if (value.dtype, value.shape) != (variable.dtype, variable.shape):
                raise ValueError(
                    f"{self._path}: '{name}' is {value.dtype}{list(value.shape)}, "
                    f"but its variable is {variable.dtype}{list(variable.shape)}"
                )
        for name, variable in variables.items():
            variable.assign(values[name])
