"""The step of examples/smollm."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import heddle as hd

from examples.smollm.finetune import Llama, train


def trainer(folder: Path, rate: float, threads: int) -> Callable[[Any], float]:
    hd.configure(threads=threads)
    model = Llama(folder)
    optimizer = hd.optim.AdamW(model, rate)
    return lambda tokens: float(train(model, optimizer, hd.asarray(tokens)))
