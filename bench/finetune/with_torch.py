"""Hugging Face's model under torch.compile, with PyTorch's fused AdamW."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def trainer(folder: Path, rate: float, threads: int) -> Callable[[Any], float]:
    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

    def loss_of(tokens: Any) -> Any:
        logits = model(tokens[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    compiled = torch.compile(loss_of)

    def step(tokens: Any) -> float:
        loss = compiled(torch.from_numpy(tokens).long())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step
