"""Tokens a second of one streaming client and of four, from `heddle serve` and llama.cpp's server.

    python -m bench.serve model.litertlm --gguf model.gguf --llama-server PATH

Both servers are up throughout, and take turns. Each client has a prompt of its own, which is new in
every round, and the time includes reading it.
"""

import argparse
import contextlib
import http.client
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

TOPICS = ("Rivers", "Bread", "Comets", "Violins", "Glass", "Wolves", "Maps", "Clocks")


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[int]:
    """Starts a server, and gives its port once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                connection = http.client.HTTPConnection("127.0.0.1", port)
                with contextlib.suppress(ConnectionError), contextlib.closing(connection):
                    connection.request("GET", "/health")
                    if connection.getresponse().status == 200:
                        break
                time.sleep(0.1)
            else:
                raise SystemExit(f"this failed: {' '.join(command)}")
            yield port
        finally:
            server.terminate()


def complete(port: int, prompt: str, tokens: int) -> int:
    """How many tokens the server made."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        *_, last, _ = connection.getresponse().read().strip().split(b"\n\n")
    return int(json.loads(last.removeprefix(b"data: "))["usage"]["completion_tokens"])


def rate(port: int, clients: int, tokens: int, turn: int) -> float:
    def run(client: int) -> int:
        prompt = f"{TOPICS[client % len(TOPICS)]}, part {turn} of {clients}. Once upon a time"
        return complete(port, prompt, tokens)

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(run, range(clients))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--gguf", help="the same weights and tokenizer, for llama.cpp")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    commands = {"heddle": [sys.executable, "-m", "heddle", "serve", args.model]}
    if args.gguf:
        slots = ["--parallel", str(args.clients), "--ctx-size", str(1024 * args.clients)]
        commands["llama.cpp"] = [args.llama_server, "--model", args.gguf, *slots]
    with contextlib.ExitStack() as stack:
        ports = {
            name: stack.enter_context(serving([*command, "--threads", args.threads]))
            for name, command in commands.items()
        }
        runs = [(name, clients) for name in ports for clients in (1, args.clients)]
        for name, clients in runs:
            rate(ports[name], clients, 8, 0)
        rounds = [
            {
                (name, clients): rate(ports[name], clients, args.tokens, turn)
                for name, clients in runs
            }
            for turn in range(1, args.rounds + 1)
        ]
    many = ("heddle", args.clients)
    for run in runs:
        median = statistics.median(rates[run] for rates in rounds)
        ratio = statistics.median(rates[many] / rates[run] for rates in rounds)
        comparison = "" if run == many else f"; Heddle's {args.clients} get {ratio:.2f}x that"
        print(f"{run[0]:10} {run[1]} client(s): {median:6.1f} tokens a second{comparison}")


if __name__ == "__main__":
    main()
