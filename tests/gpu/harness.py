"""Compiles tile kernels with the `heddle` command, and runs them in the emulator."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ("sm_80", "sm_90a", "sm_100a")
# If this variable names a folder, every run is kept there, for the GPU bundle to repeat.
RECORDING = "KERNEL_RUNS_FOLDER"


class HeddleError(Exception):
    """A command failed. The message is what it and the emulator wrote to standard error."""


def build_folder():
    return Path(os.environ.get("HEDDLE_BUILD_DIR", ROOT / "build")).resolve()


def emulated(target="sm_90a", seed=0, **more):
    """An environment in which the device `cuda` is the emulator, posing as `target`."""
    libraries = [str(build_folder() / "emulator"), os.environ.get("LD_LIBRARY_PATH", "")]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        "HEDDLE_DEVICE": "cuda",
        "HEDDLE_TARGET": target,
        "CUDA_EMULATOR_SEED": str(seed),
        **{name: str(value) for name, value in more.items()},
    }


def heddle(*arguments, env=None):
    done = subprocess.run(
        [build_folder() / "bin" / "heddle", *map(str, arguments)],
        env=env or emulated(),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    if done.returncode != 0:
        raise HeddleError(done.stderr or f"heddle ended with status {done.returncode}")
    return done


def assemble(kernels):
    """What ptxas reports for them; empty where it is not installed."""
    ptxas = shutil.which("ptxas", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not ptxas:
        return ""
    source, cubin = kernels.folder / "assembled.ptx", kernels.folder / "assembled.cubin"
    source.write_text(kernels.ptx)
    command = [ptxas, "-v", f"-arch={kernels.target}", source, "-o", cubin]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


def round_to_bf16(values):
    """The nearest bfloat16 values, as float32."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def bf16_bits(values):
    """What to pass for a bfloat16 input, since NumPy has no such type."""
    return (round_to_bf16(values).view(np.uint32) >> 16).astype(np.uint16)


class Kernels:
    """One text of any number of kernels, or of graph functions, compiled at most once a stage."""

    def __init__(self, text, target="sm_90a", **options):
        """`options` are those of the command, such as tune="specialize=0"."""
        self._folder = tempfile.TemporaryDirectory(prefix="heddle-kernels-")
        self.folder = Path(self._folder.name)
        self.source = self.folder / "kernels.mlir"
        self.source.write_text(text)
        self.target = target
        self._flags = [f"--{name}={value}" for name, value in options.items()]

    def _compile(self, stage):
        path = self.folder / f"kernels.{stage}"
        if not path.exists():
            arguments = ["compile", self.source, "--emit", stage, "-o", path, *self._flags]
            heddle(*arguments, env=emulated(self.target))
        return path

    @property
    def module(self):
        return self._compile("module")

    @property
    def ptx(self):
        """The compiler's remarks come first, as comments that start with `note:`."""
        return self._compile("ptx").read_text()

    def run(self, name, *inputs, seed=0, **variables):
        """Gives the list of outputs. Inputs pass as their bytes; bfloat16 returns as float32."""
        with tempfile.TemporaryDirectory(dir=self.folder) as temporary:
            folder = Path(temporary)
            arguments = ["run", self.module, "--signature", name, "--output-dir", folder]
            for position, array in enumerate(inputs):
                path = folder / f"{position}.bin"
                path.write_bytes(np.ascontiguousarray(array).tobytes())
                arguments += ["--input", f"input{position}={path}"]
            heddle(*arguments, env=emulated(self.target, seed, **variables))
            count = len(list(folder.glob("output*.npy")))
            outputs = [np.load(folder / f"output{position}.npy") for position in range(count)]
        if recording := os.environ.get(RECORDING):
            self._record(Path(recording), name, inputs, outputs)
        return outputs

    def _record(self, recording, name, inputs, outputs):
        def digest(*parts):
            return hashlib.sha256(b"".join(parts)).hexdigest()[:8]

        folder = recording / f"{self.target}-{digest(self.module.read_bytes())}"
        folder.mkdir(exist_ok=True)
        shutil.copy(self.module, folder / "module")
        data = [np.ascontiguousarray(array).tobytes() for array in inputs]
        arrays = {f"input{i}": np.frombuffer(one, np.uint8) for i, one in enumerate(data)}
        arrays |= {f"output{i}": array for i, array in enumerate(outputs)}
        np.savez(folder / digest(name.encode(), *data), name=name, **arrays)
