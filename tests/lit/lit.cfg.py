"""Runs the RUN lines of the .mlir files below this folder. `--param build=DIR` names the build."""
# ruff: noqa: F821 (lit defines `config` and `lit_config`)

import os
import sys
from pathlib import Path

import lit.formats

here = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", here.parents[1] / "build")).resolve()
llvm_tools = Path(sys.argv[0]).resolve().parent

config.name = "heddle"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(here)
config.test_exec_root = str(build / "tests" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(llvm_tools), os.environ["PATH"]]
)
config.environment["XDG_CACHE_HOME"] = str(build / "tests" / "lit" / "cache")
