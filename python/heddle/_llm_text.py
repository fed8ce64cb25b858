"""Between text and a language model's tokens: prompts, chat templates, and replies as they come."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from heddle import _native
from heddle._llm_tokenizers import HuggingFace, SentencePiece, Tokenizer, inflate, require

Messages = str | Sequence[Mapping[str, Any]]

# For files that have a prefix and a suffix for each role, in place of a template.
AFFIX_TEMPLATE = """\
{% for message in messages %}
{% if message.role not in affixes %}
{{ raise_exception("the model has no role " ~ message.role) }}
{%- endif %}
{{ affixes[message.role][0] ~ message.content ~ affixes[message.role][1] }}
{%- endfor %}
{{ affixes.assistant[0] if affixes.assistant }}"""

# Unicode's private use planes.
PRIVATE_CHARACTERS = range(0xF0000, 0x110000)


def read_tokenizer(path: Path) -> tuple[bool, bytes, dict[str, Any]]:
    """Whether it is SentencePiece's, its bytes, and what the files beside it say of the model."""
    if path.is_dir():
        path /= "tokenizer.json" if (path / "tokenizer.json").exists() else "tokenizer.model"
    config, template = map(path.with_name, ("tokenizer_config.json", "chat_template.jinja"))
    settings = json.loads(config.read_bytes()) if config.exists() else {}
    start, end = (settings.get(name) or "" for name in ("bos_token", "eos_token"))
    start, end = (token["content"] if isinstance(token, dict) else token for token in (start, end))
    source = template.read_text("utf-8") if template.exists() else settings.get("chat_template")
    if isinstance(source, list):
        source = {item["name"]: item["template"] for item in source}.get("default")
    facts = {"template": source, "stops": [end] if end else [], "bos_token": start}
    return path.suffix != ".json", path.read_bytes(), facts


def compile_template(source: str) -> Any:
    """With the settings and names that `transformers` gives its templates."""

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    def to_json(value: object, ensure_ascii: bool = False, **settings: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **settings)

    environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
    # These tags only mark the assistant's text for training.
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", source))


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, item) for item in value]
    return value


def is_text(part: Any) -> bool:
    is_marked = isinstance(part, Mapping) and part.get("type") == "text"
    return is_marked and isinstance(part.get("text"), str)


def with_plain_content(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(message, Mapping) or "role" not in message:
        raise ValueError(f'a message is {{"role": ..., "content": ...}}, not {message!r}')
    parts = message.get("content")
    if not isinstance(parts, list | tuple):
        return message
    if not all(map(is_text, parts)):
        raise ValueError("a message's content can only be text")
    return {**message, "content": "".join(part["text"] for part in parts)}


class Text:
    def __init__(self, model: _native.LanguageModel, tokenizer_path: str | None) -> None:
        facts = model.metadata()
        if tokenizer_path is not None:
            is_pieces, data, beside = read_tokenizer(Path(tokenizer_path))
            if facts["affixes"]:
                del beside["template"]
            facts |= {name: value for name, value in beside.items() if not facts.get(name)}
        elif section := model.tokenizer():
            is_pieces, data = section[0], section[1] if section[0] else inflate(section[1])
        else:
            raise ValueError("the model has no tokenizer: name one with --tokenizer or tokenizer=")
        self._source: str = facts["template"] or (AFFIX_TEMPLATE if facts["affixes"] else "")
        self._affixes = facts["affixes"]

        markup: list[Any] = [facts["template"], facts["start"], *facts["stops"]]
        markup += [affix for both in self._affixes.values() for affix in both]
        texts = [text for text in markup if isinstance(text, str)]
        self.tokenizer: Tokenizer = SentencePiece(data, texts) if is_pieces else HuggingFace(data)
        spellings = sorted(self.tokenizer.controls, key=len, reverse=True)
        # The test of the first character spares most places the long list.
        firsts = "".join(re.escape(first) for first in {text[0] for text in spellings})
        choice = f"(?=[{firsts}])(?:{'|'.join(map(re.escape, spellings))})" if firsts else "(?!)"
        self._control = re.compile(f"({choice})")
        self._control_start = re.compile(f"(?={choice})")
        self._control_prefixes = {text[:n] for text in spellings for n in range(1, len(text))}
        self._longest_control = len(spellings[0]) if spellings else 0

        start = facts["start"] or (self.tokenizer.start if tokenizer_path else [])
        self._start: list[int] = self._encode_markup(start) if isinstance(start, str) else start
        # The exporter also names a start token that only the chat template writes.
        self._plain_start = self._start if is_pieces else self.tokenizer.start
        self._bos_token = facts.get("bos_token") or self._spell(self._start)
        self._read_stops(facts["stops"] or [[n] for n in [self.tokenizer.end] if n is not None])

    def _spell(self, tokens: Sequence[int]) -> str:
        return "".join(self.tokenizer.piece(token) or "" for token in tokens)

    def _read_stops(self, stops: Sequence[str | list[int]]) -> None:
        self.stop_tokens: list[int] = []
        self.stop_strings: list[str] = []
        texts = [stop for stop in stops if isinstance(stop, str) and stop]
        for text in texts:
            # The exporter also lists each one after a full stop and the like, which is the reply's.
            if text[1:] in texts:
                continue
            if control := self._control.match(text.lstrip()):
                self.stop_tokens.append(self.tokenizer.controls[control[0]])
            else:
                self.stop_strings.append(text)
        for numbers in (stop for stop in stops if isinstance(stop, list)):
            if len(numbers) == 1:
                self.stop_tokens += numbers
            elif self._spell(numbers[:1]) in self.tokenizer.controls:
                self.stop_tokens.append(numbers[0])
            elif text := self.tokenizer.decode(numbers):
                self.stop_strings.append(text)

    def _encode_markup(self, text: str, letters: Mapping[int, str] | None = None) -> list[int]:
        """Text in which a control token's spelling is that token, until `letters` are put back."""
        text.encode()  # Lone surrogates get a clearer error here than from the libraries.
        parts = [
            self.tokenizer.controls[part] if position % 2 else part.translate(letters or {})
            for position, part in enumerate(self._control.split(text))
        ]
        return self.tokenizer.encode(parts)

    def encode(self, text: str) -> list[int]:
        text.encode()
        return self._plain_start + self.tokenizer.encode([text]) or list(self._start)

    @cached_property
    def _template(self) -> Any:
        return compile_template(self._source)

    def render(self, messages: Messages, variables: Mapping[str, object]) -> str:
        return self._render(self._inputs(messages, variables))

    def _inputs(self, messages: Messages, variables: Mapping[str, object]) -> dict[str, object]:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if not messages:
            raise ValueError("there is no message to reply to")
        return {**variables, "messages": [with_plain_content(message) for message in messages]}

    def _render(self, inputs: Mapping[str, object]) -> str:
        if not self._source:
            raise ValueError("the model has no chat template, so it can only continue a text")
        end = self.stop_tokens[:1] if self.tokenizer.end is None else [self.tokenizer.end]
        names = {"bos_token": self._bos_token, "eos_token": self._spell(end)}
        names |= {"add_generation_prompt": True, "affixes": self._affixes}
        require("jinja2")
        try:
            return str(self._template.render(names | dict(inputs)))
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ValueError(f"the chat template failed: {error}") from error

    def encode_chat(self, messages: Messages, variables: Mapping[str, object]) -> list[int]:
        """While the template runs, the first letter of each control token that the caller's strings
        spell, or begin to spell at their end, is a character that nothing else uses."""
        inputs = self._inputs(messages, variables)
        used = set(self._source)

        def note(text: str) -> str:
            used.update(text)
            return text

        map_strings(note, inputs)
        unused = (letter for letter in map(chr, PRIVATE_CHARACTERS) if letter not in used)
        stand_ins: dict[str, str] = {}

        def disguise(text: str) -> str:
            letters, end = list(text), len(text.rstrip())
            tail = range(max(0, end - self._longest_control), end)
            places = {match.start() for match in self._control_start.finditer(text)}
            for at in places | {at for at in tail if text[at:end] in self._control_prefixes}:
                if text[at] not in stand_ins and not stand_ins.setdefault(
                    text[at], next(unused, "")
                ):
                    raise ValueError("the messages hold every private-use character")
                letters[at] = stand_ins[text[at]]
            return "".join(letters)

        rendered = self._render(map_strings(disguise, inputs))
        tokens = self._encode_markup(rendered, {ord(new): old for old, new in stand_ins.items()})
        return tokens if tokens[: len(self._start)] == self._start else self._start + tokens

    def reader(self, prompt: Sequence[int], stops: Sequence[str]) -> "Reader":
        return Reader(self.tokenizer, prompt, stops)


class Reader:
    """Turns tokens into text as they come. It holds back half a character, and what may become a
    stop string."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self.has_stopped = False
        self.length = 0  # Of the text so far, held back or not.
        self._decode = tokenizer.decode
        self._stops = stops
        self._held = ""
        # A token's text depends on what precedes it: a first word loses its space.
        tails = (list(prompt[-count:]) for count in range(1, 5))
        self._before = next((tail for tail in tails if "\ufffd" not in self._decode(tail)), [])
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._pending_text()
        if not text or text.endswith("\ufffd"):
            return ""
        self._before, self._pending = self._pending, []
        self.length += len(text)
        return self._release(text, is_last=False)

    def flush(self) -> str:
        return self._release(self._pending_text(), is_last=True)

    def _pending_text(self) -> str:
        before, both = self._decode(self._before), self._decode(self._before + self._pending)
        # One stray byte can spoil the characters that were decoded with it.
        return both[len(before) :] if both.startswith(before) else self._decode(self._pending)

    def _release(self, text: str, is_last: bool) -> str:
        text = self._held + text
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(found)]
        stops = () if is_last else self._stops
        starts = (at for at in range(len(text)) for stop in stops if stop.startswith(text[at:]))
        cut = next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]
