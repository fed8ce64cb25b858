"""A short seeded run of each fuzzer. FUZZ_SECONDS makes it a long one; see `make fuzz`."""

import io
import json
import os
import subprocess
import warnings
import wave
from pathlib import Path

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

from tests import models
from tests.cli.test_input_files import PIXELS, bmp, metadata, photo_held, png
from tests.differential.case import GENERATORS, Case
from tests.differential.harness import Harness  # noqa: F401 (importing it registers the generators)
from tests.llm import container
from tests.llm.test_files import split
from tests.tflite_builder import Model

SECONDS = os.environ.get("FUZZ_SECONDS")


def tflite_seeds(_):
    for name in sorted(GENERATORS)[:: 1 if SECONDS else 12]:
        for seed in range(2 if SECONDS else 1):
            model = Model()
            Case(name, seed, model)
            yield model.serialize()


def onnx_seeds(_):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    yield from (case.model.SerializeToString() for case in cases[:: 2 if SECONDS else 60])


def module_seeds(compile_model):
    yield (Path(__file__).parents[1] / "vm" / "version1.heddle").read_bytes()
    yield compile_model(models.two_signatures(), "--target=sm_80")
    yield compile_model(models.dense(), "--target=sm_90a", "--mesh=x=2")
    yield compile_model(models.identity([2]), "--target=avx2,neon")


def layout_seeds(_):
    mesh = "grid|x=2,y=2|0,1,2,3|0,1|/job:w/task:0/device:CPU:0,/job:w/task:0/device:CPU:1"
    texts = [
        "x=2,y=3",
        "x,-",
        "x+y,- sum(z)",
        "[x,-] on x=2",
        mesh,
        f"sharding_specs:x,unsharded, mesh:{mesh}",
    ]
    yield from map(str.encode, texts)


def input_seeds(_):
    def written(write, *arguments):
        buffer = io.BytesIO()
        write(buffer, *arguments)
        return buffer.getvalue()

    def write_wav(buffer):
        with wave.open(buffer, "wb") as audio:
            audio.setparams((2, 2, 8000, 0, "NONE", ""))
            audio.writeframes(bytes(range(32)))

    array = np.arange(6).reshape(2, 3)
    for variant in (array.astype(">f8"), np.asfortranarray(array), array > 2, np.array(["ab"])):
        yield written(np.save, variant)
    yield from (written(save, array, array.T) for save in (np.savez, np.savez_compressed))
    yield written(write_wav)
    yield from (photo_held(6, ">"), png(PIXELS), bmp(PIXELS))
    yield from (metadata(audio=(8000, 2)), metadata(normalization=([1], [2])))
    yield from ("\ufeff1 cat\r\n2: dog\r\n".encode(code) for code in ("utf-8", "utf-16-le"))


def container_seeds(_):
    graph, weights = split()
    settings = container.llm_metadata("<s>", [[1, 2], "."], "{{ x }}", [("a", "b")], (2, 0.5), [3])
    sections = [
        (container.LLM_METADATA, None, settings),
        (container.EXECUTOR_METADATA, None, container.executor_metadata({"k": 2, "c": None}, 8)),
        (container.GRAPH, "prefill_decode", graph),
        (container.WEIGHTS, "prefill_decode", weights),
    ]
    yield container.container(sections, block=1024)


def checkpoint_seeds(_):
    tensors = {
        "__metadata__": {"heddle.version": "1"},
        "a": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
    }
    header = json.dumps(tensors).encode()
    yield len(header).to_bytes(8, "little") + header + bytes(10)


@pytest.mark.parametrize(
    "seeds",
    [
        tflite_seeds,
        onnx_seeds,
        module_seeds,
        layout_seeds,
        input_seeds,
        container_seeds,
        checkpoint_seeds,
    ],
)
def test_nothing_is_found(seeds, heddle_cli, build_dir, tmp_path):
    def compile_model(model, *flags):
        source = models.save(model, tmp_path / "m.tflite")
        command = [heddle_cli, "compile", source, "-o", "-", *flags]
        return subprocess.run(command, capture_output=True, check=True).stdout

    reader = seeds.__name__.removesuffix("_seeds")
    folder = Path(os.environ.get("FUZZ_BUILD_DIR", build_dir)).resolve()
    corpus = (folder / "corpus" if SECONDS else tmp_path) / reader
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds(compile_model)):
        (corpus / f"seed{index}").write_bytes(seed)

    program, runs = (
        ("fuzz_compiler", 300) if reader in ("tflite", "onnx") else ("fuzz_readers", 20_000)
    )
    length = [f"-max_total_time={SECONDS}"] if SECONDS else [f"-runs={runs}", "-seed=1"]
    limits = ["-timeout=120", "-rss_limit_mb=6144", "-max_len=200000", "-detect_leaks=0"]
    done = subprocess.run(
        [folder / "bin" / program, corpus, f"-artifact_prefix={corpus}-", *length, *limits],
        # MLIR's headers poison memory that its uninstrumented library never unpoisons.
        env={**os.environ, "FUZZ_READER": reader, "ASAN_OPTIONS": "allow_user_poisoning=0"},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    print(done.stderr[-4000:])
    assert done.returncode == 0 and "DONE" in done.stderr
