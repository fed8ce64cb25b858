"""Language models on the emulated GPU, against LiteRT."""

import ctypes

import numpy as np
import pytest
from heddle.llm import Model

from tests.gpu.test_gpu_runtime import in_child
from tests.llm import tiny
from tests.llm.test_batches import Run, check_crowd
from tests.llm.test_sessions import DESIGNS, check, oracle, tokens_for


def walk(path, tokens):
    """Gives the logits after 13, 9 and 16 tokens, and what the last step alone took."""
    count = ctypes.CDLL("libcuda.so.1").emulatorCount
    count.restype = ctypes.c_uint64
    names = (b"graph launches", b"kernel launches", b"bytes to host", b"waits")
    session = Model(path, device="cuda").session()
    logits = [np.array(session.feed(tokens[:13]))]
    fork = session.fork()
    fork.rewind(7)
    logits.append(np.array(fork.feed(tokens[7:9])))
    for token in tokens[13:16]:
        before = [count(name) for name in names]
        last = np.array(session.feed([token]))
    return [*logits, last], [count(name) - old for name, old in zip(names, before, strict=True)]


@pytest.mark.parametrize("name", ["llama int4", "gemma", "embedders"])
def test_caches_stay_on_the_gpu_and_a_step_is_one_graph(emulator, tmp_path, name):
    design = DESIGNS[name]
    tokens = tokens_for(design)
    expected, tolerance = oracle(design, tokens, is_exact=True)
    logits, used = in_child(walk, tiny.save(design, tmp_path / "m.litertlm"), tokens)
    for got, length in zip(logits, (13, 9, 16), strict=True):
        check(got, expected[length - 1], tolerance)
    assert used == [1, 0, 4 * design.vocabulary, 1]


def serve(path):
    """Gives what a step of two requests takes, once replies have proved independent."""
    count = ctypes.CDLL("libcuda.so.1").emulatorCount
    count.restype = ctypes.c_uint64
    model = Model(path, device="cuda", _batch=2)
    check_crowd(model, requests=4, longest=3)
    run = Run(model)
    for number in range(2):
        run.add(number, [number], max_tokens=5)
    for _ in range(4):
        before = count(b"graph launches"), count(b"waits")
        run.step()
    return count(b"graph launches") - before[0], count(b"waits") - before[1]


def test_a_batch_is_one_graph_and_one_wait(emulator, tmp_path):
    design = tiny.Design("G", weights="int8", context=32, prefills=(8,), shows_every_bit=True)
    assert in_child(serve, tiny.save(design, tmp_path / "m.litertlm")) == (1, 1)
