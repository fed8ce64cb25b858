"""`heddle generate`, `heddle chat` and the C API."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.llm import scripted

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return scripted.save_speaker(tmp_path_factory.mktemp("m") / "m.litertlm", "Hé!<|end|>")


def run(*command, text=""):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout, done.stderr


def test_generate(heddle_cli, speaker):
    assert run(heddle_cli, "generate", speaker, "--prompt", "x", "--exact") == (0, "Hé!\n", "")
    flags = ["--threads", "1", speaker, "--prompt", "-", "--stop", "!", "--top-k=1", "--seed=3"]
    assert run(sys.executable, "-m", "heddle", "generate", *flags, text="x") == (0, "Hé\n", "")
    code, output, errors = run(heddle_cli, "generate", speaker, "--prompt", "x" * 254)
    assert (code, output) == (0, "H\n") and "context of 256 tokens is full" in errors


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        ([], 2, "--prompt"),
        (["--prompt", "x" * 300], 1, "301 tokens, but the model's context holds 256"),
        (["--prompt", "x", "--top-p", "2"], 1, "top-p must be from 0 to 1"),
        (["--prompt", "x", "--threads", "many"], 1, "threads"),
        (["--prompt", "x", "--tokenizer", "missing.json"], 1, "missing.json"),
    ],
)
def test_errors(heddle_cli, speaker, flags, code, reason):
    result = run(heddle_cli, "generate", speaker, *flags)
    assert result[:2] == (code, "") and reason in result[2] and "Traceback" not in result[2]


def test_a_chat_remembers(heddle_cli, speaker):
    lines = "one\n\n" + ("x" * 100 + "\n") * 2
    code, output, errors = run(heddle_cli, "chat", speaker, "--system", "Be brief.", text=lines)
    assert (code, output) == (1, "Hé!\n" * 2) and "context holds 256" in errors


def test_ctrl_c_stops_one_reply(heddle_cli, tmp_path):
    # The template forgets the reply, whose length depends on when the signal comes.
    template = "{{ messages[-1].content }}"
    tokenizer = scripted.byte_tokenizer()
    table = scripted.table_for(tokenizer.encode("aa").ids)
    table[tokenizer.token_to_id("?"), tokenizer.token_to_id("!")] = 100
    table[tokenizer.token_to_id("!"), tokenizer.token_to_id("<|end|>")] = 100
    path = tmp_path / "m.litertlm"
    scripted.save(path, table, tokenizer, 1 << 18, template=template, stops=["<|end|>"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([heddle_cli, "chat", path], **pipes) as chat:
        chat.stdin.write(b"go on\nand now?\n")
        assert chat.stdout.read(1) == b"a"
        chat.send_signal(signal.SIGINT)
        first, second = chat.communicate(timeout=120)[0].splitlines()
    assert (len(first) < 1 << 17, second, chat.returncode) == (True, b"!", 0)


def test_the_c_api(build_dir, tmp_path):
    table = scripted.table_for([1, 2, 3, 4, 5], size=8)
    path = scripted.save(tmp_path / "m.litertlm", table, context=8, stops=[[5]])
    source, libraries = Path(__file__).with_name("client.c"), build_dir / "lib"
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{ROOT}/api/llm/include", f"-Wl,-rpath,{libraries}"]
    command = ["cc", *flags, source, libraries / "libheddle_llm.so", "-o", tmp_path / "client"]
    subprocess.run(command, check=True)
    assert run(tmp_path / "client", path) == (0, "", "")
