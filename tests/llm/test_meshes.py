"""Language models on meshes. As a program, this is what each of two ranks runs."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from heddle.llm import Model

from tests.llm import scripted, tiny
from tests.llm.test_batches import check_crowd
from tests.llm.test_sessions import DESIGNS, check, oracle, tokens_for
from tests.llm.tiny import Design
from tests.mesh.test_mesh_on_ranks import ONE_HOST, launch

THREE_HEADS = Design(heads=6, key_heads=3, weights="int8")
# A few keys overflow 16 bits, so one rank meets one before the other does.
OVERFLOWING = Design("G", prefills=(), key_scale=2.4e4)


def check_walk(design, path, **options):
    model = Model(path, **options)
    tokens, detour = tokens_for(design), tokens_for(design, 1)
    expected, tolerance = oracle(design, tokens, options.get("exact", False))
    session = model.session()
    check(session.feed(tokens[:20]), expected[19], tolerance)
    other = session.fork()
    session.feed(detour[20:40])
    session.rewind(9)
    check(session.feed(tokens[9:30]), expected[29], tolerance)
    check(other.feed(tokens[20:]), expected[-1], tolerance)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        (THREE_HEADS, {}),
        (THREE_HEADS, {"exact": True}),
        (replace(THREE_HEADS, heads=9, mask="bool"), {}),
        (Design(heads=5, key_heads=5), {"mesh": "x=2,y=2"}),
        (Design(heads=10, key_heads=5, is_time_first=True, mask=None), {}),
        (Design(heads=8, key_heads=4, weights="int4"), {"mesh": "x=3"}),
        (DESIGNS["llama int4"], {"mesh": "x=2,y=2"}),
        (DESIGNS["qwen"], {"exact": True}),
        (DESIGNS["gemma, ring"], {"mesh": "x=3"}),
        (replace(DESIGNS["embedders"], layers="RG"), {}),
        (DESIGNS["older converter.tflite"], {"exact": True}),
    ],
)
def test_threads_give_the_logits_of_litert(design, options, tmp_path):
    path = tiny.save(design, tmp_path / ("m.tflite" if design.is_time_first else "m.litertlm"))
    check_walk(design, path, **{"mesh": "x=2", "threads": 2} | options)


@pytest.mark.parametrize("weights", ["float32", "int8", "int4"])
def test_heads_and_weights_are_split_and_no_cache_moves(heddle_cli, empty_cache, tmp_path, weights):
    # Most of its weights are the tied embedding's.
    design = replace(THREE_HEADS, weights=weights, vocabulary=1 << 15)

    def inspected(**options):
        known = set(empty_cache.glob("*.heddle"))
        Model(tiny.save(design, tmp_path / "m.litertlm"), **options)
        (module,) = set(empty_cache.glob("*.heddle")) - known
        command = [heddle_cli, "inspect", module, "--signature", "decode", "--json"]
        return module, json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    (whole, _), (split, plan) = inspected(), inspected(mesh="x=2")
    caches = [port for port in plan["outputs"] if port["name"].startswith("kv_cache")]
    assert len(caches) == 4
    for port in caches:
        assert port["layout"].startswith("[-,x,-,-")
        assert port["shape"][1] == 4  # Each device has a copy of the third head.
        assert port["in_place_of"] == port["name"]
    # It holds both devices' shares, which all signatures use.
    assert split.stat().st_size < 1.2 * whole.stat().st_size


def test_a_reply_on_a_mesh_is_the_same_alone_and_in_a_batch(tmp_path):
    path = tiny.save(replace(THREE_HEADS, shows_every_bit=True), tmp_path / "m.litertlm")
    check_crowd(Model(path, mesh="x=2", _batch=3), requests=8)


def test_a_pipeline_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="pipeline"):
        Model(tiny.save(Design("G", prefills=()), tmp_path / "m.litertlm"), mesh="stage=2")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_ranks_give_the_logits_of_litert(tmp_path):
    tiny.save(THREE_HEADS, tmp_path / "heads.litertlm")
    tiny.save(OVERFLOWING, tmp_path / "overflow.litertlm")
    result = launch(*ONE_HOST, "-n", 2, sys.executable, "-m", "tests.llm.test_meshes", tmp_path)
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_the_first_rank_reads_and_prints(heddle_cli, tmp_path):
    speaker = scripted.save_speaker(tmp_path / "m.litertlm", "Hi!<|end|>")
    command = [*ONE_HOST, "-n", "2", heddle_cli, "chat", speaker, "--mesh", "x=2"]
    done = subprocess.run(command, input="a\nb\n", capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "Hi!\nHi!\n"), done.stderr


if __name__ == "__main__":
    check_walk(THREE_HEADS, Path(sys.argv[1]) / "heads.litertlm", mesh="x=2")
    check_walk(OVERFLOWING, Path(sys.argv[1]) / "overflow.litertlm", mesh="x=2")
    print("passed", flush=True)
