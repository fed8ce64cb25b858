"""The fine-tuning example, on a tiny random Llama that is stored as Hugging Face's are."""

import json
import shutil
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from tests.training.test_examples import MPIRUN, assert_follows, losses

CONFIG = {
    "model_type": "llama", "tie_word_embeddings": True, "vocab_size": 11, "hidden_size": 32,
    "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 100,
}  # fmt: skip
SHAPES = {
    "input_layernorm": 32, "post_attention_layernorm": 32, "self_attn.q_proj": (32, 32),
    "self_attn.k_proj": (16, 32), "self_attn.v_proj": (16, 32), "self_attn.o_proj": (32, 32),
    "mlp.gate_proj": (24, 32), "mlp.up_proj": (24, 32), "mlp.down_proj": (32, 24),
}  # fmt: skip
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(np.ndim(shape) == 0, 0.3, shape).astype(ml_dtypes.bfloat16)
    for name, shape in [
        *[("embed_tokens", (11, 32)), ("norm", 32)],
        *((f"layers.{i}.{part}", shape) for i in range(2) for part, shape in SHAPES.items()),
    ]
}
TEXT = RANDOM.integers(11, size=18)


def reference_loss(tokens):
    """Of one sequence, a head at a time, in float64."""
    p = {name: weight.astype("d") for name, weight in WEIGHTS.items()}
    turns = np.exp(1j * np.outer(range(8), 100.0 ** (-np.arange(4) / 4)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * p[name]

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    x = p["embed_tokens"][tokens[:-1]]
    for at in ("layers.0.", "layers.1."):
        h = norm(x, at + "input_layernorm")
        q, k, v = ((h @ p[f"{at}self_attn.{n}_proj"].T).reshape(8, -1, 8) for n in "qkv")
        q, k = ((y[..., :4] + 1j * y[..., 4:]) * turns[:, None] for y in (q, k))
        scores = [(q[:, i] @ k[:, i // 2].conj().T).real / 8**0.5 for i in range(4)]
        mixed = [softmax(np.where(np.tri(8), scores[i], -np.inf)) @ v[:, i // 2] for i in range(4)]
        x = x + np.hstack(mixed) @ p[at + "self_attn.o_proj"].T
        h = norm(x, at + "post_attention_layernorm")
        gate, up = h @ p[at + "mlp.gate_proj"].T, h @ p[at + "mlp.up_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ p[at + "mlp.down_proj"].T
    return -np.log(softmax(norm(x, "norm") @ p["embed_tokens"].T)[range(8), tokens[1:]]).mean()


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    stored = {f"model.{name}.weight": weight for name, weight in WEIGHTS.items()}
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(11)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save(str(folder / "tokenizer.json"))
    (folder / "text").write_text(" ".join(map(str, TEXT)))
    options = [folder, folder / "text", "--length=8", "--rate=0.003", "--save-every=4"]
    return [sys.executable, "-m", "examples.smollm.finetune", *options]


@pytest.fixture(scope="module")
def curve(command):
    return losses([*command, "--steps=12"])


def test_starts_from_the_models_loss_and_learns(curve):
    wanted = np.mean([reference_loss(row) for row in TEXT.reshape(2, 9)])
    assert curve[0] == pytest.approx(wanted, 1e-5)
    assert curve[11] < curve[0] / 2


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="needs Open MPI")
def test_resumes_on_other_meshes_and_ranks(command, curve, tmp_path):
    saving = [*command, "--checkpoint", tmp_path / "state"]
    assert_follows(losses([*saving, "--mesh=x=2", "--steps=6"]), curve, range(6))
    assert_follows(losses([*MPIRUN, *saving, "--mesh=x=2", "--steps=8"]), curve, range(4, 8))
    assert_follows(losses([*saving, "--steps=12"]), curve, range(8, 12))
