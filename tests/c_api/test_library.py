"""libtensorflowlite_c.so and its headers, as files that get installed."""

import ctypes
import re
import subprocess

import pytest

from tests import models


def output_of(*command, **keywords):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **keywords).stdout


@pytest.fixture(scope="module")
def headers(build_dir, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_dir, "--component", "headers", "--prefix", prefix)
    return prefix / "include"


def test_it_exports_what_the_headers_declare_and_nothing_else(tflite_library, headers):
    text = "".join(header.read_text() for header in headers.rglob("*.h"))
    declared = set(re.findall(r"^TFL_CAPI_EXPORT[^(]*?(\w+)\(", text, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", tflite_library)
    versions = dict(line.split("@@") for line in symbols.split() if "@@" in line)
    assert versions.keys() - {"VERS_1.0", "HEDDLE_0.1"} == declared
    assert {versions[name] for name in declared if not name.startswith("Heddle")} == {"VERS_1.0"}
    assert not re.search("LLVM|MLIR|fmt", output_of("ldd", tflite_library))


@pytest.mark.parametrize("language", [["-xc", "-std=c99", "-pedantic"], ["-xc++", "-std=c++11"]])
def test_each_header_compiles_alone(headers, language):
    paths = sorted(str(header.relative_to(headers)) for header in headers.rglob("*.h"))
    paths = [path for path in paths if not path.startswith("heddle/cxx/")]  # Tensors need C++20.
    assert {"tensorflow/lite/c/c_api.h", "tflite/core/c/common.h"} <= set(paths)
    for path in paths:
        program = f'#include "{path}"\nint main(void) {{ return 0; }}\n'
        flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{headers}"]
        output_of("gcc", *language, *flags, "-", input=program)


def test_a_module_opens_only_if_it_is_allowed(
    tflite_library, heddle_cli, build_dir, tmp_path, monkeypatch
):
    module = tmp_path / "m.heddle"
    output_of(
        heddle_cli, "compile", models.save(models.dense(), tmp_path / "m.tflite"), "-o", module
    )
    library = ctypes.CDLL(tflite_library)
    library.TfLiteModelCreateFromFile.restype = ctypes.c_void_p

    def opens():
        model = library.TfLiteModelCreateFromFile(bytes(module))
        library.TfLiteModelDelete(ctypes.c_void_p(model))
        return model is not None

    assert opens() == ("HEDDLE_COMPILER:BOOL=OFF" in (build_dir / "CMakeCache.txt").read_text())
    monkeypatch.setenv("HEDDLE_ALLOW_MODULES", "1")
    assert opens()
