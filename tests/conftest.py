"""Finds the build, and keeps the user's cache and options away from the tests."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Variables that say where things are. Every other HEDDLE_* variable is an option.
LOCATIONS = {"HEDDLE_BUILD_DIR", "HEDDLE_COMPILER", "HEDDLE_TEST_MODELS"}


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HEDDLE_")]:
            if name not in LOCATIONS:
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HEDDLE_VERIFY_PASSES", "1")
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of a module cache that no other test has used."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "heddle"


@pytest.fixture(scope="session")
def build_dir():
    folder = Path(os.environ.get("HEDDLE_BUILD_DIR", ROOT / "build")).resolve()
    if not (folder / "CMakeCache.txt").exists():
        pytest.exit(f"{folder} holds no build: run `make build`, or set HEDDLE_BUILD_DIR", 2)
    return folder


@pytest.fixture
def plan_at_random(build_dir, empty_cache, monkeypatch):
    """Given a seed, makes the test compile with a planner that draws its choices."""

    def use(seed):
        monkeypatch.setenv("HEDDLE_COMPILER", str(build_dir / "bin/heddle-compile-random-plans"))
        monkeypatch.setenv("RANDOM_PLAN_SEED", str(seed))

    return use


@pytest.fixture(scope="session")
def heddle_cli(build_dir):
    return build_dir / "bin" / "heddle"


@pytest.fixture(scope="session")
def tflite_library(build_dir):
    return build_dir / "lib" / "libtensorflowlite_c.so"


@pytest.fixture
def starts(build_dir, tmp_path, monkeypatch, empty_cache):
    """Puts a script in front of the compiler, and gives a function that counts its starts."""
    compiler = os.environ.get("HEDDLE_COMPILER", build_dir / "bin" / "heddle-compile")
    script, log = tmp_path / "compiler", tmp_path / "starts"
    script.write_text(f'#!/bin/sh\necho >>"{log}"\nexec "{compiler}" "$@"\n')
    script.chmod(0o700)
    log.touch()
    monkeypatch.setenv("HEDDLE_COMPILER", str(script))
    return lambda: len(log.read_text())
