"""A sequence's results depend on its own tokens alone, bit for bit."""

from dataclasses import replace

import numpy as np
import pytest
from heddle import _native
from heddle.llm import Model

from tests import models
from tests.llm import tiny
from tests.llm.test_sessions import DESIGNS, LLAMA, QWEN, lookup_model, steps_in, tokens_for
from tests.llm.tiny import Design

LONG = {"context": 200, "prefills": (8, 40)}
PLAIN = {
    "llama": replace(LLAMA, **LONG),
    "int8": Design(weights="int8", **LONG),
    "int4": Design(weights="int4", has_bias=True, **LONG),
    "many heads for each key": replace(QWEN, heads=16, **LONG),
    "gemma": replace(DESIGNS["gemma int8, local mask"], **LONG),
    "older converter": replace(DESIGNS["older converter.tflite"], **LONG),
}
OTHERS = {
    "ring": DESIGNS["gemma, ring"],
    "recurrent": Design("RG", weights="int4"),
    "embedders": DESIGNS["embedders"],
    "some overflow": Design(value_scale=2.1e4),
}


@pytest.mark.parametrize("name", [*PLAIN, "some overflow"])
def test_logits_do_not_depend_on_how_tokens_are_grouped(name, tmp_path):
    design = (PLAIN | OTHERS)[name]
    model = Model(tiny.save(design, tmp_path / "m.litertlm"), threads=2)
    tokens, single = tokens_for(design), model.session()
    expected = [single.feed([token]) for token in tokens]
    random, session = np.random.default_rng(0), model.session()
    for _ in range(40):
        begin = int(random.integers(len(session) + 1))
        end = min(design.context, begin + random.choice([1, 2, 7, 9, 33, 70, 200]))
        session.rewind(begin)
        np.testing.assert_array_equal(session.feed(tokens[begin:end]), expected[end - 1])


class Run:
    """Drives a scheduler, and keeps each request's last event and tokens."""

    def __init__(self, model):
        self.model, self.scheduler = model, _native.Scheduler(model._native)
        self.tokens, self.reused = {}, {}

    def add(self, number, prompt, **settings):
        self.tokens[number] = []
        self.scheduler.add(number, prompt, self.model._generation([], **settings))

    def step(self):
        for number, token, _, reused, error, _ in self.scheduler.step():
            assert error is None
            self.tokens[number] += [] if token is None else [token]
            self.reused[number] = reused

    def finish(self):
        while self.scheduler.size():
            self.step()
        return self


def check_crowd(model, requests=16, longest=12):
    """Requests that share prefixes come and go at random, and each gets what it would alone."""
    random, crowd, asked = np.random.default_rng(1), Run(model), {}
    for number in range(requests):
        earlier = int(random.integers(number)) if number else None
        stem = [] if earlier is None else asked[earlier][0] + crowd.tokens[earlier]
        stem = stem[: random.choice([len(stem), random.integers(len(stem) + 1)])]
        fresh = random.integers(0, model.vocabulary_size, random.choice([1, 3, 20, 45])).tolist()
        prompt = (stem + fresh)[: model.context_length - 4]
        settings = {
            "temperature": 1,
            "seed": number,
            "max_tokens": int(random.integers(1, longest)),
        }
        asked[number] = prompt, settings
        crowd.add(number, prompt, **settings)
        for _ in range(random.choice([0, 0, 0, 2, 20])):
            crowd.step()
    crowd.finish()
    for number, (prompt, settings) in asked.items():
        alone = Run(model)
        alone.add(0, prompt, **settings)
        assert crowd.tokens[number] == alone.finish().tokens[0]
    assert any(crowd.reused.values())
    return asked, crowd.tokens


@pytest.mark.parametrize("name", PLAIN | OTHERS)
def test_a_reply_is_the_same_alone_in_a_batch_and_after_a_shared_prefix(name, tmp_path):
    # A draw would otherwise hardly ever show a logit's last bit.
    design = replace((PLAIN | OTHERS)[name], shows_every_bit=True)
    path = tiny.save(design, tmp_path / "m.litertlm")
    model = Model(path, threads=2, _batch=3)
    asked, replies = check_crowd(model)
    for number, (prompt, settings) in asked.items():
        session = model.session()
        session._native.assign(prompt)
        assert list(session.generate(**settings)) == replies[number]


def test_a_step_takes_the_smallest_batch_that_holds_its_requests(tmp_path):
    path, trace = tiny.save(Design("G", prefills=()), tmp_path / "m.litertlm"), tmp_path / "t.json"
    run = Run(Model(path, _batch=4, trace=trace))
    for number in range(4):
        run.add(number, [number], max_tokens=number + 1)
    run.finish()
    assert steps_in(trace) == ["decode x4", "decode x4", "decode x2", "decode"]


def test_only_a_sequence_that_overflows_gets_a_wide_cache(tmp_path):
    path = tiny.save(OTHERS["some overflow"], tmp_path / "m.litertlm")
    model, wide = Model(path), Model(path, exact=True)
    kinds = [
        np.array_equal(model.session().feed(tokens), wide.session().feed(tokens))
        for tokens in (tokens_for(LLAMA, seed)[:12] for seed in range(20))
    ]
    assert False in kinds[kinds.index(True) :]


def test_a_batch_fills_open_dimensions_too(tmp_path):
    path = models.save(lookup_model(np.eye(4), is_dynamic=True), tmp_path / "m.tflite")
    run = Run(Model(path, _batch=2, trace=tmp_path / "trace.json"))
    for number, prompt in enumerate([[1, 2, 2], [3, 0, 3]]):
        run.add(number, prompt, max_tokens=2)
    assert run.finish().tokens == {0: [2, 2], 1: [3, 3]}
    assert set(steps_in(tmp_path / "trace.json")) == {"decode x2"}


def test_prompts_that_arrive_together_compute_their_prefix_once(tmp_path):
    trace, stem = tmp_path / "trace.json", tokens_for(LLAMA)[:48]
    run = Run(Model(tiny.save(LLAMA, tmp_path / "m.litertlm"), _batch=4, trace=trace))
    for number in range(4):
        run.add(number, [*stem, number], max_tokens=3)
    assert run.finish().reused == {0: 0, 1: 48, 2: 48, 3: 48}
    assert steps_in(trace).count("prefill_24") == 2
