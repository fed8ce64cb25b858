"""Checkpoints: a tree of tensors in one safetensors file, which says nothing of the mesh."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from heddle import tree
from heddle._native import Layout, layers
from heddle._tensor import Tensor
from heddle._tree_operations import is_array
from heddle._variable import Variable

Path: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")


def _is_one_tensor(node: Any) -> bool:
    """An empty list is a tree with no leaves."""
    return isinstance(node, list | tuple) and len(node) != 0 and is_array(node)


def _as_tree(state: Any) -> Any:
    return dict(state) if isinstance(state, Mapping) and not isinstance(state, dict) else state


def _leaves(state: Any) -> dict[str, Any]:
    leaves = tree.named(state, is_leaf=_is_one_tensor)
    for name, leaf in leaves.items():
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float | list | tuple):
            raise TypeError(f"a checkpoint holds tensors and numbers, but '{name}' is {type(leaf)}")
    return leaves


def save(path: Path, tensors: Any, metadata: Mapping[str, str] | None = None) -> None:
    """Stores a tree of tensors, arrays and numbers, under the names that `tree.named` gives.

    It replaces `path` once all the data is on disk, so a failed or killed save leaves the old file.
    Under mpirun every process calls this, and writes its own pieces into the one file. If no
    tensor is on a mesh of the job, a process saves for itself.
    """
    layers.save(os.fsencode(path), _leaves(_as_tree(tensors)), dict(metadata or {}))


class Entry(NamedTuple):
    """The type and the shape of a stored tensor."""

    dtype: str
    shape: tuple[int, ...]


def _file_in(folder: str) -> str:
    """The file of a Hugging Face model that holds or lists its weights."""
    for name in ("model.safetensors", "model.safetensors.index.json"):
        if os.path.exists(path := os.path.join(folder, name)):
            return path
    raise FileNotFoundError(
        f"{folder} has neither model.safetensors nor model.safetensors.index.json"
    )


def _shards_of(index: str) -> dict[str, str]:
    """The path of each tensor's file, which must lie beside the index."""
    try:
        with open(index, "rb") as file:
            shards = dict(json.load(file)["weight_map"].items())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{index} is no index with a weight_map: {error!r}") from None
    for name, shard in shards.items():
        if not isinstance(shard, str) or os.path.basename(shard) != shard or "\0" in shard:
            raise ValueError(f"{index}: '{name}' is in {shard!r}, which is not a file beside it")
    return {name: os.path.join(os.path.dirname(index), shard) for name, shard in shards.items()}


class Checkpoint:
    """An open checkpoint, from Heddle or from anywhere else. Nothing in it is trusted.

    `path` is a safetensors file, the `.index.json` of several, or a Hugging Face model's folder.
    """

    def __init__(self, path: Path) -> None:
        path = os.fsdecode(path)
        self._path = _file_in(path) if os.path.isdir(path) else path
        shards = _shards_of(self._path) if self._path.endswith(".index.json") else None
        self.metadata: dict[str, str] = {}
        self.entries: dict[str, Entry] = {}
        self._files: dict[str, Any] = {}
        for shard in [self._path] if shards is None else sorted(set(shards.values())):
            file = layers.Checkpoint.open(os.fsencode(shard))
            self.metadata |= file.metadata()
            for name, (dtype, shape) in file.entries().items():
                if shards is None or shards.get(name) == shard:
                    self.entries[name], self._files[name] = Entry(dtype, tuple(shape)), file
        for name, shard in (shards or {}).items():
            if name not in self.entries:
                raise ValueError(f"{self._path} says that '{name}' is in {shard}, which lacks it")

    def load(self, name: str, layout: Layout | None = None) -> Tensor:
        """Reads and verifies only what the local devices hold."""
        if name not in self._files:
            raise FileNotFoundError(f"{self._path} has no tensor named '{name}'")
        tensor: Tensor = self._files[name].load(name, layout)
        return tensor

    def restore(self, variables: T, *, convert: bool = False) -> T:
        """Gives each variable in a tree its stored value, in its layout. A failure changes none.

        The result is that tree, with its tensors, arrays and numbers replaced by the stored ones.
        With `convert`, floats may be stored in another type than they have in the tree.
        """
        state = _as_tree(variables)
        leaves = _leaves(state)
        values = {name: self._value_for(name, leaf, convert) for name, leaf in leaves.items()}
        for name, leaf in leaves.items():
            if isinstance(leaf, Variable):
                values[name] = leaf.assign(values[name])
        result: T = tree.unflatten(state, values.values(), is_leaf=_is_one_tensor)
        return result

    def _value_for(self, name: str, leaf: Any, convert: bool) -> Any:
        if isinstance(leaf, Variable) and not leaf._has_value():
            return self.load(name, leaf._first_layout)
        if not isinstance(leaf, Tensor):
            host = self.load(name).numpy()
            if isinstance(leaf, np.ndarray | np.generic):
                return host.copy() if isinstance(leaf, np.ndarray) else host[()]
            return tuple(host.tolist()) if isinstance(leaf, tuple) else host.tolist()
        value = self.load(name, leaf.layout)
        are_floats = value.dtype.kind not in "biu" and leaf.dtype.kind not in "biu"
        if value.shape == leaf.shape and (value.dtype == leaf.dtype or (convert and are_floats)):
            return value if value.dtype == leaf.dtype else value.astype(leaf.dtype).wait()
        advice = ": convert=True converts it" if value.shape == leaf.shape and are_floats else ""
        raise ValueError(
            f"{self._path}: '{name}' is {value.dtype}{list(value.shape)}, "
            f"but its variable is {leaf.dtype}{list(leaf.shape)}{advice}"
        )
