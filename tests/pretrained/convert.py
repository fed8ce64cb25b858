"""Converts BERT (MiniLM), ViT and GPT-2 from Hugging Face with Google's litert-torch.

Writes NAME.tflite, NAME_int8.tflite (dynamic-range weights) and NAME.npz, which holds real inputs
and PyTorch's answer. See docs/internals/testing.md.
"""

import argparse
from pathlib import Path

import litert_torch
import numpy as np
import torch
import transformers
from ai_edge_quantizer import quantizer, recipe
from PIL import Image

TEXT = "A heddle lifts some of the warp threads, so that the weft can pass between them and the"
IMAGE = Path(__file__).parents[2] / "examples/digits/seven.png"


class OneOutput(torch.nn.Module):
    """Takes a model's inputs by position, and gives one of its outputs."""

    def __init__(self, model, inputs, output):
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *tensors):
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[self.output]


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(TEXT, padding="max_length", max_length=64, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name), dict(inputs), "last_hidden_state"


def vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    pixels = np.asarray(Image.open(IMAGE).convert("RGB").resize((224, 224)), "float32") / 127.5 - 1
    return model, {"pixel_values": torch.tensor(pixels.transpose(2, 0, 1)[None].copy())}, "logits"


def gpt2():
    name = "openai-community/gpt2"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    return (
        transformers.GPT2LMHeadModel.from_pretrained(name, use_cache=False),
        dict(inputs),
        "logits",
    )


MODELS = {"minilm": minilm, "vit": vit, "gpt2": gpt2}


def convert(name, folder):
    model, inputs, output = MODELS[name]()
    module = OneOutput(model, list(inputs), output).eval()
    # The converter narrows int64 inputs.
    tensors = tuple(x if x.is_floating_point() else x.int() for x in inputs.values())
    with torch.no_grad():
        arrays = {f"args_{i}": tensor.numpy() for i, tensor in enumerate(tensors)}
        np.savez(folder / f"{name}.npz", answer=module(*tensors).numpy(), **arrays)
    path = str(folder / f"{name}.tflite")
    litert_torch.convert(module, tensors).export(path)
    quantized = quantizer.Quantizer(path, recipe.dynamic_wi8_afp32()).quantize()
    (folder / f"{name}_int8.tflite").write_bytes(quantized.quantized_model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        convert(name, arguments.folder)
