"""The device `cuda` as users meet it: its errors, its commands, and what stays on the GPU."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests import models
from tests.differential.engines import Worker, run_heddle
from tests.emulator.driver import Gpu
from tests.gpu.harness import ROOT, TARGETS, HeddleError, Kernels, emulated, heddle
from tests.gpu.native import Runner
from tests.plugins.test_plugins_in_models import EXPECTED, FEEDS, running_sum_model
from tests.tflite_builder import Model, options

DIGITS = ROOT / "examples" / "digits" / "digits.tflite"
SEVEN = ["--input", DIGITS.with_name("seven.png"), "--top", 1]


def without(*names):
    return {name: value for name, value in emulated().items() if name not in names}


def test_no_driver_is_an_error(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    with pytest.raises(HeddleError, match=r"cannot use a GPU: .*libcuda.so.1"):
        heddle("run", DIGITS, env=emulated(LD_LIBRARY_PATH=tmp_path))


def test_no_gpu_is_an_error_but_a_named_target_compiles(tmp_path):
    none = emulated(CUDA_EMULATOR_DEVICES=0)
    with pytest.raises(HeddleError, match="the NVIDIA driver finds no GPU"):
        heddle("run", DIGITS, env=none)
    assert ".target sm_90a" in heddle("compile", DIGITS, "--emit", "ptx", env=none).stdout
    del none["HEDDLE_TARGET"]
    with pytest.raises(HeddleError, match=r"finds no GPU. To compile without a GPU, name a target"):
        heddle("compile", DIGITS, "--emit", "ptx", env=none)


def test_the_target_is_the_devices():
    description = heddle("inspect", DIGITS, "--json", env=without("HEDDLE_TARGET")).stdout
    assert json.loads(description)["targets"] == ["sm_90a"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_module_runs_on_its_target_and_not_on_the_cpu(target, tmp_path):
    module = tmp_path / "digits.heddle"
    heddle("compile", DIGITS, "-o", module, env=emulated(target))
    assert heddle("run", module, *SEVEN, env=emulated(target)).stdout.split()[1] == "7"
    with pytest.raises(HeddleError, match="its kernels are for cuda, not cpu"):
        heddle("run", module, env=without("HEDDLE_DEVICE", "HEDDLE_TARGET"))
    if target == "sm_80":
        assert heddle("run", module, *SEVEN, env=emulated("sm_100a")).stdout.split()[1] == "7"
    else:
        with pytest.raises(HeddleError, match=f"8.0 cannot run code for {target}"):
            heddle("run", module, env=emulated("sm_80"))


def test_a_stored_module_of_format_version_1():
    module = Path(__file__).with_name("digits_version1.heddle")
    assert heddle("run", module, *SEVEN, env=emulated("sm_90a")).stdout.split()[1] == "7"


def test_a_stage_must_be_the_devices():
    with pytest.raises(HeddleError, match="cuda has no stage asm"):
        heddle("compile", DIGITS, "--emit", "asm")
    with pytest.raises(HeddleError, match="only the device cuda has the stage ptx"):
        heddle("compile", DIGITS, "--emit", "ptx", env=without("HEDDLE_DEVICE", "HEDDLE_TARGET"))


def test_a_profile_has_each_kernel_and_no_roofline():
    report = json.loads(heddle("bench", DIGITS, "--runs", 1, "--profile", "--json").stdout)
    kernels = json.loads(heddle("inspect", DIGITS, "--json").stdout)["kernels"]
    assert {one["name"] for one in report["kernels"]} == {one["name"] for one in kernels}
    assert "peak_gflops" not in report


def test_a_custom_operator_runs_on_the_host(emulator, build_dir, tflite_library, tmp_path):
    plugin = str(build_dir / "lib" / "libexample_plugin.so")
    settings = {"plugins": plugin, "device": "cuda", "cache-dir": str(tmp_path / "cache")}
    results = in_child(
        run_heddle, running_sum_model(), [[x] for x in FEEDS], tflite_library, settings
    )
    for (result,), expected in zip(results, EXPECTED, strict=True):
        np.testing.assert_array_equal(result, expected)
    path = tmp_path / "model.tflite"
    path.write_bytes(running_sum_model())
    listing = heddle("inspect", path, "--plugins", plugin).stdout
    assert re.findall(r"^on host +(\w+)", listing, re.MULTILINE) == ["RunningSum"]


def in_child(function, *arguments):
    worker = Worker(function)
    try:
        return worker(*arguments)
    finally:
        worker.close()


def counts():
    count = ctypes.CDLL("libcuda.so.1").emulatorCount
    count.restype = ctypes.c_uint64
    names = ("graph launches", "kernel launches", "allocations", "bytes to device", "bytes to host")
    return np.array([count(name.encode()) for name in (*names, "overlapping launches")])


def accumulator():
    """Adds its input, times a constant, to a resource variable, and gives that."""
    model = Model()
    graph = model.main
    x = graph.input([64])
    handle = graph.op(
        "VAR_HANDLE", [], graph.tensor("resource"), options("VarHandle", sharedName="v")
    )
    start = model.subgraph("start")
    first = start.op(
        "VAR_HANDLE", [], start.tensor("resource"), options("VarHandle", sharedName="v")
    )
    start.op("ASSIGN_VARIABLE", [first, start.constant(np.zeros(64, "float32"))], [])
    graph.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    old = graph.op("READ_VARIABLE", [handle], graph.tensor("float32", [64]))
    factor = graph.constant(np.arange(64, dtype="float32"))
    scaled = graph.op("MUL", [x, factor], graph.tensor("float32", [64]), options("Mul"))
    new = graph.op("ADD", [old, scaled], graph.tensor("float32", [64]), options("Add"))
    graph.op("ASSIGN_VARIABLE", [handle, new], [])
    graph.output(new)
    return model


def steady_state(library, path, size, in_place):
    """Invokes six times on all ones. Gives the last output, and the counts for that invocation."""
    os.environ["HEDDLE_DEVICE"] = "cuda"
    runner, ones = Runner(library, path), np.ones(size, "float32")
    with Gpu() as gpu:
        output = gpu.allocate(len(runner.read(0)))
        shape = len(runner.read(0)) // 4
        runner.write(0, ones)
        if in_place:
            runner.bind("Input", 0, gpu.upload(ones), ones.nbytes)
            runner.bind("Output", 0, output, 4 * shape)
        for _ in range(6):
            before = counts()
            runner.invoke()
        used = (counts() - before).tolist()
        return gpu.download(output, shape, "f4") if in_place else np.frombuffer(
            runner.read(0), "f4"
        ), used


@pytest.mark.parametrize("in_place", [False, True])
def test_an_invocation_is_one_graph_that_moves_only_its_ports(emulator, tflite_library, in_place):
    output, used = in_child(steady_state, tflite_library, DIGITS, 64, in_place)
    kernels = json.loads(heddle("inspect", DIGITS, "--json").stdout)["kernels"]
    assert used.pop() == len(kernels) - 1
    assert used == [1, 0, 0, *([0, 0] if in_place else [256, 40])]
    assert output.sum() == pytest.approx(1, abs=1e-5)


def test_state_stays_on_the_device(emulator, tflite_library, tmp_path):
    path = models.save(accumulator(), tmp_path / "model.tflite")
    output, used = in_child(steady_state, tflite_library, path, 64, True)
    np.testing.assert_array_equal(output, 6 * np.arange(64))
    # The host reads only the flag that says whether the variable has its first value.
    assert used[2] == used[3] == 0 and used[4] <= 4


def counting_loop(start, comparison, bound, step):
    """Doubles its input for as long as a counter passes a comparison."""
    model = Model()
    graph, test, body = model.main, model.subgraph("test"), model.subgraph("body")

    def counter(within, value):
        return within.constant(np.array(value, "int32"))

    (i, _), (j, x) = ([one.input([], "int32"), one.input([64])] for one in (test, body))
    test.output(test.op(comparison, [i, counter(test, bound)], test.tensor("bool", [])))
    body.output(body.op("ADD", [j, counter(body, step)], body.tensor("int32", []), options("Add")))
    body.output(body.op("ADD", [x, x], body.tensor("float32", [64]), options("Add")))
    results = [graph.tensor("int32", []), graph.tensor("float32", [64])]
    settings = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    graph.op("WHILE", [counter(graph, start), graph.input([64])], results, settings)
    graph.output(results[1])
    return model


@pytest.mark.parametrize(
    ("loop", "trips", "is_counted"),
    [
        ((0, "LESS", 7, 1), 7, True),
        ((1, "LESS_EQUAL", 7, 3), 3, True),
        ((9, "LESS", 7, 1), 0, True),
        ((8, "GREATER", -1, -2), 5, True),
        ((4, "NOT_EQUAL", -1, -1), 5, True),
        ((0, "NOT_EQUAL", 8, 2), 4, False),
        # These end because the counter wraps around, or only after it has.
        ((2**31 - 3, "GREATER", 0, 1), 3, False),
        ((2**31 - 2**29, "LESS", 2**31 - 2**28, 2**31 - 2**28 - 1), 14, False),
    ],
)
def test_the_host_counts_a_loop_by_itself(
    emulator, tflite_library, tmp_path, loop, trips, is_counted
):
    path = models.save(counting_loop(*loop), tmp_path / "model.tflite")
    output, used = in_child(steady_state, tflite_library, path, 64, True)
    np.testing.assert_array_equal(output, 2**trips)
    assert (used[4] == 0) == is_counted


def test_a_recurrent_layer_is_one_graph(emulator, tflite_library, tmp_path):
    model = Model()
    graph = model.main
    weights = [graph.constant(np.eye(8, dtype="float32")) for _ in range(2)]
    inputs = [graph.input([1, 8, 8]), *weights, graph.constant(np.zeros(8, "float32"))]
    inputs.append(graph.variable([1, 8]))
    result = graph.tensor("float32", [1, 8, 8])
    graph.output(graph.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, result, options("SequenceRNN")))
    path = models.save(model, tmp_path / "model.tflite")
    output, used = in_child(steady_state, tflite_library, path, 64, True)
    np.testing.assert_array_equal(output, np.arange(41, 49).repeat(8))
    assert used[:2] == [1, 0]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the PATH")
def test_a_cubin_is_cached_with_its_module(tmp_path):
    flags = ["--tune", "cubin=1", "--cache-dir", tmp_path]
    done = heddle("run", DIGITS, *SEVEN, *flags)
    [entry] = tmp_path.glob("*.heddle")
    assert b"\x7fELF" in entry.read_bytes() and b".nv.info" in entry.read_bytes()
    # The emulator, like a driver that is too old for it, takes only the PTX.
    assert done.stdout.split()[1] == "7" and "the PTX in place of the cubin" in done.stderr
    no_tools = emulated(PATH=tmp_path)
    heddle("run", DIGITS, *flags, env=no_tools)
    with pytest.raises(HeddleError, match="cubin=1 needs the CUDA toolkit's ptxas"):
        heddle("compile", DIGITS, "--tune", "cubin=1", "-o", tmp_path / "m", env=no_tools)


DOUBLE = """
func.func @double(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>) attributes {LAUNCH} {
  %at = tile.range : tensor<64xi32>
  %v = tile.load %x[%at] : tensor<64xi32> -> tensor<64xf32>
  %w = arith.addf %v, %v : tensor<64xf32>
  tile.store %w, %y[%at] : tensor<64xi32> -> tensor<64xf32>
  return
}
"""
PORTS = "inputs = [tensor<64xf32>], outputs = [tensor<64xf32>]"


def test_a_hand_written_kernel_needs_no_flags(tmp_path):
    path = tmp_path / "kernel.mlir"
    path.write_text(DOUBLE.replace("LAUNCH", f"heddle.launch = {{{PORTS}, blocks = 1}}"))
    np.save(tmp_path / "x.npy", np.arange(64, dtype="float32"))
    plain = without("HEDDLE_DEVICE", "HEDDLE_TARGET")
    assert " 0 2 4 6 " in heddle("run", path, "--input", tmp_path / "x.npy", env=plain).stdout


def test_a_hand_written_kernel_is_not_split_over_a_mesh(tmp_path):
    path = tmp_path / "kernel.mlir"
    path.write_text(DOUBLE.replace("LAUNCH", f"heddle.launch = {{{PORTS}, blocks = 1}}"))
    with pytest.raises(HeddleError, match="cannot be split over a mesh"):
        heddle("compile", path, "--mesh=x=2", "-o", tmp_path / "kernel.heddle")


def test_only_later_targets_overlap_and_ask_for_later_ptx():
    text = DOUBLE.replace("LAUNCH", f"heddle.launch = {{{PORTS}, blocks = 1}}")
    for target, version in zip(TARGETS, ("7.8", "8.0", "8.7"), strict=True):
        ptx = Kernels(text, target).ptx
        assert f".version {version}" in ptx
        assert ("griddepcontrol.wait" in ptx) == ("ld.global.nc" not in ptx) == (target != "sm_80")
    assert "griddepcontrol" not in Kernels(text, tune="overlap=0").ptx


def test_a_misspelt_attribute_is_refused():
    launch = f"tile.warp = 8, heddle.launch = {{{PORTS}, blocks = 1}}"
    with pytest.raises(HeddleError, match=r"tile\.warp is none of tile\.warps, "):
        _ = Kernels(DOUBLE.replace("LAUNCH", launch)).module


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (None, "kernel double: it needs an attribute"),
        (PORTS, "does not give the number of blocks"),
        (f"{PORTS}, blocks = -1", "blocks: expected a whole number"),
        (f"{PORTS}, grid = 1", "grid: there is no such field"),
        (f"{PORTS}, blocks = 1, sizes = [64]", r"but its launch passes \(.*i64\)"),
        (f"{PORTS.replace('f32', 'f16')}, blocks = 1", "but its launch passes"),
        ("inputs = [tensor<?xf32>], blocks = 1", "tensor types with static shapes"),
    ],
)
def test_a_launch_must_fit_its_kernel(launch, message):
    text = DOUBLE.replace("LAUNCH", f"heddle.launch = {{{launch}}}" if launch else "")
    with pytest.raises(HeddleError, match=message):
        _ = Kernels(text).module


def test_a_fault_in_a_kernel_is_an_error():
    launch = "heddle.launch = {inputs = [tensor<8xf32>], outputs = [tensor<64xf32>], blocks = 1}"
    with pytest.raises(HeddleError, match=r"error: GPU 0: .*CUDA_ERROR_ILLEGAL_ADDRESS") as caught:
        Kernels(DOUBLE.replace("LAUNCH", launch)).run("double", np.ones(8, "float32"))
    assert "warning" not in str(caught.value)


def find_header(name):
    packages = Path(sysconfig.get_path("purelib"))
    found = [*Path("/usr/local/cuda/include").glob(name), *packages.glob(f"*/**/include/{name}")]
    return found[0] if found else pytest.skip(f"{name} is not installed")


def test_the_declarations_match_cuda_h(tmp_path):
    header = find_header("cuda.h")
    theirs = {
        re.sub("^CU(DA)?_|_", "", name): name
        for name in re.findall(r"\bCU(?:DA)?_[A-Z0-9_]+\b", header.read_text())
    }
    ours = (ROOT / "runtime/devices/cuda/driver_abi.h").read_text()
    constants = re.findall(r"constexpr int k(\w+) =", ours)
    functions = re.findall(r'X\((cu\w+), "(\w*)"', ours)
    assert len(constants) > 30 and len(functions) > 40
    facts = [f"abi::k{name} == int({theirs[name.upper()]})" for name in constants]
    facts += [f"alike(decltype(abi::Functions::{name})(), &::{name})" for name, _ in functions]
    # The toolkit has renamed cuEventElapsedTime, whose first symbol every driver still has.
    facts += [
        f'std::string_view(SYMBOL({name})) == "{name}{suffix}"'
        for name, suffix in functions
        if name != "cuEventElapsedTime"
    ]
    facts += [
        "sizeof(abi::LaunchAttribute) == sizeof(CUlaunchAttribute)",
        "offsetof(abi::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value)",
        "sizeof(abi::LaunchConfig) == sizeof(CUlaunchConfig)",
        "offsetof(abi::LaunchConfig, sharedBytes) == offsetof(CUlaunchConfig, sharedMemBytes)",
        "offsetof(abi::LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream)",
        "offsetof(abi::LaunchConfig, attributeCount) == offsetof(CUlaunchConfig, numAttrs)",
        "sizeof(abi::KernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS)",
        "offsetof(abi::KernelNode, parameters) == offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams)",
        "sizeof(abi::CopyNode) == sizeof(CUDA_MEMCPY3D)",
        "offsetof(abi::CopyNode, from.memoryType) == offsetof(CUDA_MEMCPY3D, srcMemoryType)",
        "offsetof(abi::CopyNode, to.address) == offsetof(CUDA_MEMCPY3D, dstDevice)",
        "offsetof(abi::CopyNode, extent) == offsetof(CUDA_MEMCPY3D, WidthInBytes)",
        "sizeof(abi::FillNode) == sizeof(CUDA_MEMSET_NODE_PARAMS)",
        "offsetof(abi::FillNode, elementBytes) == offsetof(CUDA_MEMSET_NODE_PARAMS, elementSize)",
        "sizeof(abi::GraphEdge) == sizeof(CUgraphEdgeData)",
        "offsetof(abi::GraphEdge, type) == offsetof(CUgraphEdgeData, type)",
        "sizeof(abi::TensorMap) == sizeof(CUtensorMap)",
        "alignof(abi::TensorMap) >= alignof(CUtensorMap)",
    ]
    source = tmp_path / "check.cc"
    source.write_text(
        f"""#include <string_view>
#include "{header}"
#include "runtime/devices/cuda/driver_abi.h"
namespace abi = heddle::runtime::cuda::abi;
#define QUOTE(name) #name
#define SYMBOL(name) QUOTE(name)
template <typename... Ours, typename... Theirs>
constexpr bool alike(int (*)(Ours...), CUresult (*)(Theirs...)) {{
  return ((sizeof(Ours) == sizeof(Theirs) &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) && ...);
}}
"""
        + "".join(f"static_assert({fact});\n" for fact in facts)
    )
    compiler = shutil.which("g++") or "clang++-22"
    subprocess.run([compiler, "-std=c++20", "-fsyntax-only", f"-I{ROOT}", source], check=True)
