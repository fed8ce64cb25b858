"""`heddle serve`, as its clients see it."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from heddle.llm import Model

from tests.llm import container, scripted, tiny
from tests.mesh.test_mesh_on_ranks import ONE_HOST

# The client calls plain completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, process):
        self.process = process
        line = process.stderr.readline()
        found = re.search(r"serving .* at (http://127\.0\.0\.1:(\d+)/v1)", line)
        assert found, line
        self.url, self.port = found[1], int(found[2])

    def client(self, key="none"):
        return openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, timeout=120)

    def start(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data)
        return connection

    def ask(self, path, body=None):
        with contextlib.closing(self.start(path, body)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def wait_for(self, sequences):
        deadline = time.monotonic() + 60
        while (count := self.ask("/health")[1]["sequences"]) != sequences:
            assert time.monotonic() < deadline, count
            time.sleep(0.005)


@contextlib.contextmanager
def serving(path, *flags, launcher=()):
    command = [*launcher, sys.executable, "-m", "heddle", "serve", path, "--port=0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Served(process)
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.stderr.read()
    assert launcher or (process.returncode, errors.strip()) == (130, "")


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    path = scripted.save_speaker(tmp_path_factory.mktemp("m") / "tiny.litertlm", "Hé!<|end|>")
    with serving(path, "--batch=2", "--api-key=sesame") as server:
        yield server


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """It says "a" for minutes."""
    tokenizer = scripted.byte_tokenizer()
    table = scripted.table_for(tokenizer.encode("aa").ids)
    path = tmp_path_factory.mktemp("m") / "m.litertlm"
    scripted.save(path, table, tokenizer, 1 << 24, template=scripted.TEMPLATE)
    flags = ["--batch=2", "--max-queue=2", "--max-request-bytes=9000", "--threads=1"]
    with serving(path, *flags) as server:
        yield server


def test_chats(speaker):
    with speaker.client("sesame") as client:
        (card,) = client.models.list()
        assert card.id == client.models.retrieve("tiny").id == "tiny"
        reply = client.chat.completions.create(model="tiny", messages=HELLO)
        (choice,) = reply.choices
        assert (choice.message.role, choice.message.content) == ("assistant", "Hé!")
        assert (reply.object, reply.model, choice.finish_reason) == (
            "chat.completion",
            "tiny",
            "stop",
        )
        # One start token, though both the template and the tokenizer would add it.
        count = len("user\nHello\nassistant:") + 4
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (count, 4)

        *chunks, last = client.chat.completions.create(
            model="tiny", messages=HELLO, stream=True, stream_options={"include_usage": True}
        )
        assert chunks[0].choices[0].delta.role == "assistant"
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hé!"
        reasons = [chunk.choices[0].finish_reason for chunk in chunks]
        assert reasons == [None] * (len(chunks) - 1) + ["stop"]
        assert (last.choices, last.usage.total_tokens) == ([], count + 4)
        assert last.usage.prompt_tokens_details.cached_tokens == count - 1


@pytest.mark.parametrize(
    ("settings", "text", "reason"),
    [
        ({}, "Hé!", "stop"),
        ({"stop": ["x", "é!"]}, "H", "stop"),
        ({"stop": "é!?"}, "Hé!", "stop"),
        ({"stop": "Hé!", "max_tokens": 3}, "Hé", "length"),
        ({"max_tokens": 0}, "", "length"),
        ({"echo": True}, "xyHé!", "stop"),
        ({"max_tokens": 6, "extra_body": {"ignore_eos": True}}, "Hé!H", "length"),
    ],
    ids=str,
)
def test_completions(speaker, settings, text, reason):
    with speaker.client("sesame") as client:
        reply = client.completions.create(model="tiny", prompt="xy", **settings)
        assert (reply.choices[0].text, reply.choices[0].finish_reason) == (text, reason)
        assert reply.usage.prompt_tokens == 3
        chunks = list(client.completions.create(model="", prompt="xy", stream=True, **settings))
        assert "".join(chunk.choices[0].text for chunk in chunks) == text
        assert chunks[-1].choices[0].finish_reason == reason


def test_several_prompts_and_choices(speaker):
    with speaker.client("sesame") as client:
        prompts = [scripted.byte_tokenizer().encode(text).ids for text in ("x", "xH")]
        reply = client.completions.create(model="tiny", prompt=prompts, n=2)
    assert [(x.index, x.text) for x in reply.choices] == [*enumerate(["Hé!", "Hé!", "é!", "é!"])]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 14)


def save_writer(path, **design):
    text = container.tokenizer_section(scripted.byte_tokenizer().to_str().encode())
    design = tiny.Design("G", vocabulary=256, **design)
    return tiny.save(design, path, (container.HUGGING_FACE, None, text))


def test_log_probabilities_are_the_models(tmp_path):
    path = save_writer(tmp_path / "m.litertlm")
    model = Model(path)
    prompt, (forced,) = model.encode("Once"), model._text.tokenizer.encode(["z"])
    session, rows = model.session(), []
    for tokens in (prompt, [forced], [forced]):
        logits = session.feed(tokens).astype(np.float64)
        rows.append(logits - np.logaddexp.reduce(logits))
    settings = {"model": "", "prompt": prompt, "max_tokens": 3, "logit_bias": {str(forced): 100}}
    with serving(path) as server, server.client() as client:
        found = client.completions.create(**settings, logprobs=1).choices[0].logprobs
        chunks = list(client.completions.create(**settings, logprobs=0, stream=True))
    assert (found.tokens, found.text_offset) == (["z"] * 3, [0, 1, 2])
    np.testing.assert_allclose(found.token_logprobs, [row[forced] for row in rows], atol=1e-5)
    best = [max(top.values()) for top in found.top_logprobs]
    np.testing.assert_allclose(best, [row.max() for row in rows], atol=1e-5)
    streamed = [x for chunk in chunks for x in chunk.choices[0].logprobs.token_logprobs]
    assert streamed == found.token_logprobs


def test_a_chat_has_log_probabilities(speaker):
    with speaker.client("sesame") as client:
        reply = client.chat.completions.create(
            model="tiny", messages=HELLO, logprobs=True, top_logprobs=2
        )
    content = reply.choices[0].logprobs.content
    assert [x.bytes for x in content] == [[ord("H")], None, None, [ord("!")]]
    for x in content:
        first, second = x.top_logprobs
        assert (first.token, first.logprob) == (x.token, x.logprob) and second.logprob < x.logprob


def replies_to_a_crowd(server):
    """Seeded requests, one by one and then all at once."""
    bodies = [
        {"prompt": "A shared beginning, " * (seed % 3) + "and", "seed": seed, "temperature": 1}
        for seed in range(6)
    ]

    def text_for(body):
        status, reply = server.ask(TEXT, body)
        assert status == 200, reply
        return reply["choices"][0]["text"]

    bodies[-1] |= {"frequency_penalty": 1.5, "repetition_penalty": 1.2, "min_p": 0.1}
    alone = list(map(text_for, bodies))
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(text_for, bodies)) == alone
    assert len(set(alone)) == len(alone)
    return zip(bodies, alone, strict=True)


def test_a_seed_gives_the_reply_that_python_gets(tmp_path):
    path = save_writer(tmp_path / "m.litertlm", weights="int8", shows_every_bit=True)
    model = Model(path)
    with serving(path, "--batch=3") as server:
        for body, text in replies_to_a_crowd(server):
            assert text == model.generate(**body, max_tokens=16)


@pytest.mark.parametrize("launcher", [[], [*ONE_HOST, "-n", "2"]], ids=["threads", "ranks"])
def test_a_mesh_serves(tmp_path, launcher):
    if launcher and not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    path = save_writer(tmp_path / "m.litertlm", heads=6, key_heads=3)
    model = Model(path, exact=True)
    with serving(path, "--batch=2", "--mesh=x=2", "--exact", launcher=launcher) as server:
        for body, text in replies_to_a_crowd(server):
            assert text == model.generate(**body, max_tokens=16)


def test_the_key_guards_every_call(speaker):
    with speaker.client("sesam") as client, pytest.raises(openai.AuthenticationError):
        client.models.list()
    for call in [("/v1/models",), ("/v1/models/tiny",), (CHAT, {}), (TEXT, {"prompt": "x"})]:
        assert speaker.ask(*call)[0] == 401


BAD_REQUESTS = [
    (TEXT, b"{", 400, "not JSON"),
    (TEXT, b"\xff\xfe\xff", 400, "not JSON"),
    (TEXT, b"[]", 400, "object"),
    (TEXT, b"[" * 8000, 400, "nested|not JSON"),
    (TEXT, b" " * 9001, 413, "9000 bytes"),
    (TEXT, {}, 400, "'prompt'"),
    (TEXT, {"prompt": ""}, 400, "empty"),
    (TEXT, {"prompt": [1, "x"]}, 400, "'prompt'"),
    (TEXT, {"prompt": [288]}, 400, "no token 288"),
    (TEXT, {"prompt": [10**30]}, 400, "no token"),
    (TEXT, {"prompt": "\ud800"}, 400, "surrogates"),
    (TEXT, {"prompt": "x", "temperature": float("nan")}, 400, "temperature"),
    (TEXT, {"prompt": "x", "temperature": 10**400}, 400, "temperature"),
    (TEXT, {"prompt": "x", "temperature": 1e300}, 400, "temperature"),
    (TEXT, {"prompt": "x", "top_p": "1"}, 400, "'top_p' must be a number"),
    (TEXT, {"prompt": "x", "max_tokens": -1}, 400, "cannot be -1"),
    (TEXT, {"prompt": "x", "max_tokens": True}, 400, "must be an integer"),
    (TEXT, {"prompt": "x", "n": 0}, 400, "'n'"),
    (TEXT, {"prompt": "x", "n": 5}, 400, "at most 4"),
    (TEXT, {"prompt": "x", "stop": [""]}, 400, "'stop'"),
    (TEXT, {"prompt": "x", "logprobs": 0, "echo": True}, 400, "not supported with 'echo'"),
    (TEXT, {"prompt": "x", "logprobs": 21}, 400, "from 0 to 20"),
    (TEXT, {"prompt": "x", "logit_bias": {"a": 1}}, 400, "token numbers"),
    (TEXT, {"prompt": "x", "logit_bias": {"288": 1}}, 400, "no token 288"),
    (TEXT, {"prompt": "x", "logit_bias": {"1": 1e300}}, 400, "bias inf"),
    (TEXT, {"prompt": "x", "presence_penalty": float("inf")}, 400, "finite"),
    (CHAT, {"messages": HELLO, "top_logprobs": 2}, 400, "needs 'logprobs'"),
    (CHAT, {"messages": []}, 400, "'messages'"),
    (CHAT, {"messages": [{"content": "x"}]}, 400, "'role'"),
    (CHAT, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, 400, "only be text"),
    (CHAT, {"messages": HELLO, "tools": [{}]}, 400, "'tools' is not supported"),
    (CHAT, None, 405, "Not Allowed"),
    ("/v1/embeddings", {}, 404, "Not Found"),
]


def test_bad_requests_are_told_why(endless):
    for path, body, status, reason in BAD_REQUESTS:
        got, reply = endless.ask(path, body)
        assert got == status and re.search(reason, reply["error"]["message"]), (body, reply)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_full_queue_refuses_until_a_client_leaves(endless, is_streamed):
    long = {"messages": HELLO, "stream": is_streamed}
    short = {"prompt": "x", "max_tokens": 2}
    connections = []
    for count in range(1, 5):
        connections.append(endless.start(CHAT, long))
        endless.wait_for(count)
    assert endless.ask(TEXT, short)[0] == 429
    # Both that wait, and one that runs: a new request ends only if the scheduler has dropped them.
    for connection in connections[1:]:
        connection.close()
    endless.wait_for(1)
    assert endless.ask(TEXT, short)[1]["choices"][0]["text"] == "aa"
    connections[0].close()
    endless.wait_for(0)


def test_a_thousand_requests_leak_nothing(endless):
    def visit(number):
        prompt = f"{number % 7} {number}"
        if number % 4 == 0:
            path, body, status, _ = BAD_REQUESTS[number // 4 % len(BAD_REQUESTS)]
            assert endless.ask(path, body)[0] == status
        elif number % 4 == 1:
            assert endless.ask(TEXT, {"prompt": prompt, "max_tokens": 3})[0] in (200, 429)
        elif number % 4 == 2:
            body = {"prompt": prompt, "max_tokens": 10**9, "stream": number % 8 == 2}
            with contextlib.closing(endless.start(TEXT, body)) as connection:
                if body["stream"]:
                    connection.getresponse().close()
        else:
            with socket.create_connection(("127.0.0.1", endless.port)) as connection:
                head = f"POST {TEXT} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{{"
                connection.sendall(head[: number % (len(head) + 9)].encode())

    def holdings_after(numbers):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(visit, numbers))
        endless.wait_for(0)
        process = Path(f"/proc/{endless.process.pid}")
        size, resident = map(int, (process / "statm").read_text().split()[:2])
        pages = [count * os.sysconf("SC_PAGE_SIZE") / 2**20 for count in (size, resident)]
        return [*pages, *(len(os.listdir(process / name)) for name in ("fd", "task"))]

    before, after = holdings_after(range(200)), holdings_after(range(200, 1200))
    size, resident, descriptors, threads = (b - a for a, b in zip(before, after, strict=True))
    # One cache reserves 64 MiB, and the last connections may still be closing.
    assert size < 256 and resident < 4 and descriptors <= 3 and threads <= 0


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        (["--port=70000"], 2, "from 0 to 65535"),
        (["--batch=0"], 2, "from 1 to 64"),
        (["--api-key="], 1, "the API key is empty"),
        ([], 1, "no tokenizer"),
    ],
)
def test_a_server_that_cannot_start_says_why(heddle_cli, tmp_path, flags, code, reason):
    path = scripted.save(tmp_path / "m.litertlm", scripted.table_for([1, 2]))
    command = [heddle_cli, "serve", path, "--port=0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == code and reason in done.stderr
