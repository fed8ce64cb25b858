"""Packs what checks and times Heddle on a GPU that has no compiler: python -m tests.bundle.pack"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from heddle._measure import FLOAT_ERROR, QUANTIZED_ERROR, random_input

from tests.bundle import tflite_networks, workloads
from tests.bundle.jobs import INVOCATIONS, KERNEL_TOLERANCE, distance
from tests.differential.engines import Crash, Refusal, Worker, run_litert
from tests.gpu.harness import RECORDING, ROOT, TARGETS, build_folder, heddle

LIMIT = 50 << 20
SOURCES = ["tests/bundle/*.py", "tests/gpu/harness.py", "tests/gpu/native.py"]
SOURCES += ["tests/emulator/**/*.py"]
# How far a model may be from LiteRT, in distances between LiteRT's own two sets of kernels.
SLACK = 3


class Packer:
    def __init__(self, folder, target):
        self.folder, self.target, self.checks = folder, target, {}
        self.targets = list(dict.fromkeys([target, "sm_80"]))
        (folder / "cases").mkdir()

    def new_file(self, suffix):
        return f"cases/{len(list((self.folder / 'cases').iterdir()))}{suffix}"

    def save(self, arrays):
        name = self.new_file(".npz")
        np.savez(self.folder / name, **arrays)
        return name

    def compile(self, source, target, *flags):
        name = self.new_file(".heddle")
        arguments = ["compile", source, "--target", target, "-o", self.folder / name, *flags]
        heddle(*arguments, env=dict(os.environ))
        return name

    def add(self, name, **check):
        print(f"packed {name}", flush=True)
        self.checks[name] = check

    def add_workload(self, name, *, is_small, timed):
        workload = workloads.BY_NAME[name]
        if isinstance(workload, workloads.Network):
            source = self.folder / "source.tflite"
            source.write_bytes(tflite_networks.serialize(workload))
            # The first of a batch has the same input whatever the batch's size.
            single = dataclasses.replace(workload, batch=1)
            model = tflite_networks.serialize(single)
            [[output]] = run_litert(model, [single.inputs()], "optimized")
            values = output.reshape(-1, output.shape[-1])
            rows = np.arange(len(values))
        else:
            source = self.folder / "source.mlir"
            source.write_text(workload.text())
            rows, values = workload.wanted()
        data = self.save({"rows": rows, "values": values})

        def add_variant(target, tune, author=""):
            label = f"{author} {tune}".strip()
            self.add(
                f"{name} {target} {label}".strip(),
                module=self.compile(source, target, "--precision", "bf16", "--tune", tune),
                data=data,
                workload=name,
                label=label,
                timed=timed and target == self.target,
                sanitize=is_small,
            )

        usual = [workloads.DEFAULT, workloads.UNSPECIALIZED]
        for tune in usual + workloads.TUNINGS.get(type(workload), []):
            add_variant(self.target, tune)
        for target in self.targets[1:] if is_small else []:
            add_variant(target, workloads.DEFAULT)
        if source.suffix == ".mlir" and (text := workload.hand_written()):
            source.write_text(text)
            for tune in usual:
                add_variant(self.target, tune, "hand-written")
        source.unlink()

    def save_runs(self, runs):
        """Each run is a signature or None, its inputs, its outputs, and their tolerances."""
        arrays, described = {}, []
        for number, (signature, inputs, outputs, tolerances) in enumerate(runs):
            arrays |= {f"input {number} {i}": array for i, array in enumerate(inputs)}
            arrays |= {f"output {number} {i}": array for i, array in enumerate(outputs)}
            described.append(
                {"signature": signature, "inputs": len(inputs), "tolerances": tolerances}
            )
        return {"data": self.save(arrays), "runs": described}

    def add_model(self, path, litert):
        model, random = path.read_bytes(), np.random.default_rng(0)
        interpreter = Interpreter(model_content=model)
        inputs = interpreter.get_input_details()
        types = {details["dtype"] for details in interpreter.get_tensor_details()}
        if any(port["dtype"] == np.bytes_ for port in inputs + interpreter.get_output_details()):
            raise Refusal("it takes or gives strings")
        feeds = [[random_input(port, random) for port in inputs] for _ in range(INVOCATIONS)]
        wanted, other = (litert(model, feeds, kernels) for kernels in ("reference", "optimized"))
        floor = QUANTIZED_ERROR if types & {np.int8, np.uint8} else FLOAT_ERROR
        spread = np.max(
            [list(map(distance, got, want)) for got, want in zip(other, wanted, strict=True)], 0
        )
        if not np.isfinite(spread).all():
            raise Refusal("LiteRT's kernels disagree on it")
        tolerances = np.maximum(floor, SLACK * spread).tolist()
        runs = self.save_runs(
            (None, arrays, outputs, tolerances)
            for arrays, outputs in zip(feeds, wanted, strict=True)
        )
        for target in self.targets:
            module = self.compile(path, target)
            self.add(f"{path.name} {target}", module=module, sanitize=target == self.target, **runs)

    def add_tested_kernels(self, tests):
        """Runs tests, which compare kernels in the emulator with NumPy, and keeps those runs."""
        with tempfile.TemporaryDirectory() as recording:
            command = [sys.executable, "-m", "pytest", "-q", "--numprocesses", "auto", *tests]
            subprocess.run(command, cwd=ROOT, env={**os.environ, RECORDING: recording}, check=True)
            folders = [
                one for target in self.targets for one in Path(recording).glob(f"{target}-*")
            ]
            for folder in sorted(folders):
                runs = []
                for path in sorted(folder.glob("*.npz")):
                    stored = np.load(path)
                    inputs, outputs = (
                        [stored[key] for key in stored.files if key.startswith(side)]
                        for side in ("input", "output")
                    )
                    # Tensor cores add in an order of their own, and a result may be 16 bits wide.
                    tolerances = [KERNEL_TOLERANCE * (one.dtype.kind == "f") for one in outputs]
                    runs.append((str(stored["name"]), inputs, outputs, tolerances))
                module = self.new_file(".heddle")
                shutil.copy(folder / "module", self.folder / module)
                name = f"{runs[0][0]} {folder.name}"
                self.add(name, module=module, sanitize=False, **self.save_runs(runs))

    def add_calibration(self, words):
        """As PTX, so that the other machine needs neither nvcc nor Triton for it."""
        command = ["-m", "tests.emulator.calibrate", "--save", self.folder / "calibration.json"]
        subprocess.run([sys.executable, *command, *words], cwd=ROOT, check=True)

    def finish(self, output, seconds_per_round):
        manifest = {"checks": self.checks, "seconds_per_round": seconds_per_round}
        (self.folder / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
        output.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(output, "w:gz", compresslevel=6, dereference=True) as archive:
            archive.add(self.folder, "heddle-gpu")
            archive.add(ROOT / "tests/bundle/run.py", "heddle-gpu/run")
            for name in ("bin/heddle", "lib/libtensorflowlite_c.so"):
                archive.add(build_folder() / name, f"heddle-gpu/{name}")
            for path in sorted(path for pattern in SOURCES for path in ROOT.glob(pattern)):
                archive.add(path, f"heddle-gpu/{path.relative_to(ROOT)}")
        size = output.stat().st_size
        print(f"{output}: {len(self.checks)} checks in {size / 2**20:.1f} MiB")
        if size > LIMIT:
            output.unlink()
            sys.exit(f"a bundle may have {LIMIT >> 20} MiB: name fewer or smaller models")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files, or folders of them")
    parser.add_argument("--output", type=Path, default=build_folder() / "heddle-gpu.tar.gz")
    parser.add_argument("--target", choices=TARGETS, default="sm_90a")
    parser.add_argument("--tests", nargs="*", default=[], help="whose kernel runs to add")
    parser.add_argument("--small", action="store_true", help="only what the emulator can run")
    parser.add_argument("--match", default="", help="only the workloads with this in their names")
    parser.add_argument("--calibration", nargs="*", default=[], help="the same for calibration")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        packer = Packer(Path(folder), arguments.target)
        for name, workload in workloads.BY_NAME.items():
            is_small = workload in workloads.SMALL
            if arguments.match in name and (is_small or not arguments.small):
                packer.add_workload(name, is_small=is_small, timed=is_small == arguments.small)
        litert = Worker(run_litert, quiet=True)
        for named in arguments.models:
            for path in sorted(named.rglob("*.tflite")) if named.is_dir() else [named]:
                try:
                    packer.add_model(path, litert)
                except (Refusal, Crash) as error:
                    print(f"left out {path.name}, for want of values to compare with: {error}")
        litert.close()
        if arguments.tests:
            packer.add_tested_kernels(arguments.tests)
        packer.add_calibration(arguments.calibration)
        packer.finish(arguments.output, 0 if arguments.small else 0.15)


if __name__ == "__main__":
    main()
