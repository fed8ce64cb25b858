"""libtensorflowlite_c.so and its headers, as files that get installed."""

import ctypes
import re
import subprocess
from pathlib import Path

import ai_edge_litert
import pytest

from tests import models

UNSUPPORTED = 5  # A LiteRtStatus.


def output_of(*command, **keywords):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **keywords).stdout


@pytest.fixture(scope="module")
def headers(build_dir, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_dir, "--component", "headers", "--prefix", prefix)
    return prefix / "include"


def test_it_exports_what_the_headers_declare_and_nothing_else(tflite_library, headers):
    text = "".join(header.read_text() for header in headers.rglob("*.h"))
    pattern = r"^(?:TFL_CAPI_EXPORT|LITERT_CAPI_EXPORT|HEDDLE_LITERT_CALL)[^(]*?(\w+)\("
    declared = set(re.findall(pattern, text, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", tflite_library)
    versions = dict(line.split("@@") for line in symbols.split() if "@@" in line)
    assert {versions[name] for name in declared if not name.startswith("Heddle")} == {"VERS_1.0"}
    assert declared <= versions.keys()
    library = ctypes.CDLL(tflite_library.with_name("libLiteRt.so"))
    for name in versions.keys() - declared - {"VERS_1.0", "HEDDLE_0.1", "kLiteRtRuntimeBuiltin"}:
        assert name.startswith("LiteRt")
        assert getattr(library, name)() == UNSUPPORTED
    assert not re.search("LLVM|MLIR|fmt", output_of("ldd", tflite_library))


def test_it_has_every_function_of_litert(tflite_library):
    def functions(library):
        return set(re.findall(r" T (LiteRt\w+)", output_of("nm", "--dynamic", library)))

    theirs = Path(ai_edge_litert.__file__).with_name("libLiteRt.so")
    assert functions(theirs) <= functions(tflite_library)


@pytest.mark.parametrize("language", [["-xc", "-std=c99", "-pedantic"], ["-xc++", "-std=c++11"]])
def test_each_c_header_compiles_alone(headers, language):
    for header in headers.rglob("*.h"):
        if header.read_text().startswith("/*"):
            compile_with(headers, [header], language)


def test_the_cxx_headers_compile_by_every_name(headers):
    paths = [path for path in headers.rglob("*.h") if "cxx" not in path.parts]  # Tensors: C++20.
    assert {headers / "tflite/core/c/common.h", headers / "tensorflow/lite/model.h"} <= set(paths)
    compile_with(headers, paths, ["-xc++", "-std=c++17"])


def compile_with(headers, paths, language):
    program = "".join(f'#include "{path}"\n' for path in paths) + "int main(void) { return 0; }\n"
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{headers}"]
    output_of("gcc", *language, *flags, "-", input=program)


def test_the_go_bindings_libraries_link(tflite_library, headers, tmp_path):
    program = """#include <tensorflow/lite/delegates/xnnpack/xnnpack_delegate.h>
        int main(void) { return !TfLiteXNNPackDelegateCreate(0); }"""
    flags = [f"-I{headers}", f"-L{tflite_library.parent}", "-o", tmp_path / "program"]
    libraries = ["-ltensorflowlite-delegate_xnnpack", "-lXNNPACK"]
    output_of("gcc", "-xc", "-", *flags, *libraries, input=program)
    assert "libtensorflowlite_c.so" in output_of("readelf", "-d", tmp_path / "program")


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
