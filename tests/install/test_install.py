"""What `cmake --install`, CPack and pip give, as a program outside the tree meets it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import models
from tests.docs.test_manual import ROOT, fenced
from tests.llm import scripted
from tests.mesh.test_mesh_on_ranks import ONE_HOST

CONSUMER = Path(__file__).parent / "consumer"
FIRST_SCORE = pytest.approx(np.tanh(models.WEIGHTS[0].sum()), abs=1e-5)


def output_of(*command, cwd=None, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    environment = {name: value for name, value in environment.items() if value}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def dense(tmp_path, monkeypatch):
    monkeypatch.delenv("HEDDLE_COMPILER", raising=False)
    return models.save(models.dense(), tmp_path / "m.tflite")


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def built(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("consumer")
    output_of("cmake", "-GNinja", "-S", CONSUMER, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder)
    return folder


def flags_of(prefix, *question):
    return shlex.split(output_of("pkg-config", *question, PKG_CONFIG_PATH=prefix / "lib/pkgconfig"))


def test_programs_build_with_cmake(prefix, built, dense):
    assert float(output_of(built / "classify", dense)) == FIRST_SCORE
    assert output_of(built / "total", HEDDLE_COMPILER=prefix / "bin/heddle-compile") == "7 on 1\n"


def test_programs_build_with_pkg_config(prefix, built, dense, tmp_path):
    plain = tmp_path / "plain"
    flags = flags_of(prefix, "--cflags", "--libs", "heddle")
    output_of("cc", CONSUMER / "classify.c", "-o", plain, *flags)
    assert float(output_of(plain, dense, LD_LIBRARY_PATH=prefix / "lib")) == FIRST_SCORE
    (compiled,) = built.rglob("total.cc.o")
    output_of("c++", compiled, "-o", plain, *flags_of(prefix, "--libs", "heddle-tensor"))
    (tmp_path / "llm.c").write_text(fenced("language-models.md", "c"))
    output_of("cc", tmp_path / "llm.c", "-o", plain, *flags, "-lheddle_llm")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_a_static_program_finds_the_mpi_plugin(prefix, built):
    compiler = prefix / "bin/heddle-compile"
    printed = output_of(*ONE_HOST, "-n", "2", built / "total", HEDDLE_COMPILER=compiler)
    assert printed == "7 on 2\n" * 2


@pytest.mark.parametrize("header", ["<heddle/plugin.h>", '"core/abi/plugin.h"'])
def test_the_manuals_plugin(header, prefix, tmp_path):
    source = fenced("plugins.md", "c").replace("<heddle/plugin.h>", header)
    assert header in source
    (tmp_path / "twice.c").write_text(source)
    (tmp_path / "program.mlir").write_text(
        """func.func private @twice(i64) -> i64
        func.func @main() -> i64 {
          %0 = arith.constant 21 : i64
          %1 = call @twice(%0) : (i64) -> i64
          return %1 : i64
        }"""
    )
    compiler = ["cc", "-shared", "-fPIC", *flags_of(prefix, "--cflags", "heddle")]
    output_of(*compiler, "twice.c", "-o", "libtwice.so", cwd=tmp_path)
    command = [prefix / "bin/heddle", "exec", "program.mlir", "--plugins", "libtwice.so"]
    assert output_of(*command, cwd=tmp_path) == "42\n"


def test_the_example_plugin_builds(prefix, tmp_path):
    compiler = ["cc", "-shared", "-fPIC", *flags_of(prefix, "--cflags", "heddle")]
    output_of(*compiler, ROOT / "examples/plugin/example_plugin.c", "-o", tmp_path / "example.so")


def test_debian_packages(build_dir, dense, tmp_path):
    output_of(
        "cpack",
        "--config",
        build_dir / "CPackConfig.cmake",
        "-B",
        tmp_path,
        "-D",
        "CPACK_DEBIAN_COMPRESSION_TYPE=zstd",
    )
    runtime, compiler = (next(tmp_path.glob(f"heddle-{n}_*.deb")) for n in ("runtime", "compiler"))
    contents = output_of("dpkg-deb", "--contents", runtime).splitlines()
    assert 1e6 < sum(int(line.split()[2]) for line in contents) < 3e6
    assert "llvm" not in output_of("dpkg-deb", "--field", runtime, "Depends")
    assert "libmlir" in output_of("dpkg-deb", "--field", compiler, "Depends")
    assert "liblapack" in output_of("dpkg-deb", "--field", runtime, "Recommends")
    for package in tmp_path.glob("*.deb"):
        output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "scores" in output_of(
        tmp_path / "root/usr/bin/heddle", "run", dense, "--signature=serve"
    )


@pytest.mark.skipif("PIP_SOURCE" not in os.environ, reason="`make wheel` runs it")
def test_pip_installs_all_that_a_model_needs(dense, tmp_path):
    """PIP_SOURCE names a wheel or a git URL, and WHEEL_PYTHON the interpreter that it is for."""
    output_of(os.environ.get("WHEEL_PYTHON", sys.executable), "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    output_of(programs / "pip", "install", os.environ["PIP_SOURCE"], PYTHONPATH="")
    (compiler,) = (tmp_path / "venv").glob("lib/*/site-packages/heddle/heddle-compile")
    assert "LLVM" not in output_of("ldd", compiler)
    script = (
        "import sys, numpy as np, heddle as hd, heddle.tflite\n"
        "serve = heddle.tflite.Interpreter(sys.argv[1]).get_signature_runner()\n"
        "print(serve(features=np.ones((1, 4), 'float32'))['scores'][0, 0])\n"
        "print(hd.sum(hd.distribute(np.arange(5), hd.Layout(hd.Mesh({'x': 2}), ['x']))).numpy())"
    )
    printed = output_of(programs / "python", "-c", script, dense, cwd=tmp_path, PYTHONPATH="")
    assert list(map(float, printed.split())) == [FIRST_SCORE, 10]
    assert "scores" in output_of(
        programs / "heddle", "run", dense, "--signature=serve", cwd=tmp_path, PYTHONPATH=""
    )
    output_of(programs / "pip", "install", "heddle-ml[llm]", PYTHONPATH="")
    speaker = scripted.save_speaker(tmp_path / "m.litertlm", "Hi<|end|>")
    command = ["sh", "-c", 'echo Hello | "$0" chat "$1"', programs / "heddle", speaker]
    assert output_of(*command, cwd=tmp_path, PYTHONPATH="") == "Hi\n"
