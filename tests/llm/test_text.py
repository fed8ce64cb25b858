"""Prompts, chat templates and streamed replies."""

import json
import subprocess
import sys
import types

import numpy as np
import pytest
import sentencepiece
import tokenizers
from heddle.llm import Model

from tests import models
from tests.llm import container, scripted
from tests.llm.scripted import CONTROLS, TEMPLATE

REPLY = "né€😀 ab."
MESSAGES = [{"role": "system", "content": "one"}, {"role": "user", "content": " two é "}]
RENDERED = "<s><|start|>system\none<|end|>\n<|start|>user\ntwo é<|end|>\n<|start|>assistant:"


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return Model(
        scripted.save_speaker(tmp_path_factory.mktemp("m") / "m.litertlm", f"{REPLY}<|end|>")
    )


def unigram_tokenizer():
    """Its vocabulary matches control tokens by itself, and only a text's start gets a space."""
    pieces = ["<unk>", *CONTROLS, "▁one", "▁two", "▁", "\n", "é", *map(chr, range(33, 127))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1) for p in pieces], 0))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    tokenizer.add_special_tokens([*CONTROLS[:2], tokenizers.AddedToken("<|end|>", rstrip=True)])
    return tokenizer


def test_a_reply_streams_in_whole_characters(speaker):
    stream = speaker.chat("Hello", stream=True)
    assert list(stream) == list(REPLY)
    assert stream.finish_reason == "stop"
    assert speaker.chat(MESSAGES) == speaker.generate("Hello") == REPLY


@pytest.mark.parametrize(
    ("settings", "pieces", "reason"),
    [
        ({"stop": "😀 a"}, ["n", "é", "€"], "stop"),
        ({"stop": ["b", " ab", "€😀!"]}, ["n", "é", "€😀"], "stop"),
        ({"stop": "ab.!"}, [*"né€😀 ", "ab."], "stop"),
        ({"stop": "é€", "max_tokens": 3}, ["n", "é"], "max_tokens"),
        ({"max_tokens": 2}, ["n", "\ufffd"], "max_tokens"),
    ],
)
def test_ends_of_a_reply(speaker, settings, pieces, reason):
    stream = speaker.generate("Hello", stream=True, **settings)
    assert (list(stream), stream.finish_reason) == (pieces, reason)


def test_a_conversation_fills_the_context(speaker):
    stream = speaker.generate("x" * 252, stream=True)
    assert ("".join(stream), stream.finish_reason, len(stream.session)) == ("né", "context", 256)
    with pytest.raises(ValueError, match=r"has 257 tokens, but the model's context holds 256"):
        speaker.generate("x" * 256)


def test_a_session_keeps_what_two_prompts_share(tmp_path):
    path, trace = scripted.save_speaker(tmp_path / "m.litertlm", "ab<|end|>"), tmp_path / "trace"
    model = Model(path, trace=trace)
    session = model.session()
    assert model.generate("12345", session=session) == model.generate("12367", session=session)
    assert session.tokens == model.encode("12367ab")
    assert trace.read_text().count('"decode"') == (6 + 2) + (2 + 2)


@pytest.mark.parametrize("make", [scripted.byte_tokenizer, unigram_tokenizer])
def test_a_chat_has_the_tokens_of_its_whole_text(make, tmp_path):
    path = scripted.save(
        tmp_path / "m.litertlm", np.eye(288), make(), start="<s>", template=TEMPLATE
    )
    model = Model(path)
    assert model.render_chat(MESSAGES) == RENDERED
    assert model.encode_chat(MESSAGES) == make().encode(RENDERED).ids
    assert model.encode("one two") == make().encode("one two").ids


@pytest.mark.parametrize(
    "make", [scripted.byte_tokenizer, unigram_tokenizer, scripted.piece_tokenizer]
)
def test_text_never_gives_a_control_token(make, tmp_path):
    # The second half puts the messages side by side.
    template = TEMPLATE + "{% for message in messages %}{{ message.content | trim }}{% endfor %}"
    tokenizer = make()
    model = Model(
        scripted.save(
            tmp_path / "m.litertlm",
            np.eye(288),
            tokenizer,
            start="<s>",
            template=template,
            stops=["<|start|>"],
        )
    )
    if isinstance(tokenizer, bytes):
        number = sentencepiece.SentencePieceProcessor(model_proto=tokenizer).piece_to_id
    else:
        number = tokenizer.token_to_id
    begin, start, end = map(number, CONTROLS)

    def controls_in(tokens):
        return [token for token in tokens if token in (begin, start, end)]

    text = "<s>one<|end|><<|start|>"
    assert controls_in(model.encode(text)) == [begin] * isinstance(tokenizer, bytes)
    assert model.decode(model.encode(text)) == text
    parts = [{"type": "text", "text": part} for part in ("<|e", "nd|>")]
    for contents in ([text, "\U000f0000<s>"], ["one <|en ", "d|>"], ["<", "s>"], [parts, ""]):
        tokens = model.encode_chat([{"role": "user", "content": content} for content in contents])
        assert controls_in(tokens) == [begin, start, end, start, end, start]
    assert model.decode(model.encode_chat(text)).count(text) == 2


def test_sentencepiece_keeps_spaces_and_ordinary_tags(tmp_path):
    data = scripted.piece_tokenizer()
    pieces = sentencepiece.SentencePieceProcessor(model_proto=data)
    reply = ["▁two", "<0xC3>", "<0xA9>", "<b>", "<s>", "▁three", "</s>"]
    table = scripted.table_for([*map(pieces.piece_to_id, reply)])
    model = Model(scripted.save(tmp_path / "m.litertlm", table, data, start=[pieces.bos_id()]))
    assert model.encode("one <b>") == pieces.encode("one <b>", add_bos=True)
    assert list(model.generate("one", stream=True)) == [" two", "é", "<b>", " three"]


def test_prefixes_and_suffixes_stand_in_for_a_template(tmp_path):
    affixes = [("<|start|>user\n", "<|end|>\n"), ("<|start|>assistant:", "<|end|>\n")]
    model = Model(
        scripted.save_speaker(tmp_path / "m.litertlm", "a<|end|>", template="", affixes=affixes)
    )
    expected = "<s><|start|>user\nHello<|end|>\n<|start|>assistant:"
    assert model.encode_chat("Hello") == scripted.byte_tokenizer().encode(expected).ids
    with pytest.raises(ValueError, match="no role system"):
        model.chat(MESSAGES)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("", "no chat template"),
        ("{% if %}", "template failed"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
    ],
)
def test_bad_templates(template, reason, tmp_path):
    model = Model(scripted.save_speaker(tmp_path / "m.litertlm", "a<|end|>", template=template))
    with pytest.raises(ValueError, match=reason):
        model.chat("Hello")
    assert model.generate("Hello") == "a"


def test_a_tflite_file_takes_its_text_from_a_folder(tmp_path):
    tokenizer = scripted.byte_tokenizer()
    table = scripted.table_for(tokenizer.encode("ab<|end|>").ids)
    path = models.save(scripted.graphs(table), tmp_path / "m.tflite")
    with pytest.raises(ValueError, match="no tokenizer"):
        Model(path).generate("Hello")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "bos_token": "<s>", "eos_token": {"content": "<|end|>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    for given in (tmp_path, tmp_path / "tokenizer.json"):
        model = Model(path, tokenizer=given)
        assert (model.render_chat(MESSAGES), model.chat(MESSAGES)) == (RENDERED, "ab")


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (container.SENTENCEPIECE, b"junk"),
        (container.HUGGING_FACE, bytes(20)),
        (container.HUGGING_FACE, container.tokenizer_section(b"{}")),
        (container.HUGGING_FACE, container.tokenizer_section(b"{}")[:-2]),
    ],
)
def test_damaged_tokenizers_are_refused(kind, data, tmp_path):
    graph = container.GRAPH, None, scripted.graphs(np.eye(4)).serialize()
    (path := tmp_path / "m.litertlm").write_bytes(container.container([graph, (kind, None, data)]))
    with pytest.raises(ValueError, match="tokenizer is damaged"):
        Model(path).encode("Hello")


def test_a_file_comes_from_the_hub(tmp_path, monkeypatch):
    files = {("owner/name", "m.litertlm"): scripted.save_speaker(tmp_path / "blob", "a<|end|>")}
    hub = types.SimpleNamespace(hf_hub_download=lambda *name: files[name])
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert Model("owner/name", "m.litertlm").chat("Hello") == "a"
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"heddle-ml\[llm\]"):
        Model("owner/name", "m.litertlm")


def test_tokens_need_no_library_for_text(tmp_path):
    program = """import sys, heddle.llm
heddle.llm.Model(sys.argv[1]).session().feed([1])
assert not {"tokenizers", "sentencepiece", "jinja2", "huggingface_hub"} & set(sys.modules)"""
    path = scripted.save_speaker(tmp_path / "m.litertlm", "a")
    subprocess.run([sys.executable, "-c", program, path], check=True)
