"""Compiles the stages' modules, and works out what they should give."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from heddle._measure import FLOAT_ERROR, QUANTIZED_ERROR, random_input

from tests.bundle import tflite_networks, workloads
from tests.bundle.jobs import INVOCATIONS, distance
from tests.differential.engines import Refusal, Worker, run_litert
from tests.gpu.harness import RECORDING, ROOT, heddle

# How far a model may be from LiteRT, in distances between LiteRT's own two sets of kernels.
SLACK = 3
# Tensor cores add in an order of their own, and a recorded result may be 16 bits wide.
RECORDED_TOLERANCE = 1e-2


class Packer:
    def __init__(self, folder, scratch, arguments):
        """`folder` becomes the bundle."""
        self.folder, self.scratch = folder, scratch
        self.target, self.tests, self.is_small = arguments.target, arguments.tests, arguments.small
        self.targets = list(dict.fromkeys([self.target, "sm_80"]))
        self.models = [
            path
            for named in arguments.models
            for path in (sorted(named.rglob("*.tflite")) if named.is_dir() else [named])
        ]
        # For which one engine is timed.
        self.seconds = 0 if self.is_small else 0.4
        self._made = {}
        (folder / "cases").mkdir()

    def _once(self, key, make):
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def new_file(self, suffix):
        """A path from the bundle's root."""
        return f"cases/{len(list((self.folder / 'cases').iterdir()))}{suffix}"

    def save(self, arrays):
        name = self.new_file(".npz")
        np.savez(self.folder / name, **arrays)
        return name

    def compile(self, source, target, *flags, tune=""):
        name = self.new_file(".heddle")
        # Machine code for sm_80 would not run on a later GPU.
        if target == self.target and (shutil.which("ptxas") or not self.is_small):
            tune = f"{tune},cubin=1".lstrip(",")
        flags = [*flags, "--target", target, "-o", self.folder / name]
        heddle("compile", source, *flags, *(["--tune", tune] if tune else []), env=dict(os.environ))
        return name

    def _source(self, workload, is_hand_written):
        if isinstance(workload, workloads.Network):
            path, data = self.scratch / "source.tflite", tflite_networks.serialize(workload)
        else:
            text = workload.hand_written() if is_hand_written else workload.text()
            path, data = self.scratch / "source.mlir", text.encode()
        path.write_bytes(data)
        return path

    def _wanted(self, workload):
        def of_network(single):
            [[output]] = run_litert(
                tflite_networks.serialize(single), [single.inputs()], "optimized"
            )
            values = output.reshape(-1, output.shape[-1])
            rows = workloads.sample(len(values))
            return rows, values[rows]

        def save(rows, values):
            return self.save({"rows": rows, "values": values})

        if not isinstance(workload, workloads.Network):
            return self._once(workload, lambda: save(*workload.wanted()))
        # The first of a batch has the same input whatever the batch's size.
        single = replace(workload, batch=1, precision="f32")
        return self._once(single, lambda: save(*of_network(single)))

    def _settings(self, workload):
        return {"workload": workloads.describe(workload), "data": self._wanted(workload)}

    def module(self, workload, tune="", target=None, is_hand_written=False):
        """The settings with which `measure` checks a workload."""

        def make():
            flags = ["--precision", workload.precision.replace("int8", "f32")]
            source = self._source(workload, is_hand_written)
            return self.compile(source, target or self.target, *flags, tune=tune)

        module = self._once((workload, tune, target, is_hand_written), make)
        return {**self._settings(workload), "module": module}

    def _sized(self, workload):
        small = replace(workloads.SMALL[type(workload)], precision=workload.precision)
        return small if self.is_small else workload, small

    def timing(self, workload, tune="", is_hand_written=False):
        """The job that times a module, unless its smoke test has failed."""
        workload, small = self._sized(workload)
        engine = f"Heddle {'hand-written' if is_hand_written else tune}".strip()
        needs = f"smoke: {small} {tune if tune in ('specialize=0', 'overlap=0') else ''}".strip()
        settings = {"engine": engine, "seconds": self.seconds, "needs": needs}
        make = partial(self.module, workload, tune, None, is_hand_written)
        return f"{workload}, {engine}", lambda: make() | settings

    def peer(self, workload, engine):
        workload, _ = self._sized(workload)
        settings = {"engine": engine, "seconds": self.seconds}
        return f"{workload}, {engine}", lambda: self._settings(workload) | settings

    def comparison(self, workload, precision):
        workload = replace(workload, precision=precision)
        yield self.timing(workload)
        if workload.peer:
            yield self.peer(workload, workload.peer)

    def _save_runs(self, runs):
        """Each run is a signature or None, its inputs, its outputs, and their tolerances."""
        arrays, described = {}, []
        for number, (signature, inputs, outputs, tolerances) in enumerate(runs):
            arrays |= {f"input {number} {i}": array for i, array in enumerate(inputs)}
            arrays |= {f"output {number} {i}": array for i, array in enumerate(outputs)}
            described.append(
                {"signature": signature, "inputs": len(inputs), "tolerances": tolerances}
            )
        return {"data": self.save(arrays), "runs": described}

    def _litert_runs(self, path):
        model, random = path.read_bytes(), np.random.default_rng(0)
        interpreter = Interpreter(model_content=model)
        inputs = interpreter.get_input_details()
        types = {details["dtype"] for details in interpreter.get_tensor_details()}
        if any(port["dtype"] == np.bytes_ for port in inputs + interpreter.get_output_details()):
            raise Refusal("it takes or gives strings")
        feeds = [[random_input(port, random) for port in inputs] for _ in range(INVOCATIONS)]
        with closing(Worker(run_litert, quiet=True)) as litert:
            wanted, other = [litert(model, feeds, one) for one in ("reference", "optimized")]
        floor = QUANTIZED_ERROR if types & {np.int8, np.uint8} else FLOAT_ERROR
        spread = np.max(
            [list(map(distance, got, want)) for got, want in zip(other, wanted, strict=True)], 0
        )
        if not np.isfinite(spread).all():
            raise Refusal("LiteRT's kernels disagree on it")
        tolerances = np.maximum(floor, SLACK * spread).tolist()
        return self._save_runs(
            (None, arrays, outputs, tolerances)
            for arrays, outputs in zip(feeds, wanted, strict=True)
        )

    def model(self, path, target):
        """The settings with which `replay` compares a model with LiteRT."""
        runs = self._once(path, lambda: self._litert_runs(path))
        return runs | {"module": self.compile(path, target)}

    def record_tests(self):
        """Runs the tests in the emulator, and gives a folder of runs for each of their modules."""
        if self.tests:
            command = [sys.executable, "-m", "pytest", "-q", "--numprocesses", "auto", *self.tests]
            subprocess.run(
                command, cwd=ROOT, env={**os.environ, RECORDING: self.scratch}, check=True
            )
        return sorted(one for target in self.targets for one in self.scratch.glob(f"{target}-*"))

    def recording(self, folder):
        runs = []
        for path in sorted(folder.glob("*.npz")):
            stored = np.load(path)
            inputs, outputs = (
                [stored[key] for key in stored.files if key.startswith(side)]
                for side in ("input", "output")
            )
            tolerances = [RECORDED_TOLERANCE * (one.dtype.kind == "f") for one in outputs]
            runs.append((str(stored["name"]), inputs, outputs, tolerances))
        module = self.new_file(".heddle")
        shutil.copy(folder / "module", self.folder / module)
        return {"module": module, **self._save_runs(runs)}
