"""The web page of `inspect`, and the progress line."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest

from tests import models
from tests.tflite_builder import Model

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


def report_in(page):
    return json.loads(re.search(r'id="report">(.*?)</script>', page)[1])


def test_the_page_holds_times_and_the_flow_of_data(heddle, dense):
    report = report_in(heddle("inspect", dense, "--html", "--optimize=0").stdout)
    first, *_, last = report["kernels"]
    assert all(kernel["time_us"] >= 0 and "roofline" in kernel for kernel in report["kernels"])
    assert {"memory": "input 0", "offset": 0, "bytes": 16} in first["inputs"]
    assert first["outputs"][0]["memory"] == "arena"
    assert last["outputs"] == [{"memory": "output 0", "offset": 0, "bytes": 12}]


def test_the_page_has_times_on_a_mesh(heddle, dense):
    flags = ["--html", "--mesh=x=2", "--shape=64,4", "--shard=x=x,-"]
    kernels = report_in(heddle("inspect", dense, *flags).stdout)["kernels"]
    assert kernels and all(kernel["time_us"] > 0 and kernel["calls"] == 1 for kernel in kernels)


def test_the_page_says_why_it_has_no_times(heddle, dense):
    report = report_in(heddle("inspect", dense, "--html", "--target=sm_80").stdout)
    assert "cuda" in report["not_timed"].lower()


def test_the_page_never_replaces_the_model(heddle, dense):
    assert "model itself" in heddle("inspect", dense, "--html", "-o", dense, status=1).stderr


def test_names_stay_text_in_the_page(heddle, tmp_path):
    model = models.save(models.identity([2], name=HOSTILE), tmp_path / "m.tflite")
    page = heddle("inspect", model, "--html").stdout
    assert "<img" not in page and report_in(page)["inputs"][0]["name"] == HOSTILE


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page(heddle, dense, tmp_path):
    heddle("inspect", dense, "--html", "-o", "page.html", "--mesh=x=2", "--shard=x=-,x")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", (tmp_path / "page.html").as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for part in ("<circle", "<h2>Memory plan", "<h2>Shards", "<h2>Collectives"):
        assert part in drawn


def test_progress_shows_on_a_terminal_only(heddle, heddle_cli, tmp_path):
    # A compiler that cannot write its module waits, however fast the machine is.
    model = Model()
    model.main.output(model.main.constant(models.WEIGHTS.repeat(1 << 18)))
    source = models.save(model, tmp_path / "big.tflite")
    ours, theirs = pty.openpty()
    compiler = heddle_cli.with_name("heddle-compile")
    environment = {**os.environ, "HEDDLE_PROGRESS": "1"}
    with subprocess.Popen(
        [compiler, source], stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        shown = b""
        while b"big.tflite" not in shown:
            shown += os.read(ours, 200)
        process.communicate()
    assert b"compiling for" in shown and process.returncode == 0
    assert not heddle("compile", source, "-o", "m.heddle").stderr
