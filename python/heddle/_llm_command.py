"""`heddle generate`, `heddle chat` and `heddle serve`."""

import argparse
import contextlib
import io
import ipaddress
import json
import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from heddle import _native
from heddle._llm_tokenizers import require
from heddle.llm import Model, Stream

EXAMPLES = {
    "generate": """\
  heddle generate model.litertlm --prompt "Once upon a time" --max-tokens 100
  heddle generate model.tflite --tokenizer tokenizer.json --prompt "1, 2, 3," --stop 9""",
    "chat": """\
  heddle chat model.litertlm --system "Answer briefly."
  heddle chat OWNER/NAME model.litertlm --temperature 0.7 --top-p 0.9""",
    "serve": """\
  heddle serve model.litertlm
  HEDDLE_API_KEY=secret heddle serve model.litertlm --host 0.0.0.0 --port 8080""",
}
SUMMARIES = {
    "generate": "Continues a text with a language model.",
    "chat": "Replies to each line of standard input. Ctrl-C stops one reply, and Ctrl-D ends.",
    "serve": "Serves a language model through OpenAI's interface.",
}
SAMPLING = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop")
INTERRUPTED = 128 + signal.SIGINT


def add_reply_flags(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "generate":
        add("--prompt", metavar="TEXT", required=True, help="The text, or - for standard input")
    else:
        add("--system", metavar="TEXT", help="A system message")
    add("--max-tokens", metavar="N", type=int, help="The most tokens in one reply")
    add("--temperature", metavar="T", type=float, help="0 picks the most likely token")
    add("--top-k", metavar="K", type=int, help="Draw from the K most likely tokens")
    add("--top-p", metavar="P", type=float, help="Draw from the fewest that add up to P")
    add("--seed", metavar="N", type=int, help="Makes the draws repeatable")
    add("--stop", metavar="TEXT", action="append", default=[], help="End before this; may repeat")


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    def add_number(flag: str, default: int, least: int, most: int, text: str) -> None:
        def number(given: str) -> int:
            if not least <= int(given) <= most:
                raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
            return int(given)

        text = f"{text} (default {default})"
        parser.add_argument(flag, metavar="N", type=number, default=default, help=text)

    add = parser.add_argument
    add("--host", default="127.0.0.1", help="The address to listen on (default 127.0.0.1)")
    add_number("--port", 8000, 0, 65535, "0 picks a free one")
    key = os.environ.get("HEDDLE_API_KEY")
    add("--api-key", metavar="KEY", default=key, help="What clients must send; or HEDDLE_API_KEY")
    add("--name", help="What the model is called (default: its file's name, with no suffix)")
    add_number("--batch", 8, 1, 64, "How many requests decode together")
    add_number("--max-queue", 64, 0, 2**20, "How many more may wait")
    add_number("--max-request-bytes", 2**20, 1, 2**31, "The longest body")


def parser_for(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"heddle {command}",
        "%(prog)s [OPTIONS] MODEL [FILE]",
        SUMMARIES[command],
        f"Examples:\n{EXAMPLES[command]}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="A .litertlm or .tflite file, or a Hugging Face name")
    add("file", metavar="FILE", nargs="?", help="The file to fetch from that repository")
    add("--tokenizer", metavar="PATH", help="A tokenizer.json, a SentencePiece model, or a folder")
    if command == "serve":
        add_server_flags(parser)
    else:
        add_reply_flags(parser, command)
    group = parser.add_argument_group("Options that are also HEDDLE_* variables")
    for name, placeholder, text, _ in _native.option_specs():
        kind: dict[str, Any] = {"action": "append_const", "const": "1"}
        if placeholder:
            kind = {"action": "append", "metavar": placeholder}
        group.add_argument(f"--{name}", dest=name, help=text.replace("%", "%%"), **kind)
    return parser


def open_model(arguments: argparse.Namespace) -> Model:
    options: dict[str, Any] = {
        name: separator.join(values) if separator else values[-1]
        for name, _, _, separator in _native.option_specs()
        if (values := getattr(arguments, name))
    }
    if sys.stderr.isatty():
        # The compiler's process inherits the terminal, and draws on it.
        os.environ.setdefault("HEDDLE_PROGRESS", "1")
    options |= {"tokenizer": arguments.tokenizer, "_batch": getattr(arguments, "batch", 1)}
    return Model(arguments.model, arguments.file, **options)


def printable(text: str) -> str:
    """A terminal would obey the control characters that a model writes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def note(text: object) -> None:
    print(f"heddle: {printable(str(text))}", file=sys.stderr)


def show(stream: Stream) -> tuple[str, bool]:
    """Prints a reply. Gives what was printed, and whether Ctrl-C cut it short."""
    pieces = []
    with contextlib.suppress(KeyboardInterrupt):
        for piece in stream:
            pieces.append(piece)
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print(flush=True)
    if stream.finish_reason == "context":
        note(f"the reply ends because the context of {len(stream.session)} tokens is full")
    return "".join(pieces), stream.finish_reason is None


def lines() -> Iterator[str]:
    is_typed = sys.stdin.isatty() and sys.stdout.isatty()
    if is_typed:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives input() editing and a history)
    while True:
        try:
            line = input("> " if is_typed else "")
        except EOFError:
            print(end="\n" * is_typed)
            return
        if line.strip():
            yield line


def from_first_rank(model: Model, texts: Iterator[str]) -> Iterator[str]:
    """Only the first rank has an input. While it waits for that, it keeps the others patient."""
    if model._native.rank_count() == 1:
        yield from texts
        return
    from heddle._llm_engine import HEARTBEAT_SECONDS

    news: queue.SimpleQueue[list[str]] = queue.SimpleQueue()

    def read() -> None:
        found: list[str] = []
        try:
            found += islice(texts, 1)
        finally:
            news.put(found)

    while True:
        if model._native.rank() == 0:
            threading.Thread(target=read, daemon=True).start()
        first = None
        while first is None:
            if model._native.rank() == 0:
                with contextlib.suppress(queue.Empty):
                    first = news.get(timeout=HEARTBEAT_SECONDS)
            first = json.loads(model._native.broadcast(json.dumps(first)))
        if not first:
            return
        yield first[0]


def chat(model: Model, system: str | None, sampling: dict[str, Any]) -> int:
    history = [] if system is None else [{"role": "system", "content": system}]
    session = model.session()
    # Faults in the flags or in the template show before the first line is typed.
    model.chat([*history, {"role": "user", "content": "Hello"}], stream=True, **sampling)
    for line in from_first_rank(model, lines()):
        asked = [*history, {"role": "user", "content": line}]
        try:
            reply, _ = show(model.chat(asked, stream=True, session=session, **sampling))
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            note(f"error: {error}")
        else:
            history = [*asked, {"role": "assistant", "content": reply}]
    return 0


def serve(arguments: argparse.Namespace) -> int:
    for package in ("jinja2", "starlette", "uvicorn"):
        require(package, "serve")
    from heddle._llm_engine import follow
    from heddle._llm_server import Server, Settings, listen

    if arguments.api_key == "":
        raise ValueError("the API key is empty")
    model = open_model(arguments)
    model.encode("")  # A missing or damaged tokenizer shows now.
    if model._native.rank() != 0:
        follow(model)
        return 0
    name = arguments.name or Path(arguments.file or arguments.model).stem
    room = arguments.batch + arguments.max_queue
    server = Server(model, Settings(name, arguments.api_key, arguments.max_request_bytes, room))
    with listen(arguments.host, arguments.port) as listener:
        host, port = listener.getsockname()[:2]
        if arguments.api_key is None and not ipaddress.ip_address(host).is_loopback:
            note("warning: with no --api-key, whoever reaches this address can use the model")
        note(f"serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        server.run(listener)
    return 0


def discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(command: str, flags: Sequence[str]) -> int:
    arguments = parser_for(command).parse_intermixed_args(flags)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        if command == "serve":
            return serve(arguments)
        model = open_model(arguments)
        if model._native.rank() != 0:
            discard_output()
        sampling = {name: getattr(arguments, name) for name in SAMPLING}
        if command == "chat":
            return chat(model, arguments.system, sampling)
        prompt = arguments.prompt
        if prompt == "-":
            prompt = next(from_first_rank(model, (file.read() for file in [sys.stdin])), "")
        _, was_interrupted = show(model.generate(prompt, stream=True, **sampling))
        return INTERRUPTED if was_interrupted else 0
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python would otherwise fail again, flushing at its exit.
        discard_output()
        return 128 + signal.SIGPIPE
    except Exception as error:  # The libraries for downloads have many kinds.
        note(f"error: {error}")
        return 1
