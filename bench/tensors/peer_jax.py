"""JAX on two host devices."""

import os
from collections.abc import Callable
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from examples.transformer.setup import BETAS, EPSILON, Array, Config, Spec

NAME = f"JAX {jax.__version__}"


def place(array: Array, spec: Spec, axis: str) -> Any:
    entries = [entry if entry == axis else None for entry in spec]
    mesh = Mesh(np.array(jax.devices()), (axis,))
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*entries)))


def wait(tensor: Any) -> None:
    tensor.block_until_ready()


def loss_of(config: Config, p: dict[str, Any], tokens: Any, targets: Any) -> Any:
    def norm(x: Any, name: str) -> Any:
        centered = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centered * centered).mean(-1, keepdims=True) + 1e-5)
        return centered * scale * p[f"{name}.scale"] + p[f"{name}.bias"]

    x = p["embedding"][tokens] + p["positions"]
    for i in range(config.layers):
        h = norm(x, f"{i}.norm1")
        q, k, v = (
            (h @ p[f"{i}.{name}"]).reshape(*tokens.shape, config.heads, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.reshape(x.shape) @ p[f"{i}.out"]
        h = jax.nn.gelu(norm(x, f"{i}.norm2") @ p[f"{i}.up"] + p[f"{i}.up.bias"], approximate=True)
        x = x + h @ p[f"{i}.down"] + p[f"{i}.down.bias"]
    logits = jax.nn.log_softmax(norm(x, "norm") @ p["head"])
    return -jnp.take_along_axis(logits, targets[..., None], -1).mean()


def trainers(config: Config, initial: dict[str, Any]) -> dict[str, Callable[..., float]]:
    def update(state: Any, tokens: Any, targets: Any, rate: Any) -> Any:
        p, m, v = state
        loss, g = jax.value_and_grad(lambda p: loss_of(config, p, tokens, targets))(p)
        m = {n: BETAS[0] * m[n] + (1 - BETAS[0]) * g[n] for n in p}
        v = {n: BETAS[1] * v[n] + (1 - BETAS[1]) * g[n] * g[n] for n in p}
        return ({n: p[n] - rate * m[n] / (jnp.sqrt(v[n]) + EPSILON) for n in p}, m, v), loss

    state = (initial, *(jax.tree.map(jnp.zeros_like, initial) for _ in range(2)))
    layouts = jax.tree.map(lambda x: x.sharding, state)
    compiled = jax.jit(update, donate_argnums=0, out_shardings=(layouts, None))

    def step(tokens: Any, targets: Any, rate: float) -> float:
        nonlocal state
        state, loss = compiled(state, tokens, targets, rate)
        return float(loss)

    return {"jit": step}
