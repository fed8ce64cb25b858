"""A full disk gives the right answer, or an error that loses nothing."""

import json
import subprocess
from pathlib import Path

import pytest

from tests import models

PAGE = 1 << 16  # The largest that Linux uses.
PROGRAM = "func.func @main() -> i32 { %0 = arith.constant 7 : i32 return %0 : i32 }"


@pytest.fixture
def disk(tmp_path):
    """A small file system, mounted in a namespace of its own and reached through /proc."""
    (tmp_path / "disk").mkdir()
    script = f"mount -t tmpfs -o size={16 * PAGE},mode=700 tmpfs disk && echo && read end"
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot mount a file system")
        yield Disk(holder.pid)


class Disk:
    def __init__(self, holder):
        self.path = Path(f"/proc/{holder}/cwd/disk")
        self.enter = ["nsenter", f"--target={holder}", "--user", "--mount", "--wd"]
        self.enter.append("--preserve-credentials")

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            (self.path / "filler").write_bytes(bytes(17 * PAGE))

    def contents(self):
        return {file: file.read_bytes() for file in self.path.rglob("*") if file.is_file()}


@pytest.fixture
def heddle_cli(heddle_cli, disk, tmp_path):
    """The command, in the namespace that has the disk."""
    script = tmp_path / "heddle"
    script.write_text(f'#!/bin/sh\nexec {" ".join(disk.enter)} "{heddle_cli}" "$@"\n')
    script.chmod(0o700)
    return script


def test_the_cache_is_done_without(disk, run_dense, dense):
    disk.fill()
    before = disk.contents()
    assert "not cached" in run_dense(dense, "--cache-dir=disk/cache").stderr
    assert disk.contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["compile", "-o", "disk/m.heddle"],
        ["compile", "--to-cache", "--cache-dir=disk"],
        ["inspect", "--html", "--target=sm_80", "-o", "disk/page.html"],
        ["run", "--output-dir=disk"],
    ],
    ids=" ".join,
)
def test_earlier_files_are_kept(disk, heddle, dense, arguments):
    heddle(*arguments, dense)
    disk.fill()
    before = disk.contents()
    assert "No space left" in heddle(*arguments, dense, "--shape=9000,4", status=1).stderr
    assert disk.contents() == before


def test_a_trace(disk, heddle, dense):
    disk.fill()
    assert "No space left" in heddle("run", dense, "--trace=disk/t.json", status=1).stderr


def test_a_trace_that_outgrows_the_disk_stays_whole(disk, heddle, dense):
    done = heddle("bench", dense, "--runs=20000", "--trace=disk/t.json", status=1)
    assert "No space left" in done.stderr
    assert json.loads((disk.path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "m.tflite"],
        ["inspect", "m.tflite", "--json"],
        ["compile", "m.tflite", "--emit=graph"],
        ["exec", "p.mlir"],
        ["--help"],
    ],
    ids=" ".join,
)
def test_standard_output(build_dir, tmp_path, arguments):
    models.save(models.dense(), tmp_path / "m.tflite")
    (tmp_path / "p.mlir").write_text(PROGRAM)
    command = [build_dir / "bin" / "heddle", *arguments]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "cannot write" in done.stderr
