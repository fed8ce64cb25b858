"""The same model and AdamW in one jax.jit, which is given its state's memory."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from safetensors.flax import load_file


def loss_of(p: dict[str, Any], tokens: Any, config: dict[str, Any]) -> Any:
    depth = config["hidden_size"] // config["num_attention_heads"]
    speeds = config["rope_theta"] ** (-jnp.arange(0, depth, 2) / depth)
    angles = jnp.arange(tokens.shape[1] - 1)[:, None, None] * speeds
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def norm(x: Any, name: str) -> Any:
        scale = jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x * scale * p[f"model.{name}.weight"]

    def linear(x: Any, name: str) -> Any:
        return x @ p[f"model.{name}.weight"].T

    def rotated(x: Any) -> Any:
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = p["model.embed_tokens.weight"][tokens[:, :-1]]
    for layer in (f"layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(h, f"{layer}.self_attn.{name}_proj").reshape(*x.shape[:2], -1, depth)
            for name in "qkv"
        )
        mixed = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        x += linear(mixed.reshape(x.shape), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        h = jax.nn.silu(linear(h, f"{layer}.mlp.gate_proj")) * linear(h, f"{layer}.mlp.up_proj")
        x += linear(h, f"{layer}.mlp.down_proj")
    logits = jax.nn.log_softmax(linear(norm(x, "norm"), "embed_tokens"))
    return -jnp.take_along_axis(logits, tokens[:, 1:, None], -1).mean()


def trainer(folder: Path, rate: float, threads: int) -> Callable[[Any], float]:
    """XLA takes as many threads as the process has cores."""
    config = json.loads((folder / "config.json").read_text())

    def update(state: Any, tokens: Any) -> Any:
        p, m, v, count = state
        loss, g = jax.value_and_grad(loss_of)(p, tokens, config)
        m = {n: 0.9 * m[n] + 0.1 * g[n] for n in p}
        v = {n: 0.999 * v[n] + 0.001 * g[n] * g[n] for n in p}
        size, scale = rate / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
        p = {n: p[n] * (1 - 0.01 * rate) - size * m[n] / (jnp.sqrt(v[n]) * scale + 1e-8) for n in p}
        return (p, m, v, count + 1), loss

    weights = jax.tree.map(jnp.float32, load_file(folder / "model.safetensors"))
    state = weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in "mv"), jnp.float32(1)
    compiled = jax.jit(update, donate_argnums=0)

    def step(tokens: Any) -> float:
        nonlocal state
        state, loss = compiled(state, tokens)
        return float(loss)

    return step
