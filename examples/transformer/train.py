"""Trains a small transformer. The model is written for one device, and only its layouts change.

python -m examples.transformer.train --mesh data=2,model=2 --checkpoint run.safetensors
"""

import argparse
from pathlib import Path
from typing import cast

import heddle as hd

from examples.transformer import setup
from examples.transformer.setup import BETAS, EPSILON, Config

Tensors = dict[str, hd.Tensor]


def place(mesh: hd.Mesh, array: setup.Array, spec: setup.Spec) -> hd.Tensor:
    return hd.distribute(array, hd.Layout(mesh, [a if a in mesh.axes else None for a in spec]))


def loss_of(p: Tensors, config: Config, tokens: hd.Tensor, targets: hd.Tensor) -> hd.Tensor:
    def norm(x: hd.Tensor, name: str) -> hd.Tensor:
        return hd.nn.layer_norm(x, p[f"{name}.scale"], p[f"{name}.bias"])

    def heads(x: hd.Tensor) -> hd.Tensor:
        return hd.permute_dims(hd.reshape(x, (*tokens.shape, config.heads, -1)), (0, 2, 1, 3))

    x = hd.embedding(p["embedding"], tokens) + p["positions"]
    for i in range(config.layers):
        h = norm(x, f"{i}.norm1")
        q, k, v = (heads(h @ p[f"{i}.{name}"]) for name in ("query", "key", "value"))
        mixed = hd.permute_dims(hd.nn.attention(q, k, v, causal=True), (0, 2, 1, 3))
        x = x + hd.reshape(mixed, x.shape) @ p[f"{i}.out"]
        h = norm(x, f"{i}.norm2") @ p[f"{i}.up"] + p[f"{i}.up.bias"]
        x = x + hd.nn.gelu(h, approximate=True) @ p[f"{i}.down"] + p[f"{i}.down.bias"]
    return hd.mean(hd.nn.cross_entropy(norm(x, "norm") @ p["head"], targets))


class Trainer:
    """The parameters and Adam's two moments, which are laid out alike."""

    def __init__(self, config: Config, initial: Tensors) -> None:
        self.config = config
        self.names = list(initial)
        self.state = {name: hd.Variable(value) for name, value in initial.items()}
        for name, value in initial.items():
            for moment in ("mean", "square"):
                self.state[f"{name}/{moment}"] = hd.Variable(hd.zeros_like(value))
        self.step = hd.function(self._step)

    def _step(self, tokens: hd.Tensor, targets: hd.Tensor, rate: float) -> hd.Tensor:
        state = self.state
        weights = {name: state[name].read() for name in self.names}
        loss, gradients = hd.value_and_grad(loss_of)(weights, self.config, tokens, targets)
        for name, g in gradients.items():
            mean = BETAS[0] * state[f"{name}/mean"] + (1 - BETAS[0]) * g
            square = BETAS[1] * state[f"{name}/square"] + (1 - BETAS[1]) * g * g
            state[f"{name}/mean"].assign(mean)
            state[f"{name}/square"].assign(square)
            state[name].assign(weights[name] - rate * mean / (hd.sqrt(square) + EPSILON))
        return cast(hd.Tensor, loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mesh", default="data=1", help="with the axes data, model, or both")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path, help="resumes from it, and saves to it")
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    setup.add_arguments(parser)
    arguments = parser.parse_args()
    config = setup.config_of(arguments)

    mesh = hd.Mesh(arguments.mesh)
    parameters = setup.parameters(config)
    values = setup.initial_values(config)
    trainer = Trainer(config, {n: place(mesh, values[n], p.spec) for n, p in parameters.items()})
    first = 0
    if arguments.checkpoint and arguments.checkpoint.exists():
        checkpoint = hd.checkpoint.Checkpoint(arguments.checkpoint)
        checkpoint.restore(trainer.state)
        first = int(checkpoint.metadata["steps"])

    for step in range(first, arguments.steps):
        tokens, targets = (place(mesh, x, setup.BATCH_SPEC) for x in setup.batch(config, step))
        loss = float(trainer.step(tokens, targets, setup.rate(step)))
        if hd.process_index() == 0:
            print(f"step {step} loss {loss:.6f}", flush=True)
        if arguments.checkpoint and (step + 1) % arguments.save_every == 0:
            hd.checkpoint.save(arguments.checkpoint, trainer.state, {"steps": str(step + 1)})


if __name__ == "__main__":
    main()
