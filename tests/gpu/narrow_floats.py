"""Codes of narrow floats, by ml_dtypes."""

import ml_dtypes
import numpy as np

TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}


def packing(name):
    return 2 if name == "e2m1" else 1


def codes_of(values, name):
    return np.float32(values).astype(TYPES[name]).view("u1")


def rows_of_codes(values, name):
    """Two of e2m1 share a byte."""
    codes = codes_of(values, name)
    return codes[:, ::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes


def in_blocks(scales):
    """The order that tensor memory wants: [rows / 128, columns / 4, 32, 4, 4]."""
    rows, columns = scales.shape
    return scales.reshape(rows // 128, 4, 32, columns // 4, 4).transpose(0, 3, 2, 1, 4)
