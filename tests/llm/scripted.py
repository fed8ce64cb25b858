"""A model whose logits depend on the last token alone, so that a test can dictate its replies."""

import io
from itertools import pairwise

import numpy as np
import sentencepiece
import tokenizers

from tests.llm import container, tiny
from tests.tflite_builder import Model

CONTROLS = ["<s>", "<|start|>", "<|end|>"]
TEMPLATE = """\
{{ bos_token }}{% for message in messages %}
{{ '<|' + 'start|>' + message.role }}
{{ message.content | trim }}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|start|>assistant:{% endif %}"""


def byte_tokenizer(adds_start=False):
    """A token for each byte, in the form of Hugging Face's byte-level tokenizers."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    if adds_start:
        start = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, start)
    return tokenizer


def piece_tokenizer():
    """Its turn markers are user-defined pieces, which SentencePiece matches in any text."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one two three", "twos ones threes", "one three two"]),
        model_writer=(model := io.BytesIO()),
        model_type="unigram",
        vocab_size=274,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=[*CONTROLS[1:], "<b>"],
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def graphs(table, context=256):
    model = Model()
    graph, w = model.main, tiny.Writer(None, model.main)
    inputs = {name: graph.input([1], "int32") for name in ("tokens", "input_pos")}
    inputs["kv_cache_k_0"] = cache = graph.input([context])
    token = w.op("CAST", [inputs["tokens"]], dtype="float32")
    operands = [np.float32(table), inputs["tokens"]]
    outputs = {
        "kv_cache_k_0": w.op(
            "DYNAMIC_UPDATE_SLICE", [cache, token, inputs["input_pos"]], [context]
        ),
        "logits": w.op("GATHER", operands, [1, len(table)], table="Gather"),
    }
    graph.output(*outputs.values())
    graph.signature("decode", inputs, outputs)
    return model


def table_for(chain, size=288):
    """Each token of `chain` is followed by the next, and every other token by its first."""
    table = np.zeros((size, size))
    table[:, chain[0]] = 50
    for token, successor in pairwise(chain):
        table[token, successor] = 100
    return table


def save(path, table, tokenizer=None, context=256, **metadata):
    sections = [(container.LLM_METADATA, None, container.llm_metadata(**metadata))]
    if isinstance(tokenizer, bytes):
        sections.append((container.SENTENCEPIECE, None, tokenizer))
    elif tokenizer:
        json = container.tokenizer_section(tokenizer.to_str().encode())
        sections.append((container.HUGGING_FACE, None, json))
    sections.append((container.GRAPH, "prefill_decode", graphs(table, context).serialize()))
    path.write_bytes(container.container(sections))
    return path


def save_speaker(path, reply, context=256, **metadata):
    """It always says `reply`, in which no byte may come twice, but for the last."""
    table = table_for(byte_tokenizer().encode(reply).ids)
    ends = ["<|end|>\n", ".<|end|>\n"]
    metadata = {"start": "<s>", "stops": ends, "template": TEMPLATE} | metadata
    return save(path, table, byte_tokenizer(adds_start=True), context, **metadata)
