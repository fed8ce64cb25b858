"""Fine-tunes SmolLM2, or another Llama with tied embeddings, on a text file.

python -m examples.smollm.finetune "$(hf download HuggingFaceTB/SmolLM2-135M-Instruct)" LICENSE
"""

import argparse
import json
from pathlib import Path
from typing import Any

import heddle as hd
import numpy as np
from heddle import nn
from tokenizers import Tokenizer  # type: ignore[import-untyped]


class Attention(nn.Layer):
    def __init__(self, config: dict[str, Any]) -> None:
        width, self.groups = config["hidden_size"], config["num_key_value_heads"]
        self.depth, self.theta = width // config["num_attention_heads"], config["rope_theta"]
        self.q_proj, self.o_proj = (nn.Linear(None, width, width, bias=False) for _ in "qo")
        shared = self.groups * self.depth
        self.k_proj, self.v_proj = (nn.Linear(None, width, shared, bias=False) for _ in "kv")

    def heads(self, x: hd.Tensor) -> hd.Tensor:
        """[batch, groups, heads that share keys, positions, depth]."""
        x = x.reshape(*x.shape[:2], self.groups, -1, self.depth)
        return hd.permute_dims(x, (0, 2, 3, 1, 4))

    def rotated(self, x: hd.Tensor) -> hd.Tensor:
        speeds = self.theta ** (-hd.arange(0, self.depth, 2) / self.depth)
        angles = hd.arange(x.shape[-2], dtype=hd.float32)[:, None] * speeds
        cos, sin = hd.cos(angles), hd.sin(angles)
        a, b = hd.split(x, 2, axis=-1)
        return hd.concat([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def __call__(self, x: hd.Tensor) -> hd.Tensor:
        q, k, v = (self.heads(project(x)) for project in (self.q_proj, self.k_proj, self.v_proj))
        mixed = nn.attention(self.rotated(q), self.rotated(k), v, causal=True)
        return self.o_proj(hd.permute_dims(mixed, (0, 3, 1, 2, 4)).reshape(x.shape))


class Mlp(nn.Layer):
    def __init__(self, width: int, hidden: int) -> None:
        self.gate_proj, self.up_proj = (nn.Linear(None, width, hidden, bias=False) for _ in "gu")
        self.down_proj = nn.Linear(None, hidden, width, bias=False)

    def __call__(self, x: hd.Tensor) -> hd.Tensor:
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Layer):
    def __init__(self, config: dict[str, Any]) -> None:
        width, epsilon = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm = nn.RMSNorm(width, epsilon=epsilon)
        self.post_attention_layernorm = nn.RMSNorm(width, epsilon=epsilon)
        self.self_attn, self.mlp = Attention(config), Mlp(width, config["intermediate_size"])

    def __call__(self, x: hd.Tensor) -> hd.Tensor:
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Layer):
    """Its attributes have the names of the checkpoint's tensors."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        plain = not any(map(config.get, ["rope_scaling", "attention_bias", "mlp_bias"]))
        if config["model_type"] != "llama" or not config["tie_word_embeddings"] or not plain:
            raise ValueError(f"{folder} is not a plain Llama with tied embeddings")
        self.embed_tokens = nn.Embedding(None, config["vocab_size"], config["hidden_size"])
        self.layers = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], epsilon=config["rms_norm_eps"])
        hd.checkpoint.Checkpoint(folder).restore({"model": self}, convert=True)

    def loss(self, tokens: hd.Tensor) -> hd.Tensor:
        x = self.embed_tokens(tokens[:, :-1])
        for layer in self.layers:
            x = layer(x)
        logits = self.norm(x) @ self.embed_tokens.weight.T
        return nn.cross_entropy(logits, tokens[:, 1:], reduction="mean")


@hd.function
def train(model: Llama, optimizer: hd.optim.Optimizer, tokens: hd.Tensor) -> hd.Tensor:
    loss, gradients = hd.value_and_grad(Llama.loss)(model, tokens)
    optimizer.update(gradients)
    return hd.asarray(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of a Hugging Face model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--mesh", default="x=1", help="x splits the batch and AdamW's state")
    parser.add_argument("--checkpoint", type=Path, help="resumes from it, and saves to it")
    for name, default in {"steps": 20, "batch": 2, "length": 128, "save-every": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rate", type=float, default=5e-5)
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(options.model / "tokenizer.json"))
    text = np.array(tokenizer.encode(options.text.read_text()).ids, np.int32)
    mesh = hd.Mesh(options.mesh)
    with hd.default_mesh(mesh):
        model = Llama(options.model)
    optimizer = hd.optim.AdamW(model, options.rate, shard_over="x")
    state = {"model": model, "optimizer": optimizer.state}
    if options.checkpoint and options.checkpoint.exists():
        hd.checkpoint.Checkpoint(options.checkpoint).restore(state)

    places = np.arange(options.batch * (options.length + 1)).reshape(options.batch, -1)
    for step in range(int(optimizer.state["step"]), options.steps):
        tokens = text.take(places + step * places.size, mode="wrap")
        loss = float(train(model, optimizer, hd.distribute(tokens, hd.Layout(mesh, ["x", None]))))
        if hd.process_index() == 0:
            print(f"step {step} loss {loss:.6f}", flush=True)
        if options.checkpoint and (step + 1) % options.save_every == 0:
            hd.checkpoint.save(options.checkpoint, state)


if __name__ == "__main__":
    main()
