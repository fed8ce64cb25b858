"""What small models cost on a GPU: launches, bytes, products and registers. None of it is timed."""

import ctypes
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from tests import models
from tests.emulator.driver import Gpu
from tests.gpu.harness import TARGETS, HeddleError, Kernels, emulated, heddle, round_to_bf16
from tests.gpu.native import Runner
from tests.gpu.test_gpu_runtime import DIGITS, in_child
from tests.gpu.test_graph_kernels import add, attend_to_cache, built, decoded, full, whole
from tests.tflite_builder import Model

SPILL_MODELS = os.environ.get("GPU_SPILL_MODELS", str(DIGITS)).split(":")
COUNTS = (
    "instructions",
    "products",
    "bytes moved",
    "bytes to host",
    "graph launches",
    "kernel launches",
)


def invoke(library, module, inputs, in_place, rounds):
    os.environ.update(HEDDLE_DEVICE="cuda", HEDDLE_ALLOW_MODULES="1")
    count = ctypes.CDLL("libcuda.so.1").emulatorCount
    count.restype = ctypes.c_uint64
    runner = Runner(library, module)
    with Gpu() as gpu:
        for position, array in enumerate(inputs):
            runner.write(position, array)
        for output, position in in_place.items():
            memory = gpu.upload(inputs[position])
            runner.bind("Input", position, memory, inputs[position].nbytes)
            runner.bind("Output", output, memory, inputs[position].nbytes)
        for _ in range(rounds):
            before = [count(name.encode()) for name in COUNTS]
            runner.invoke()
        used = {name: count(name.encode()) - old for name, old in zip(COUNTS, before, strict=True)}
        return runner.read(0), used


@pytest.fixture
def measure(emulator, tflite_library):
    def run(graph, tolerance=0.0, in_place=None, rounds=1, **options):
        """Checks the first output, and gives what the emulator counted in the last round."""
        kernels = Kernels(graph.text(), **options)
        arguments = tflite_library, kernels.module, graph.inputs, in_place or {}, rounds
        data, used = in_child(invoke, *arguments)
        want = graph.outputs[0]
        got = np.frombuffer(data, want.dtype).reshape(want.shape)
        np.testing.assert_allclose(got, want.value, 0, tolerance * np.abs(want.value).max())
        return used

    return run


def inspect(kernels, *flags):
    return heddle("inspect", kernels.module, *flags, env=emulated(kernels.target)).stdout


def times(g, a, b):
    return g.map("arith.mulf", np.multiply, a, b)


def dense(g, x, columns, variant=1):
    depth = x.shape[-1]
    weights = g.constant(full(depth, columns) * np.float32(variant / depth**0.5))
    return add(g, g.contract(x, weights), g.constant(full(columns) * np.float32(variant)))


def normalize(g, x):
    def mean(y):
        return times(g, g.reduce("add", y, [1]), g.scalar(y, 1 / y.shape[1]))

    centered = g.map("arith.subf", np.subtract, x, mean(x))
    scale = g.map("math.rsqrt", lambda y: y**-0.5, mean(times(g, centered, centered)))
    return times(g, centered, scale)


def encoder_layer(g, tokens=72, width=64, heads=2, hidden=1024):
    x = g.input(full(tokens, width))

    def split(variant, order):
        projected = dense(g, x, width, variant)
        return g.transpose(g.reshape(projected, (tokens, heads, width // heads)), order)

    scores = g.contract(split(0.25, [1, 0, 2]), split(0.5, [1, 2, 0]))
    mixed = g.transpose(g.contract(g.softmax(scores), split(1, [1, 0, 2])), [1, 0, 2])
    x = normalize(g, add(g, x, dense(g, g.reshape(mixed, (tokens, width)), width, -1)))
    inner = dense(g, x, hidden)
    inner = times(g, inner, g.map("math.tanh", np.tanh, inner))
    return normalize(g, add(g, x, dense(g, inner, width)))


def assert_fits_registers(ptx, target):
    ptxas = shutil.which("ptxas", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not ptxas:
        pytest.skip("ptxas is not installed")
    command = [ptxas, "-v", f"-arch={target}", ptx, "-o", ptx.with_suffix(".cubin")]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    spills = dict(re.findall(r"properties for (\w+).*?(\d+) bytes spill stores", report, re.DOTALL))
    assert spills
    assert not [name for name, count in spills.items() if count != "0"]
    assert "Performance Loss" not in report


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("model", SPILL_MODELS, ids=os.path.basename)
def test_no_kernel_of_a_model_spills(tmp_path, model, target, precision):
    flags = ["--emit=ptx", "-o", tmp_path / "model.ptx", f"--precision={precision}"]
    heddle("compile", model, *flags, env=emulated(target))
    assert_fits_registers(tmp_path / "model.ptx", target)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("target", TARGETS[1:])
def test_an_encoder_layer_is_specialized_and_does_not_spill(target, precision):
    kernels = Kernels(built(encoder_layer).text(), target, precision=precision)
    assert "mma.sync" not in kernels.ptx
    assert "// note:" not in kernels.ptx
    assert_fits_registers(kernels.folder / "kernels.ptx", target)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_the_largest_tile_of_floats_does_not_spill(target):
    def build(g):
        x = dense(g, g.input(full(512, 96)), 128)
        return times(g, x, g.map("math.tanh", np.tanh, x))

    kernels = Kernels(built(build).text(), target, tune="tile-m=128,tile-n=128")
    assert {"sm_90a": "m64n128k16", "sm_100a": "tcgen05.mma"}[target] in kernels.ptx
    assert "div.rn" not in kernels.ptx
    assert "// note:" not in kernels.ptx
    assert_fits_registers(kernels.folder / "kernels.ptx", target)


CACHE, FILLED = 2048, 300


def decode_step(g):
    """Six heads share two caches. Gives the next state, and the caches."""
    keys, values = g.input(full(2, 1, CACHE, 64)), g.input(full(2, 1, CACHE, 64) + 1)
    place = g.broadcast(g.input(np.array([FILLED - 1], np.int32)), (2, 1, 1, 64))
    mask = g.input(np.where(np.arange(CACHE) < FILLED, 0, -np.inf).astype(np.float32))
    x = g.input(full(1, 384) / 256)

    def project(source, columns, bits=4):
        return g.contract(source, decoded(g, source.shape[1], columns, bits, 32))

    queries = g.reshape(project(x, 384), (2, 3, 1, 64))
    keys = g.scatter(keys, g.reshape(project(x, 128), (2, 1, 1, 64)), place, 2)
    values = g.scatter(values, g.reshape(project(x, 128, 8), (2, 1, 1, 64)), place, 2)
    mixed = attend_to_cache(g, queries, keys, values, mask)
    return project(project(g.reshape(mixed, (1, 384)), 1024), 384), keys, values


def test_a_decode_step_moves_its_weights_and_the_filled_cache(measure):
    weights = 384 * (384 + 128 + 2 * 1024) * (1 / 2 + 2 / 32) + 384 * 128 * (1 + 2 / 32)
    cache = 2 * 2 * FILLED * 64 * 4
    used = measure(built(decode_step), 2e-6, in_place={1: 0, 2: 1}, rounds=4)
    assert weights + cache <= used["bytes moved"] <= 1.15 * (weights + cache)
    # A wait for the host would end the graph.
    assert (used["graph launches"], used["kernel launches"]) == (1, 0)


@pytest.mark.parametrize(("precision", "size"), [("f32", 4), ("bf16", 2), ("f16", 2)])
def test_precision_narrows_the_weights_of_one_row(precision, size):
    graph = built(lambda g: g.contract(g.input(full(1, 256)), g.constant(full(256, 64))))
    report = json.loads(inspect(Kernels(graph.text(), precision=precision), "--json"))
    assert report["weight_bytes"] == 256 * 64 * size


def embedding(folder):
    table = full(5000, 32)
    model = Model()
    graph = model.main
    operands = [graph.input([1], "int32"), graph.constant(table)]
    graph.output(graph.op("EMBEDDING_LOOKUP", operands, graph.tensor("float32", [1, 32])))
    return models.save(model, folder / "embedding.tflite"), table


def test_the_host_checks_a_token_without_waiting(emulator, tflite_library, tmp_path):
    path, table = embedding(tmp_path)
    data, used = in_child(invoke, tflite_library, path, [np.int32([4999])], {}, 4)
    assert data == table[4999].tobytes()
    assert (used["graph launches"], used["kernel launches"], used["bytes to host"]) == (1, 0, 128)
    for token in (-1, 5000):
        np.save(tmp_path / "token.npy", np.int32([token]))
        with pytest.raises(HeddleError, match=r"EMBEDDING_LOOKUP.*index"):
            heddle("run", path, "--input", tmp_path / "token.npy")


def test_an_encoder_layer_takes_seven_launches_as_inspect_says(measure):
    graph = built(encoder_layer)
    used, kernels = measure(graph, 2e-6), Kernels(graph.text())
    gpu = json.loads(inspect(kernels, "--json"))["gpu"]
    assert gpu["launches"] == used["kernel launches"] == 7
    assert gpu["bytes_moved"] == pytest.approx(used["bytes moved"], rel=0.02)
    assert re.search(r"7 launches, .* MB moved.*roofline estimate .* H100", inspect(kernels))


@pytest.mark.parametrize(("precision", "teraflops"), [("f32", 989.5 / 6), ("bf16", 989.5)])
def test_inspect_estimates_a_large_product_by_its_tensor_cores(precision, teraflops):
    graph = built(lambda g: g.contract(g.input(full(77, 77)), g.input(full(77, 77))))
    kernels = Kernels(graph.text().replace("77x", "4096x"), precision=precision)
    product = json.loads(inspect(kernels, "--json"))["kernels"][-1]
    assert product["estimated_us"] == pytest.approx(2 * 4096**3 / teraflops / 1e6)


def test_inspect_counts_only_the_rows_that_a_look_up_reads(tmp_path):
    report = json.loads(heddle("inspect", embedding(tmp_path)[0], "--json").stdout)
    assert report["gpu"]["bytes_moved"] == 4 + 2 * 128


def test_causal_attention_skips_nearly_half_its_products(emulator, tflite_library):
    length, width, short = 4096, 16, 77

    def build(g):
        x = [g.input(full(short, width)) for _ in range(3)]
        scores = g.contract(x[0], g.transpose(x[1], [1, 0]))
        return g.contract(g.softmax(add(g, scores, g.input(full(short, short)))), x[2])

    # NumPy would take long at the full length, so it checks a few rows.
    kernels = Kernels(built(build).text().replace(f"{short}x", f"{length}x"), precision="bf16")
    queries, keys, values = round_to_bf16(full(3, length, width))
    mask = np.where(np.tri(length, dtype=bool), np.float32(0), np.float32(-np.inf))
    inputs = [queries, keys, values, mask]
    data, used = in_child(lambda: invoke(tflite_library, kernels.module, inputs, {}, 1))
    assert 0.5 <= used["products"] / (2 * length * length * width) <= 0.55
    weights = np.exp(queries[::195].astype(np.float64) @ keys.T + mask[::195])
    got = np.frombuffer(data, np.float32).reshape(length, width)[::195]
    np.testing.assert_allclose(got, weights @ values / weights.sum(1, keepdims=True), 0, 2**-7)


def sorting(count):
    return built(lambda g: g.sort(g.input(full(count)), count))


def scattering(count):
    def build(g):
        base, updates = g.input(whole(-9, 9, count)), g.input(whole(0, 99, count))
        return g.scatter(base, updates, g.input(whole(0, count, count)), 0, "add")

    return built(build)


@pytest.mark.parametrize("graph_of", [sorting, scattering])
def test_ten_times_the_elements_take_at_most_fifteen_times_the_instructions(measure, graph_of):
    few, many = (measure(graph_of(count))["instructions"] for count in (1500, 15000))
    assert 5 * few < many <= 15 * few
