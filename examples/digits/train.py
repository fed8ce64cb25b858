"""Trains the classifier that `make run` uses, and writes it, its labels and an input beside itself.

    pip install tensorflow-cpu scikit-learn pillow
    python examples/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" from the UCI Machine
Learning Repository (CC BY 4.0): 1,797 images of 8x8 pixels, each from 0 to 16.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def make_network() -> Any:
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            layers.Input((8, 8, 1), name="image"),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.SeparableConv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Reshape((4 * 4 * 32,)),
            layers.Dropout(0.3),
            layers.Dense(len(LABELS), activation="softmax"),
        ]
    )


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, random_state=0
    )

    network = make_network()
    network.compile(tf.keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    network.fit(train_images, train_labels, epochs=25, verbose=0)
    accuracy = np.mean(np.argmax(network(test_images), axis=1) == test_labels)
    print(f"accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")

    fixed_batch = tf.keras.Input(batch_shape=(1, 8, 8, 1), name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(
        tf.keras.Model(fixed_batch, network(fixed_batch))
    )
    (HERE / "digits.tflite").write_bytes(converter.convert())
    (HERE / "labels.txt").write_text("\n".join(LABELS) + "\n")
    seven = test_images[test_labels == LABELS.index("seven")][0, :, :, 0]
    Image.fromarray(np.round(seven * 255).astype(np.uint8)).save(HERE / "seven.png")


if __name__ == "__main__":
    main()
