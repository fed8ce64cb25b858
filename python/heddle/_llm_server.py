"""`heddle serve`: a language model behind OpenAI's interface, on Starlette and Uvicorn."""

import asyncio
import contextlib
import hmac
import json
import socket
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from heddle._llm_engine import Engine, Event
from heddle._llm_openai import Completion, Scored, error_body
from heddle.llm import Model

BODY_SECONDS = 60
SHUTDOWN_SECONDS = 5


@dataclass(frozen=True)
class Settings:
    name: str
    api_key: str | None
    max_request_bytes: int
    max_requests: int  # That run or wait.


def respond(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII, since a message may quote half a surrogate pair.
    return Response(json.dumps(body), status, headers, "application/json")


async def refuse(_: Request, error: Any) -> Response:
    return respond(error_body(error.status_code, error.detail), error.status_code, error.headers)


class Choice:
    """One of the sequences that a request asks for, as text."""

    def __init__(self, model: Model, completion: Completion, index: int) -> None:
        self.index = index
        self.prompt = completion.prompts[index // completion.count]
        self.unsent = model.decode(self.prompt) if completion.echoes else ""
        self.finish: str | None = None
        self.made = self.reused = 0
        self._completion = completion
        self._scored: list[Scored] = []
        self._reader = model._text.reader(self.prompt, completion.stops)

    def take(self, event: Event) -> None:
        self.reused = event.reused
        if event.token is not None:
            self.made += 1
            if event.logprobs:
                self._scored.append(Scored(self._reader.length, event.logprobs))
            self.unsent += self._reader.add(event.token)
        if event.finish and not self._reader.has_stopped:
            self.unsent += self._reader.flush()
        if self._reader.has_stopped or event.finish:
            self.finish = "stop" if self._reader.has_stopped or event.finish == 1 else "length"

    def news(self, finish: str | None) -> dict[str, Any]:
        """What has not been sent yet, as a choice of a reply."""
        news = self._completion.choice(self.index, self.unsent, finish, self._scored)
        self.unsent, self._scored = "", []
        return news


class Reply(Response):
    """Owns a request's sequences, and frees them however it ends."""

    def __init__(self, model: Model, engine: Engine, completion: Completion, room: int) -> None:
        self._engine = engine
        self._completion = completion
        self._room = room
        count = len(completion.prompts) * completion.count
        self._choices = [Choice(model, completion, index) for index in range(count)]
        self._has_news = asyncio.Event()
        self._error: str | None = None
        self._is_abandoned = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self._choices) > self._room:
            raise HTTPException(400, f"a request can ask for at most {self._room} choices")
        if len(self._engine) + len(self._choices) > self._room:
            reason = f"the queue is full: at most {self._room} sequences may run or wait"
            raise HTTPException(429, reason, {"Retry-After": "1"})
        numbers = [
            self._engine.add(x.prompt, self._completion.settings(x.index), partial(self._hear, x))
            for x in self._choices
        ]
        watcher = asyncio.create_task(self._watch(receive))
        try:
            if self._completion.is_streamed:
                await self._stream(send)
            else:
                await (await self._whole())(scope, receive, send)
        finally:
            watcher.cancel()
            for number in numbers:
                self._engine.cancel(number)

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._is_abandoned = True
        self._has_news.set()

    def _hear(self, choice: Choice, event: Event) -> None:
        choice.take(event)
        self._error = self._error or event.error
        if choice.finish:
            self._engine.cancel(event.number)
        if self._completion.is_streamed or choice.finish or self._error:
            self._has_news.set()

    async def _wait(self) -> bool:
        """Gives whether the reply can go on."""
        await self._has_news.wait()
        self._has_news.clear()
        return self._error is None and not self._is_abandoned

    def _usage(self) -> dict[str, Any]:
        reused = sum(choice.reused for choice in self._choices[:: self._completion.count])
        return self._completion.usage(sum(choice.made for choice in self._choices), reused)

    async def _whole(self) -> Response:
        while not all(choice.finish for choice in self._choices):
            if not await self._wait():
                return respond(error_body(500, self._error or "the client has gone"), 500)
        choices = [choice.news(choice.finish) for choice in self._choices]
        return respond(self._completion.reply(choices, self._usage()))

    async def _stream(self, send: Send) -> None:
        async def write(chunks: list[Any], end: str = "") -> None:
            text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + end
            await send({"type": "http.response.body", "body": text.encode(), "more_body": not end})

        completion, unfinished = self._completion, self._choices
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if completion.is_chat:
            await write([completion.reply([completion.opening(x.index)]) for x in unfinished])
        while unfinished and await self._wait():
            chunks = []
            for choice in unfinished:
                if choice.unsent:
                    chunks.append(choice.news(None))
                if choice.finish:
                    chunks.append(choice.news(choice.finish))
            unfinished = [choice for choice in unfinished if not choice.finish]
            await write([completion.reply([chunk]) for chunk in chunks])
        last = [completion.reply([], self._usage())] if completion.streams_usage else []
        await write([error_body(500, self._error)] if self._error else last, "data: [DONE]\n\n")


class Server:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model = model
        self._settings = settings
        now = int(time.time())
        self._card = {"id": settings.name, "object": "model", "created": now, "owned_by": "heddle"}
        routes = [
            Route("/v1/chat/completions", partial(self._complete, is_chat=True), methods=["POST"]),
            Route("/v1/completions", partial(self._complete, is_chat=False), methods=["POST"]),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._show_model),
            Route("/health", self._show_health),
        ]
        app = Starlette(
            routes=routes, exception_handlers={HTTPException: refuse}, lifespan=self._lifespan
        )
        config = uvicorn.Config(
            app, log_level="warning", ws="none", timeout_graceful_shutdown=SHUTDOWN_SECONDS
        )
        self._web = uvicorn.Server(config)

    def run(self, listener: socket.socket) -> None:
        """Serves until a signal comes, or the scheduler fails."""
        self._web.run([listener])
        if self._engine.failure is not None:
            raise self._engine.failure

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        self._engine = Engine(self._model, partial(setattr, self._web, "should_exit", True))
        with contextlib.closing(self._engine):
            yield

    def _authorize(self, request: Request) -> None:
        if self._settings.api_key is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.encode("latin-1"), self._settings.api_key.encode())
        if not is_right or scheme.lower() != "bearer":
            raise HTTPException(401, "the API key is wrong", {"WWW-Authenticate": "Bearer"})

    async def _read(self, request: Request) -> bytes:
        most, body = self._settings.max_request_bytes, bytearray()
        try:
            async with (
                asyncio.timeout(BODY_SECONDS),
                contextlib.aclosing(request.stream()) as parts,
            ):
                async for part in parts:
                    body += part
                    if len(body) > most:
                        raise HTTPException(413, f"a request can have {most} bytes at most")
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the body did not arrive", {"Connection": "close"}) from None
        return bytes(body)

    async def _complete(self, request: Request, is_chat: bool) -> Response:
        self._authorize(request)
        body = await self._read(request)
        try:
            completion = Completion(self._model, self._settings.name, body, is_chat)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        except RecursionError:
            raise HTTPException(400, "the body is nested too deeply") from None
        return Reply(self._model, self._engine, completion, self._settings.max_requests)

    async def _list_models(self, request: Request) -> Response:
        self._authorize(request)
        return respond({"object": "list", "data": [self._card]})

    async def _show_model(self, request: Request) -> Response:
        self._authorize(request)
        if request.path_params["name"] != self._settings.name:
            raise HTTPException(404, f"the only model is '{self._settings.name}'")
        return respond(self._card)

    async def _show_health(self, _: Request) -> Response:
        return respond({"status": "ok", "sequences": len(self._engine)})


def listen(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family)
    # Connections inherit this. Without it, a token would wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
