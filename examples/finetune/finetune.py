"""Teaches an imported digit classifier to read a seven-segment display, and deploys it.

    python examples/finetune/finetune.py display.heddle [MESH]
    heddle run display.heddle

Only the last layer is trained. The module needs neither Python nor the compiler.
"""

import sys
from pathlib import Path
from typing import Any

import heddle as hd
import numpy as np
from numpy.typing import NDArray

CLASSIFIER = Path(__file__).parents[1] / "digits" / "digits.tflite"
SEGMENTS: dict[str, Any] = {
    "a": np.s_[0, 2:6],
    "b": np.s_[0:4, 5],
    "c": np.s_[3:7, 5],
    "d": np.s_[6, 2:6],
    "e": np.s_[3:7, 2],
    "f": np.s_[0:4, 2],
    "g": np.s_[3, 2:6],
}
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def photographs(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Noisy 8x8 images of a display that is not quite centred, and the digits on it."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 10, count)
    images = np.zeros((count, 8, 8, 1), np.float32)
    for image, label in zip(images, labels, strict=True):
        for segment in DIGITS[label]:
            image[SEGMENTS[segment]] = 1
        image[...] = np.roll(image, (rng.integers(0, 2), rng.integers(-1, 2)), (0, 1))
    return images + rng.normal(0, 0.1, images.shape).astype(np.float32), labels


def classify(model: hd.Model, image: hd.Tensor) -> hd.Tensor:
    """The file has a batch of one."""
    probabilities: hd.Tensor = model(image[None])
    return probabilities[0]


def loss(model: hd.Model, images: hd.Tensor, labels: hd.Tensor) -> hd.Tensor:
    probabilities = hd.vmap(classify, (None, 0))(model, images)
    return -hd.mean(hd.log(hd.take_along_axis(probabilities, labels[:, None], axis=1) + 1e-12))


def main(output: str, mesh_text: str = "x=1") -> None:
    mesh = hd.Mesh(mesh_text)
    model = hd.load(CLASSIFIER, trainable=slice(-2, None), layout=mesh)
    optimizer = hd.optim.AdamW(model, 1e-2)

    @hd.function
    def step(images: hd.Tensor, labels: hd.Tensor) -> None:
        optimizer.update(hd.grad(loss)(model, images, labels))

    def split(array: Any) -> Any:
        return hd.distribute(array, hd.Layout(mesh, [tuple(mesh.axes), *[None] * (array.ndim - 1)]))

    test_images, test_labels = photographs(256, seed=0)

    def report(when: str, probabilities: hd.Tensor) -> None:
        print(f"accuracy {when}: {np.mean(probabilities.numpy().argmax(1) == test_labels):.1%}")

    report("before", hd.vmap(classify, (None, 0))(model, split(test_images)))
    for seed in range(1, 201):
        step(*map(split, photographs(64, seed)))

    hd.export(
        output,
        lambda image: {"probabilities": classify(model, image)},
        test_images[0],
        batched=True,
    )
    report("of the module", hd.load(output)(hd.asarray(test_images)))


if __name__ == "__main__":
    main(*sys.argv[1:])
