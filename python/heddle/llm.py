"""Language models: `.litertlm` files, and `.tflite` files with prefill and decode signatures.

from heddle.llm import Model

model = Model("model.litertlm", threads=2)
for text in model.chat("Why is the sky blue?", stream=True):
    print(text, end="", flush=True)

Sessions work in token numbers, and need only NumPy. Text needs the extra `heddle-ml[llm]`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from heddle import _native
from heddle._context import option_text

if TYPE_CHECKING:
    from heddle._llm_text import Text

__all__ = ["Model", "Sampling", "Session", "Stream"]

Messages = str | Sequence[Mapping[str, Any]]


class Sampling(TypedDict, total=False):
    """What is left out, or None, is as the file says. With no seed, each call draws a new one."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    max_tokens: int | None
    min_p: float
    logit_bias: Mapping[int, float]
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float


def _numbers(tokens: Iterable[int]) -> list[int]:
    if isinstance(tokens, str | bytes):
        raise TypeError("expected token numbers: Model.encode gives those of a text")
    numbers = list(map(index, tokens))
    if (widest := max(numbers, key=abs, default=0)).bit_length() > 31:
        raise ValueError(f"there is no token {widest}")
    return numbers


class Model:
    """Compiles the model, or finds it in the cache. Threads may share one.

    With `file`, `path` is the name of a Hugging Face repository that holds it. `tokenizer` replaces
    the model's own: a tokenizer.json, a SentencePiece model, or a folder that holds one. `options`
    are Heddle's, such as `exact=True`. It uses every core unless `threads` is given.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        file: str | None = None,
        *,
        threads: int | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        _batch: int = 1,
        **options: object,
    ) -> None:
        if tokenizer is not None:
            os.stat(tokenizer)
        if file is not None:
            from heddle._llm_tokenizers import require

            path = require("huggingface_hub").hf_hub_download(os.fspath(path), file)
        if threads is not None:
            options["threads"] = threads
        settings = [(name, option_text(name, value)) for name, value in options.items()]
        self._native = _native.LanguageModel(os.fsencode(path), settings, _batch)
        self._tokenizer_path = None if tokenizer is None else os.path.abspath(tokenizer)

    @property
    def context_length(self) -> int:
        """The most tokens that a session holds."""
        return self._native.context_length()

    @property
    def vocabulary_size(self) -> int:
        return self._native.vocabulary_size()

    @cached_property
    def _text(self) -> Text:
        from heddle._llm_text import Text

        return Text(self._native, self._tokenizer_path)

    def session(self) -> Session:
        """An empty sequence, whose cache takes memory as it fills."""
        return Session(self, self._native.session())

    def encode(self, text: str) -> list[int]:
        """A prompt's tokens, after a start token if one is due. Text is never a control token."""
        return self._text.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of all but the control tokens."""
        return self._text.tokenizer.decode(_numbers(tokens))

    def render_chat(self, messages: Messages, **variables: object) -> str:
        """What the chat template makes of the messages, up to the start of the reply."""
        return self._text.render(messages, variables)

    def encode_chat(self, messages: Messages, **variables: object) -> list[int]:
        """The tokens of `render_chat`. Only the template's own text gives control tokens."""
        return self._text.encode_chat(messages, variables)

    @overload
    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        stream: Literal[False] = False,
        stop: str | Iterable[str] = (),
        session: Session | None = None,
        **sampling: Unpack[Sampling],
    ) -> str: ...
    @overload
    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        stream: Literal[True],
        stop: str | Iterable[str] = (),
        session: Session | None = None,
        **sampling: Unpack[Sampling],
    ) -> Stream: ...
    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        stream: bool = False,
        stop: str | Iterable[str] = (),
        session: Session | None = None,
        **sampling: Unpack[Sampling],
    ) -> str | Stream:
        """Continues a text or a list of tokens, up to a stop token, a `stop` string or a limit.

        The prompt replaces the tokens of `session`, and what both begin with is not computed again.
        """
        text = self._text
        stops = [stop] if isinstance(stop, str) else list(stop)
        if "" in stops:
            raise ValueError("a stop string cannot be empty")
        if session is None:
            session = self.session()
        elif session.model is not self:
            raise ValueError("the session belongs to another model")
        generation = self._generation(text.stop_tokens, **sampling)
        self._start(session, prompt)
        result = Stream(session, generation, [*stops, *text.stop_strings])
        return result if stream else "".join(result)

    def chat(
        self, messages: Messages, *, variables: Mapping[str, object] | None = None, **settings: Any
    ) -> Any:
        """Replies to a user's text, or to a list of {"role": ..., "content": ...}.

        `variables` go to the chat template. The other settings, and the result, are `generate`'s.
        """
        return self.generate(self.encode_chat(messages, **(variables or {})), **settings)

    def _start(self, session: Session, prompt: str | Iterable[int]) -> None:
        tokens = self.encode(prompt) if isinstance(prompt, str) else _numbers(prompt)
        if not tokens:
            raise ValueError("the prompt is empty, and the model has no start token")
        session._native.assign(tokens)

    def _generation(
        self,
        stop_tokens: Iterable[int],
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        min_p: float = 0,
        logit_bias: Mapping[int, float] | Iterable[tuple[int, float]] = (),
        repetition_penalty: float = 1,
        frequency_penalty: float = 0,
        presence_penalty: float = 0,
        ignores_file_stops: bool = False,
        top_logprobs: int | None = None,
    ) -> _native.Generation:
        if seed is None:
            seed = int.from_bytes(os.urandom(8))
            if self._native.rank_count() > 1:
                seed = int(self._native.broadcast(str(seed)))
        seed = index(seed) % 2**64
        top_k = top_k and min(top_k, self.vocabulary_size)
        max_tokens = max_tokens and min(max_tokens, self.context_length)
        biases = dict(logit_bias)
        return self._native.generation(
            temperature,
            top_k,
            top_p,
            seed,
            max_tokens,
            _numbers(stop_tokens),
            ignores_file_stops,
            dict(zip(_numbers(biases), biases.values(), strict=True)),
            repetition_penalty,
            frequency_penalty,
            presence_penalty,
            min_p,
            top_logprobs,
        )


class Session:
    """A sequence of tokens and its cache, from `Model.session`. For one thread at a time."""

    def __init__(self, model: Model, native: _native.LanguageSession) -> None:
        self.model = model
        self._native = native

    def __len__(self) -> int:
        return self._native.length()

    @property
    def tokens(self) -> list[int]:
        return self._native.tokens()

    def feed(self, tokens: Iterable[int]) -> NDArray[np.float32]:
        """Appends tokens, and gives the logits that follow the session's last one.

        After an error or an interrupt, the session has the tokens that it had before.
        """
        return self._native.feed(_numbers(tokens))

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        self._native.rewind(length)

    def fork(self) -> Session:
        """An independent session with the same tokens."""
        return Session(self.model, self._native.fork())

    def generate(
        self, *, stop_tokens: Iterable[int] = (), **sampling: Unpack[Sampling]
    ) -> Iterator[int]:
        """Samples tokens and appends each, up to a stop token, which is left out, or a limit."""
        generation = self.model._generation(stop_tokens, **sampling)
        return iter(lambda: generation.next(self._native), None)


class Stream(Iterator[str]):
    """A reply in pieces of whole characters. Nothing is computed until the next one is asked for.

    At the end, `finish_reason` is "stop", "max_tokens" or "context".
    """

    def __init__(self, session: Session, generation: _native.Generation, stops: list[str]) -> None:
        self.session = session
        self.finish_reason: str | None = None
        self._generation = generation
        self._reader = session.model._text.reader(session.tokens, stops)

    def __next__(self) -> str:
        while self.finish_reason is None:
            token = self._generation.next(self.session._native)
            piece = self._reader.flush() if token is None else self._reader.add(token)
            if self._reader.has_stopped:
                self.finish_reason = "stop"
            elif token is None:
                self.finish_reason = ("stop", "max_tokens", "context")[
                    self._generation.finish() - 1
                ]
            if piece:
                return piece
        raise StopIteration
