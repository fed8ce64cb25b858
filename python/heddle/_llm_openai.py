"""OpenAI's chat completions and completions: what a request asks, and the shape of its reply."""

import json
import os
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from heddle.llm import Model

MOST_CHOICES = 128
MOST_STOPS = 64
MOST_LOGPROBS = 20
LEAST_LOGPROB = -9999.0  # JSON has no infinity.
# What Heddle cannot do, with the values, beside null, that ask for nothing.
UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "audio": (),
    "best_of": (1,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "web_search_options": (),
}
KIND_NAMES = {
    bool: "true or false",
    dict: "an object",
    float: "a number",
    int: "an integer",
    list: "an array",
    str: "a string",
}


def field(body: dict[str, Any], name: str, *kinds: type, default: Any = None) -> Any:
    value = body.get(name)
    if value is None:
        return default
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise ValueError(f"'{name}' is out of range")
    if type(value) not in kinds and not (type(value) is int and float in kinds):
        raise ValueError(f"'{name}' must be {' or '.join(KIND_NAMES[kind] for kind in kinds)}")
    return value


def are_all(kind: type, items: Sequence[object]) -> bool:
    return all(type(item) is kind for item in items)


def chat_prompt(model: Model, body: dict[str, Any]) -> list[int]:
    messages = field(body, "messages", list, default=[])
    if not messages or not are_all(dict, messages):
        raise ValueError("'messages' must be an array of one object or more")
    for message in messages:
        if not field(message, "role", str):
            raise ValueError("a message needs a 'role'")
        if field(message, "content", str, list) is None:
            raise ValueError("a message needs a 'content'")
        if message["role"] == "developer":
            message["role"] = "system"
    return model._text.encode_chat(messages, field(body, "chat_template_kwargs", dict, default={}))


def plain_prompts(model: Model, body: dict[str, Any]) -> list[list[int]]:
    given = field(body, "prompt", str, list, default=[])
    prompts = [given] if isinstance(given, str) or are_all(int, given) else given
    if len(prompts) > MOST_CHOICES:
        raise ValueError(f"a request can have {MOST_CHOICES} prompts at most")
    if not all(type(x) is str or (type(x) is list and x and are_all(int, x)) for x in prompts):
        raise ValueError("'prompt' must be a string, an array of tokens, or an array of those")
    return [model.encode(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]


def logit_bias(body: dict[str, Any]) -> list[tuple[int, float]]:
    biases = field(body, "logit_bias", dict, default={})
    if not all(key.isascii() and key.isdigit() for key in biases):
        raise ValueError("the keys of 'logit_bias' must be token numbers")
    return [(int(key), field(biases, key, float, default=0)) for key in biases]


def top_logprobs(body: dict[str, Any], is_chat: bool) -> int | None:
    """How many of the likeliest tokens to report; None for no log probabilities at all."""
    count: int | None
    if not is_chat:
        count = None if body.get("logprobs") is False else field(body, "logprobs", int)
    elif field(body, "logprobs", bool):
        count = field(body, "top_logprobs", int, default=0)
    elif count := field(body, "top_logprobs", int) or None:
        raise ValueError("'top_logprobs' needs 'logprobs' to be true")
    if not 0 <= (count or 0) <= MOST_LOGPROBS:
        raise ValueError(f"the count of log probabilities must be from 0 to {MOST_LOGPROBS}")
    return count


class Scored(NamedTuple):
    """A token that was made."""

    offset: int  # Of its text in the choice's.
    logprobs: Sequence[tuple[int, float]]  # Its own, and then the likeliest tokens'.


class Completion:
    """One request. Making it raises ValueError for any that the model could not start."""

    def __init__(self, model: Model, name: str, data: bytes, is_chat: bool) -> None:
        try:
            body = json.loads(data)
        except ValueError as error:
            raise ValueError(f"the body is not JSON: {error}") from error
        if not isinstance(body, dict):
            raise ValueError("the body must be a JSON object")
        for key, neutral in UNSUPPORTED.items():
            if body.get(key) not in (None, *neutral):
                raise ValueError(f"'{key}' is not supported")
        self.is_chat = is_chat
        self.is_streamed: bool = field(body, "stream", bool, default=False)
        options = field(body, "stream_options", dict, default={})
        self.streams_usage: bool = field(options, "include_usage", bool, default=False)
        self.echoes: bool = field(body, "echo", bool, default=False) and not is_chat
        self.count: int = field(body, "n", int, default=1)
        self._top_logprobs = top_logprobs(body, is_chat)
        if self.echoes and self._top_logprobs is not None:
            raise ValueError("'logprobs' is not supported with 'echo'")
        self._spelling = model._text.tokenizer.spelling
        self._read_settings(model, body)

        self.prompts = [chat_prompt(model, body)] if is_chat else plain_prompts(model, body)
        if not 1 <= self.count <= MOST_CHOICES // len(self.prompts):
            raise ValueError(f"'n' must be from 1 to {MOST_CHOICES // len(self.prompts)}")
        for prompt in self.prompts:
            model._start(model.session(), prompt)
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": name,
        }
        if is_chat:
            self._head["object"] = "chat.completion" + ".chunk" * self.is_streamed

    def _read_settings(self, model: Model, body: dict[str, Any]) -> None:
        stops = field(body, "stop", str, list, default=[])
        self.stops: list[str] = [stops] if isinstance(stops, str) else stops
        if not are_all(str, self.stops) or "" in self.stops or len(self.stops) > MOST_STOPS:
            raise ValueError(f"'stop' must be up to {MOST_STOPS} strings, none of them empty")
        goes_on = field(body, "ignore_eos", bool, default=False)
        self.stops += [] if goes_on else model._text.stop_strings
        limit = field(body, "max_tokens", int, default=None if self.is_chat else 16)
        top_k = field(body, "top_k", int)
        repeat = field(body, "repeat_penalty", float, default=1)  # llama.cpp's name.
        self._seed = field(body, "seed", int, default=int.from_bytes(os.urandom(8)))
        self._settings = {
            "stop_tokens": [] if goes_on else model._text.stop_tokens,
            "ignores_file_stops": goes_on,
            "temperature": field(body, "temperature", float),
            "top_k": top_k and max(top_k, 0),  # Other servers take -1 for no limit.
            "top_p": field(body, "top_p", float),
            "max_tokens": field(body, "max_completion_tokens", int, default=limit),
            "min_p": field(body, "min_p", float, default=0),
            "logit_bias": logit_bias(body),
            "repetition_penalty": field(body, "repetition_penalty", float, default=repeat),
            "frequency_penalty": field(body, "frequency_penalty", float, default=0),
            "presence_penalty": field(body, "presence_penalty", float, default=0),
            "top_logprobs": self._top_logprobs,
        }
        model._generation(**self._settings, seed=self._seed)

    def settings(self, index: int) -> dict[str, Any]:
        """The arguments of Model._generation for a choice. Each prompt's first has the seed."""
        return self._settings | {"seed": self._seed + index % self.count}

    def _logprobs(self, tokens: Sequence[Scored]) -> dict[str, Any] | None:
        def entry(text: str, logprob: float) -> dict[str, Any]:
            whole = None if "\ufffd" in text else list(text.encode())
            return {"token": text, "logprob": logprob, "bytes": whole}

        if self._top_logprobs is None:
            return None
        rows = [
            [(self._spelling(token), max(logprob, LEAST_LOGPROB)) for token, logprob in x.logprobs]
            for x in tokens
        ]
        if self.is_chat:
            tops = ([entry(*other) for other in row[1:]] for row in rows)
            return {"content": [entry(*row[0]) | {"top_logprobs": next(tops)} for row in rows]}
        return {
            "tokens": [row[0][0] for row in rows],
            "token_logprobs": [row[0][1] for row in rows],
            # Of tokens with one spelling, the chosen one counts, or else the likeliest.
            "top_logprobs": [dict(row) | dict(reversed(row)) for row in rows],
            "text_offset": [x.offset for x in tokens],
        }

    def choice(
        self, index: int, text: str, finish: str | None, tokens: Sequence[Scored] = ()
    ) -> dict[str, Any]:
        choice = {"index": index, "logprobs": self._logprobs(tokens), "finish_reason": finish}
        if not self.is_chat:
            return choice | {"text": text}
        if self.is_streamed:
            return choice | {"delta": {"content": text} if text else {}}
        return choice | {"message": {"role": "assistant", "content": text}}

    def opening(self, index: int) -> dict[str, Any]:
        """A streamed chat's first choice."""
        return self.choice(index, "", None) | {"delta": {"role": "assistant", "content": ""}}

    def reply(self, choices: list[dict[str, Any]], usage: object = None) -> dict[str, Any]:
        """The whole reply, or a chunk of it."""
        has_usage = self.streams_usage or not self.is_streamed
        return self._head | {"choices": choices} | ({"usage": usage} if has_usage else {})

    def usage(self, made: int, reused: int) -> dict[str, Any]:
        read = sum(map(len, self.prompts))
        return {
            "prompt_tokens": read,
            "completion_tokens": made,
            "total_tokens": read + made,
            "prompt_tokens_details": {"cached_tokens": reused},
        }


def error_body(status: int, message: str) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
