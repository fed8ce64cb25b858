"""A small transformer's sizes, parameters, data and schedule, in NumPy alone."""

import argparse
import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Spec = tuple[str | None, ...]
"""For each dimension, the mesh axis that splits it if the mesh has that axis."""

BATCH_SPEC: Spec = ("data", None)
BETAS = (0.9, 0.99)
EPSILON = 1e-6


@dataclasses.dataclass(frozen=True)
class Config:
    vocabulary: int = 256
    width: int = 128
    heads: int = 4
    layers: int = 2
    length: int = 64
    batch: int = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for field in dataclasses.fields(Config):
        parser.add_argument(f"--{field.name}", type=int, default=field.default)


def config_of(arguments: argparse.Namespace) -> Config:
    return Config(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Config)})


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    spec: Spec
    mean: float = 0.0
    deviation: float = 0.0


def parameters(config: Config) -> dict[str, Parameter]:
    """Each block's first matrices are split by columns and its last by rows, so that it needs one
    sum across the "model" axis."""
    width = config.width

    def matrix(rows: int, columns: int, spec: Spec = (None, None)) -> Parameter:
        return Parameter((rows, columns), spec, deviation=0.5 * rows**-0.5)

    def norm(name: str) -> dict[str, Parameter]:
        return {
            f"{name}.scale": Parameter((width,), (None,), mean=1.0),
            f"{name}.bias": Parameter((width,), (None,)),
        }

    table = {
        "embedding": matrix(config.vocabulary, width),
        "positions": matrix(config.length, width),
    }
    for i in range(config.layers):
        table |= norm(f"{i}.norm1") | norm(f"{i}.norm2")
        for name in ("query", "key", "value"):
            table[f"{i}.{name}"] = matrix(width, width, (None, "model"))
        table[f"{i}.out"] = matrix(width, width, ("model", None))
        table[f"{i}.up"] = matrix(width, 4 * width, (None, "model"))
        table[f"{i}.up.bias"] = Parameter((4 * width,), ("model",))
        table[f"{i}.down"] = matrix(4 * width, width, ("model", None))
        table[f"{i}.down.bias"] = Parameter((width,), (None,))
    return table | norm("norm") | {"head": matrix(width, config.vocabulary)}


def initial_values(config: Config) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        name: random.normal(p.mean, p.deviation, p.shape).astype(np.float32)
        for name, p in parameters(config).items()
    }


def batch(config: Config, step: int) -> tuple[Array, Array]:
    """Tokens and their successors. Each sequence counts in steps of 1, 2 or 3, which only attention
    to an earlier token can tell."""
    random = np.random.default_rng(step + 1)
    starts = random.integers(0, config.vocabulary, (config.batch, 1))
    strides = random.integers(1, 4, (config.batch, 1))
    text = (starts + strides * np.arange(config.length + 1)) % config.vocabulary
    return text[:, :-1].astype(np.int32), text[:, 1:].astype(np.int32)


def rate(step: int) -> float:
    """Adam's step size, with its correction for moments that start at zero."""
    return float(3e-3 * (1 - BETAS[1] ** (step + 1)) ** 0.5 / (1 - BETAS[0] ** (step + 1)))
