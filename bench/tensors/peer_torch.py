"""PyTorch's DTensor, which needs a process for each device."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import local_map

from examples.transformer.setup import BETAS, EPSILON, Array, Config, Spec

NAME = f"PyTorch {torch.__version__.split('+')[0]} DTensor"
torch.set_num_threads(1)
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
torch.distributed.init_process_group(
    "gloo", f"file://{os.environ['MEETING_FILE']}", world_size=2, rank=int(os.environ["RANK"])
)
MESH = init_device_mesh("cpu", (2,))


def place(array: Array, spec: Spec, axis: str) -> Any:
    tensor = torch.from_numpy(array.astype("int64") if array.dtype.kind == "i" else array.copy())
    return distribute_tensor(
        tensor, MESH, [Shard(spec.index(axis)) if axis in spec else Replicate()]
    )


def wait(tensor: Any) -> None:
    """Local work is synchronous."""


def loss_of(config: Config, p: dict[str, Any], tokens: Any, targets: Any) -> Any:
    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, x.shape[-1:], p[f"{name}.scale"], p[f"{name}.bias"])

    def summed(x: Any) -> Any:
        return x.redistribute(MESH, tokens.placements)

    x = nn.embedding(tokens, p["embedding"]) + p["positions"]
    for i in range(config.layers):
        h = norm(x, f"{i}.norm1")
        q, k, v = (
            (h @ p[f"{i}.{name}"]).reshape(*tokens.shape, config.heads, -1).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        # The fused CPU kernel, on each device's own examples or heads.
        attend = functools.partial(nn.scaled_dot_product_attention, is_causal=True)
        mixed = local_map(attend, list(q.placements))(q, k, v)
        x = x + summed(mixed.transpose(1, 2).reshape(x.shape) @ p[f"{i}.out"])
        h = nn.gelu(norm(x, f"{i}.norm2") @ p[f"{i}.up"] + p[f"{i}.up.bias"], approximate="tanh")
        x = x + summed(h @ p[f"{i}.down"]) + p[f"{i}.down.bias"]
    logits = norm(x, "norm") @ p["head"]
    return nn.cross_entropy(logits.flatten(0, 1), targets.flatten())


def trainers(config: Config, initial: dict[str, Any]) -> dict[str, Callable[..., float]]:
    def trainer(forward: Callable[..., Any]) -> Callable[..., float]:
        p = {name: value.clone().requires_grad_() for name, value in initial.items()}
        weights = list(p.values())
        m, v = ([torch.zeros_like(w) for w in weights] for _ in range(2))

        def step(tokens: Any, targets: Any, rate: float) -> float:
            loss = forward(config, p, tokens, targets)
            gradients = torch.autograd.grad(loss, weights)
            with torch.no_grad():
                g = [
                    gradient.redistribute(MESH, weight.placements, async_op=True)
                    for gradient, weight in zip(gradients, weights, strict=True)
                ]
                torch._foreach_lerp_(m, g, 1 - BETAS[0])
                torch._foreach_mul_(v, BETAS[1])
                torch._foreach_addcmul_(v, g, g, 1 - BETAS[1])
                roots = torch._foreach_sqrt(v)
                torch._foreach_add_(roots, EPSILON)
                torch._foreach_addcdiv_(weights, m, roots, -rate)
                return float(loss.full_tensor())

        return step

    return {"eager": trainer(loss_of), "compile": trainer(torch.compile(loss_of))}
