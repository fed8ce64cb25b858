"""Heddle compiles machine-learning models to native code. See `heddle.tflite`."""

from heddle._native import VERSION

__version__ = VERSION
