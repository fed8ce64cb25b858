"""The module cache, and the compiler's process, as a user meets them."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import models


def test_only_content_options_and_the_compiler_decide_a_hit(run_dense, dense, starts, tmp_path):
    run_dense(dense)
    run_dense(shutil.copy(dense, tmp_path / "renamed.tflite"), "--threads", 1)
    assert starts() == 1
    run_dense(dense, "--exact")
    assert starts() == 2
    dense.write_bytes(dense.read_bytes() + b"PK appended metadata")
    run_dense(dense)
    assert starts() == 3
    with (tmp_path / "compiler").open("a") as script:
        script.write("# another build\n")
    run_dense(dense)
    assert starts() == 4


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: flip(data, len(data) // 2)],
    ids=["empty", "cut", "flipped"],
)
def test_a_damaged_entry_is_replaced(run_dense, dense, starts, empty_cache, damage):
    run_dense(dense)
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    run_dense(dense)
    run_dense(dense)
    assert starts() == 2


def test_it_runs_with_no_writable_folder(run_dense, dense, empty_cache):
    assert "is not cached" in run_dense(dense, "--cache-dir", dense / "below a file").stderr
    assert "warning" not in run_dense(dense, "--cache-size", 0).stderr
    assert not empty_cache.exists()


def test_processes_that_start_together_compile_once(heddle, dense, starts, empty_cache):
    with ThreadPoolExecutor(8) as pool:
        outputs = set(pool.map(lambda _: heddle("run", dense).stdout, range(8)))
    assert len(outputs) == 1 and starts() == 1
    assert [entry.suffix for entry in empty_cache.iterdir()] == [".heddle"]


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o2775], ids=oct)
def test_a_containers_volume_serves(heddle, run_dense, dense, starts, tmp_path, mode):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume").chmod(mode)
    for _ in range(2):
        assert "warning" not in run_dense(dense, "--cache-dir=volume").stderr
    heddle("compile", dense, "--to-cache", "--cache-dir=volume", "--exact")
    run_dense(dense, "--cache-dir=volume", "--exact")
    assert starts() == 2


def test_a_deployed_entry_spares_the_compiler(heddle, run_dense, dense, starts, tmp_path):
    heddle("compile", dense, "--to-cache", "--cache-dir=cache")
    run_dense(dense, "--cache-dir=cache")
    assert starts() == 1
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert "--to-cache is not used" in run_dense(dense, "--cache-dir=cache").stderr


def test_a_failed_compilation_leaves_nothing(heddle, tmp_path, empty_cache):
    model = models.save(models.two_signatures(), tmp_path / "m.tflite")
    assert "SUB" in heddle("run", model, "--shape", "a=3", status=1).stderr
    assert not list(empty_cache.iterdir())


def test_a_copy_alone_says_what_it_lacks(heddle_cli, dense, tmp_path, monkeypatch):
    monkeypatch.delenv("HEDDLE_COMPILER", raising=False)
    alone = shutil.copy(heddle_cli, tmp_path)
    for arguments, lacking in ((["run", dense], "heddle-compile"), (["exec"], "heddle-exec")):
        result = subprocess.run([alone, *arguments], capture_output=True, text=True)
        assert result.returncode == 1 and f"{lacking} is not in {tmp_path}" in result.stderr
