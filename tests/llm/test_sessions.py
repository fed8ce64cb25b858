"""Sessions give LiteRT's logits, however their tokens arrive."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from heddle.llm import Model

from tests import models
from tests.llm import container, tiny
from tests.llm.tiny import Design
from tests.tflite_builder import Model as Builder

LLAMA = Design(prefills=(8, 24))
QWEN = Design(has_bias=True, is_tied=False, key_heads=1, mask="bool", has_range=True)
GEMMA = Design("LG", activation="GELU", softcap=2, window=7)
DESIGNS = {
    "llama": LLAMA,
    "llama int8": Design(weights="int8"),
    "llama int4": Design(weights="int4"),
    "qwen": QWEN,
    "gemma": GEMMA,
    "gemma int8, local mask": replace(GEMMA, weights="int8", has_local_mask=True),
    "gemma, ring": replace(GEMMA, has_local_mask=True, ring=10, prefills=(8, 16), mask="bool"),
    "embedders": Design(embedders=("embeddings", "per_layer_embeddings"), has_per_layer_input=True),
    "recurrent": Design("RG"),
    "older converter.tflite": Design(is_time_first=True, mask=None, key_heads=4),
}


def tokens_for(design, seed=0):
    return np.random.default_rng(seed).integers(0, design.vocabulary, design.context).tolist()


# For logits near 1. A 16-bit cache rounds each of its values by up to 5e-4.
EXACT, HALF = 1e-4, 1e-2


def oracle(design, tokens, is_exact=False):
    """LiteRT's logits, and how far from them Heddle's may be."""
    expected = tiny.reference(design, tokens)
    if design.weights == "float32":
        return expected, EXACT if is_exact else HALF
    # Each engine rounds activations to 8 bits, and may err as far as LiteRT does.
    unrounded = tiny.reference(replace(design, is_dequantized=True), tokens)
    return expected, 2 * abs(expected - unrounded).max()


def check(logits, expected, tolerance):
    np.testing.assert_allclose(logits, expected, atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Model(tiny.save(LLAMA, tmp_path_factory.mktemp("llama") / "m.litertlm"), threads=2)


def steps_in(trace):
    events = json.loads(trace.read_text())["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "api"]


@pytest.mark.parametrize(
    ("name", "is_exact"), [*((name, False) for name in DESIGNS), ("llama", True), ("gemma", True)]
)
def test_any_walk_gives_the_logits_of_litert(name, is_exact, tmp_path):
    design = DESIGNS[name]
    path = tiny.save(design, tmp_path / ("m.tflite" if "." in name else "m.litertlm"))
    model = Model(path, threads=2, exact=is_exact, trace=tmp_path / "trace.json")
    assert (model.context_length, model.vocabulary_size) == (design.context, design.vocabulary)
    tokens, detour = tokens_for(design), tokens_for(design, 1)
    expected, tolerance = oracle(design, tokens, is_exact)

    for length in (1, 2, 12, 17, 41, design.context):
        check(model.session().feed(tokens[:length]), expected[length - 1], tolerance)
    assert any(step.startswith("prefill") for step in steps_in(tmp_path / "trace.json"))

    random, sessions = np.random.default_rng(2), [model.session()]
    for _ in range(60):
        session = sessions[random.integers(len(sessions))]
        begin = int(random.integers(len(session) + 1))
        end = min(design.context, begin + random.choice([0, 1, 3, 14, 30, 64]) + (begin == 0))
        if random.random() < 0.3:
            sessions.append(session := session.fork())
        if random.random() < 0.3:
            session.rewind(begin)
            session.feed(detour[begin:])
        session.rewind(begin)
        check(session.feed(tokens[begin:end]), expected[end - 1], tolerance)
        assert session.tokens == tokens[:end]


@pytest.mark.parametrize("name", ["llama int4", "qwen", "gemma", "older converter.tflite"])
def test_a_step_copies_no_cache(name, heddle_cli, empty_cache, tmp_path):
    Model(tiny.save(DESIGNS[name], tmp_path / ("m.tflite" if "." in name else "m.litertlm")))
    (module,) = empty_cache.glob("*.heddle")
    command = [heddle_cli, "inspect", module, "--signature", "decode", "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    inputs = [port["name"] for port in plan["inputs"]]
    caches = {i: port for i, port in enumerate(plan["outputs"]) if port["name"] in inputs}
    assert caches

    def touching(memory, side):
        return [k["name"] for k in plan["kernels"] if memory in [x["memory"] for x in k[side]]]

    for position, port in caches.items():
        assert (port["in_place_of"], port["type"]) == (port["name"], "float16")
        (writer,) = touching(f"output {position}", "outputs")
        (reader,) = touching(f"output {position}", "inputs")
        assert writer.endswith("_scatter")
        assert reader.endswith("_attention")
        assert touching(f"input {inputs.index(port['name'])}", "inputs") == [writer]


def test_a_prompt_takes_the_cheapest_steps(tmp_path):
    path, trace = tiny.save(LLAMA, tmp_path / "m.litertlm"), tmp_path / "trace.json"
    session = Model(path, threads=2, trace=trace).session()
    for count in (27, 8, 9, 20):
        session.feed([1] * count)
    assert steps_in(trace) == [
        *["prefill_24", "decode", "decode", "decode"],
        *["prefill_8", "decode"],
        *["prefill_8", "decode"],
        # The longer graph would pass the end of the context.
        *["prefill_8", "prefill_8", "decode", "decode", "decode", "decode"],
    ]


@pytest.mark.parametrize("weights", ["float32", "int8", "int4"])
@pytest.mark.parametrize("scale", [{"key_scale": 3e4}, {"value_scale": 3e4}], ids=str)
def test_caches_too_large_for_16_bits_give_the_right_logits(weights, scale, tmp_path):
    design, trace = Design(weights=weights, **scale), tmp_path / "trace.json"
    model = Model(tiny.save(design, tmp_path / "m.litertlm"), trace=trace)
    tokens = tokens_for(design)[:20]
    expected, tolerance = oracle(design, tokens)
    for session in (model.session(), model.session()):
        check(session.feed(tokens[:-1]), expected[-2], tolerance)
        check(session.fork().feed(tokens[-1:]), expected[-1], tolerance)
    assert trace.read_text().count("load module") == 2


def lookup_model(table, is_dynamic=False):
    """Its logits are the sum of the rows of `table` for the tokens so far."""
    model = Builder()
    for graph, key, rows in (
        (model.main, "prefill", 1 if is_dynamic else 8),
        (model.subgraph(), "decode", 1),
    ):
        w, slots = tiny.Writer(None, graph), 1 if is_dynamic else 32
        open_rows = -1 if key == "prefill" else 1
        shapes = {
            "tokens": ([rows], [open_rows], "int32"),
            "input_pos": ([rows], [open_rows], "int32"),
            "mask": ([1, 1, rows, slots], [1, 1, open_rows, -1], "bool"),
            "kv_cache_v_0": ([1, 1, slots, 4], [1, 1, -1, 4], "float32"),
        }
        inputs = {
            name: graph.input(shape, dtype, signature=pattern if is_dynamic else None)
            for name, (shape, pattern, dtype) in shapes.items()
        }
        found = w.op("GATHER", [np.float32(table), inputs["tokens"]], [rows, 4], table="Gather")
        found = w.op("RESHAPE", [found, np.int32([1, 1, -1, 4])], [1, 1, rows, 4])
        corner = w.mul(w.slice(inputs["input_pos"], 0, 0, 1), np.int32([0, 0, 1, 0]))
        cache = inputs["kv_cache_v_0"]
        cache = w.op("DYNAMIC_UPDATE_SLICE", [cache, found, corner], cache.shape)
        outputs = {"kv_cache_v_0": cache}
        if key == "decode":
            weights = w.op("CAST", [inputs["mask"]], dtype="float32")
            outputs["logits"] = w.op(
                "BATCH_MATMUL", [weights, cache], [1, 1, 1, 4], table="BatchMatMul"
            )
        graph.output(*outputs.values())
        graph.signature(key, inputs, outputs)
    return model


def test_nothing_stale_shows_after_a_rewind(tmp_path):
    table = np.eye(4)
    table[0, 0], table[3, 3] = np.inf, np.nan
    session = Model(models.save(lookup_model(table), tmp_path / "m.tflite")).session()
    # Token 0 also pads the prefill.
    assert session.feed([1, 2, 2, 1, 1, 1]).tolist() == [0, 4, 2, 0]
    assert not np.isfinite(session.feed([3, 0, 3])).all()
    session.rewind(3)
    assert session.feed([1]).tolist() == [0, 2, 2, 0]


def test_open_dimensions_get_the_length_in_the_metadata(tmp_path):
    graph = container.GRAPH, "prefill_decode", lookup_model(np.eye(4), is_dynamic=True).serialize()
    metadata = container.LLM_METADATA, None, container.llm_metadata(length=300)
    (path := tmp_path / "m.litertlm").write_bytes(container.container([metadata, graph]))
    model = Model(path)
    assert model.context_length == 300
    assert model.session().feed([0, 1, 1, 2, 3] * 60).tolist() == [60, 120, 60, 60]


def test_bad_requests_leave_the_session_as_it_was(llama):
    session = llama.session()
    with pytest.raises(ValueError, match="no logits before the first token"):
        session.feed([])
    logits = session.feed(np.arange(10))
    with pytest.raises(ValueError, match=r"has 65 tokens \(10 in the session and 55 new\).* 64"):
        session.feed([1] * 55)
    for token in (-1, 96, 2**40):
        with pytest.raises(ValueError, match=f"no token {token}"):
            session.feed([1, token])
    for tokens in ("text", b"text", [1.5]):
        with pytest.raises(TypeError):
            session.feed(tokens)
    for length in (-1, 11):
        with pytest.raises(ValueError, match="the session has 10"):
            session.rewind(length)
    assert session.tokens == list(range(10))
    np.testing.assert_array_equal(session.feed([]), logits)


def test_logits_belong_to_the_caller(llama):
    session = llama.session()
    first = session.feed([1])
    kept = first.copy()
    session.feed([2])[:] = 0
    np.testing.assert_array_equal(first, kept)
    assert session.feed([]).any()


def test_threads_share_a_model(llama):
    def run(seed):
        session, tokens = llama.session(), tokens_for(LLAMA, seed)
        return [session.feed(tokens[:30]), *(session.feed([token]) for token in tokens[30:])]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(8)))
    np.testing.assert_array_equal(together, [run(seed) for seed in range(8)])


def test_an_interrupt_undoes_the_feed(llama):
    session, tokens = llama.session(), tokens_for(LLAMA)
    expected = session.feed(tokens[:5])
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            session.rewind(5)
            session.feed(tokens[5:])
    assert len(session) in (5, 64)
    session.rewind(5)
    np.testing.assert_array_equal(session.feed([]), expected)


def test_models_that_cannot_run_are_refused_with_the_reason(tmp_path):
    with pytest.raises(ValueError, match="needs the signature 'decode'"):
        Model(models.save(models.dense(), tmp_path / "m.tflite"))
    for design, reason in [
        (Design("G", prefills=(), embedders=("embeddings",)), "no embedder"),
        (Design("L", prefills=(), window=4, has_local_mask=True), "how wide"),
    ]:
        with pytest.raises(ValueError, match=reason):
            Model(tiny.save(design, tmp_path / "m.tflite"))
    model = tiny.graphs(Design("G", prefills=()))
    model.table.signatureDefs[0].inputs[0].name = "pixel_values"
    with pytest.raises(NotImplementedError, match="input 'pixel_values'"):
        Model(models.save(model, tmp_path / "m.tflite"))
