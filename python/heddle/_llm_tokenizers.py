"""Hugging Face's tokenizers and SentencePiece behind one interface, which keeps text as text."""

import abc
import importlib
import re
import threading
import uuid
import zlib
from collections.abc import Iterable, Sequence
from typing import Any


def require(package: str, extra: str = "llm") -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"this needs {package}: pip install 'heddle-ml[{extra}]'") from error


class Tokenizer(abc.ABC):
    controls: dict[str, int]  # The tokens that no text may give, by their spelling.
    start: list[int]  # What the library puts before a prompt.
    end: int | None = None
    _unknown: int | None

    @abc.abstractmethod
    def encode(self, parts: Sequence[str | int]) -> list[int]:
        """The tokens of texts and of the control tokens between them."""

    @abc.abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """Leaves out control tokens, and numbers that have no token."""

    @abc.abstractmethod
    def piece(self, token: int) -> str | None: ...

    @abc.abstractmethod
    def number(self, piece: str) -> int | None: ...

    def spelling(self, token: int) -> str:
        """A token's text in the middle of a line, where it keeps its space."""
        before = self.encode(["x"])
        text = self.decode([*before, token]).removeprefix(self.decode(before))
        return text or self.piece(token) or ""

    def _as_text(self, token: int) -> list[int]:
        """A vocabulary may match a control token in text, which is then spelled out."""
        piece = self.piece(token) or ""
        if piece not in self.controls or token == self._unknown:
            return [token]
        numbers: list[int | None] = []
        for letter in piece:
            if letter not in self.controls and (number := self.number(letter)) is not None:
                numbers.append(number)
            else:
                numbers += [self.number(f"<0x{byte:02X}>") for byte in letter.encode()]
        numbers = [self._unknown if number is None else number for number in numbers]
        return [number for number in numbers if number is not None]


class HuggingFace(Tokenizer):
    """The library matches no control token here. Each has a secret alias that it does match, so
    that a whole prompt is still split and normalized in one call, as `transformers` does it."""

    def __init__(self, json: bytes) -> None:
        self._library = require("tokenizers")
        if not (version := self._library.__version__).startswith("0."):
            raise ImportError(
                f"this needs tokenizers<1, not {version}: pip install 'heddle-ml[llm]'"
            )
        try:
            self._impl = self._library.Tokenizer.from_buffer(json)
        except Exception as error:
            raise ValueError(f"the tokenizer is damaged: {error}") from error
        self._impl.no_padding()
        self._impl.no_truncation()
        self._impl.encode_special_tokens = True
        self._added = self._impl.get_added_tokens_decoder()
        self.controls = {token.content: n for n, token in self._added.items() if token.special}
        probe = self._impl.encode("x")
        self.start = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]
        self._unknown = self.number(getattr(self._impl.model, "unk_token", None) or "<unk>")
        self._aliases: dict[int, str] = {}
        self._aliased: dict[int, int] = {}
        self._lock = threading.Lock()

    def _alias(self, token: int) -> str:
        if token not in self._aliases:
            alias, added = f"<{uuid.uuid4().hex}>", self._added[token]
            flags = {name: getattr(added, name) for name in ("lstrip", "rstrip", "normalized")}
            self._impl.add_tokens([self._library.AddedToken(alias, special=False, **flags)])
            self._aliases[token], self._aliased[self._impl.token_to_id(alias)] = alias, token
        return self._aliases[token]

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        with self._lock:
            text = "".join(part if isinstance(part, str) else self._alias(part) for part in parts)
            tokens = []
            for token in self._impl.encode(text, add_special_tokens=False).ids:
                tokens += [self._aliased[token]] if token in self._aliased else self._as_text(token)
            return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        with self._lock:
            known = [token for token in tokens if token >= 0 and token not in self._aliased]
            return str(self._impl.decode(known, skip_special_tokens=True))

    def piece(self, token: int) -> str | None:
        return self._impl.id_to_token(token) if token >= 0 else None

    def number(self, piece: str) -> int | None:
        number: int | None = self._impl.token_to_id(piece)
        return number


class SentencePiece(Tokenizer):
    """Turn markers are often "user-defined" pieces, like ordinary tags. Those in `markup` count as
    control tokens."""

    def __init__(self, model: bytes, markup: Iterable[str]) -> None:
        self._impl = require("sentencepiece").SentencePieceProcessor()
        try:
            self._impl.LoadFromSerializedProto(model)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"the tokenizer is damaged: {error}") from error
        self._unknown = self._impl.unk_id()
        self._size = self._impl.vocab_size()
        flags = self._impl.is_control(list(range(self._size)))
        self.controls = {self._impl.id_to_piece(n): n for n, flag in enumerate(flags) if flag}
        for tag in re.findall(r"<[^<>\s]+>|\[/?[A-Z_]+\]", "\n".join(markup)):
            if (number := self.number(tag)) is not None:
                self.controls[tag] = number
        self.start = [self._impl.bos_id()] if self._impl.bos_id() >= 0 else []
        self.end = self._impl.eos_id() if self._impl.eos_id() >= 0 else None

    def encode(self, parts: Sequence[str | int]) -> list[int]:
        tokens = []
        for part in parts:
            if isinstance(part, int):
                tokens.append(part)
            else:
                tokens += [n for token in self._impl.encode(part) for n in self._as_text(token)]
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        shown = [n for n in tokens if (piece := self.piece(n)) and piece not in self.controls]
        return str(self._impl.decode(shown)) if shown else ""

    def piece(self, token: int) -> str | None:
        return self._impl.id_to_piece(token) if 0 <= token < self._size else None

    def number(self, piece: str) -> int | None:
        number: int = self._impl.piece_to_id(piece)
        return None if number == self._unknown else number


def inflate(section: bytes) -> bytes:
    """The tokenizer.json in a container's section."""
    size, stream = int.from_bytes(section[:8], "little"), zlib.decompressobj()
    try:
        json = stream.decompress(section[8:], min(size, 1 << 30) + 1)
    except zlib.error as error:
        raise ValueError(f"the tokenizer is damaged: {error}") from error
    if len(json) != size or not stream.eof:
        raise ValueError(f"the tokenizer is damaged: it does not have the {size} bytes it claims")
    return json
