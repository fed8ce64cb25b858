"""Ordinary files become the inputs that a user would expect."""

import struct
import wave
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests import models
from tests.tflite_builder import Quantization

PIXELS = np.arange(18, dtype="uint8").reshape(2, 3, 3) * 14


@pytest.fixture
def feed(heddle, tmp_path):
    """Gives what the file "in" became as a model's input, or the error if `fails`."""

    def run(model, *arguments, fails=False, file="in"):
        path = models.save(model, tmp_path / "m.tflite")
        result = heddle(
            "run", path, "--input", file, "--output-dir", ".", *arguments, status=int(fails)
        )
        return result.stderr if fails else np.load(tmp_path / "x.npy")

    return run


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def png(pixels, palette=None):
    """With a palette, the one channel holds indices into it."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = pixels.shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels] if palette is None else 3
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour)]
    if palette is not None:
        chunks.append(b"PLTE" + palette.tobytes())
    chunks.append(b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [*chunks, b"IEND"]))


def bmp(pixels):
    height, width, _ = pixels.shape
    rows = b"".join(row[:, ::-1].tobytes() + bytes(width % 4) for row in pixels[::-1])
    return b"BM" + struct.pack("<I4xIIiiHH24x", 54 + len(rows), 54, 40, width, height, 1, 24) + rows


@pytest.mark.parametrize(
    ("stored", "order", "dtype"),
    [
        ("<f4", "F", "float32"),
        (">f8", "C", "float32"),
        ("<f2", "C", "float32"),
        (">i8", "F", "int32"),
        (">c8", "C", "complex64"),
        ("?", "F", "bool"),
    ],
)
def test_npy(feed, tmp_path, stored, order, dtype):
    array = (np.arange(24).reshape(2, 3, 4) % 7).astype(stored, order)
    write_npy(tmp_path / "in", array)
    result = feed(models.identity([1, 2, 3, 4], dtype))
    np.testing.assert_array_equal(result, array.astype(dtype)[None], strict=True)


@pytest.mark.parametrize(
    ("array", "found"),
    [
        (np.zeros((3, 2), "int8"), "int8[3, 2]"),
        (np.zeros((2, 3), "float32"), "float32[2, 3]"),
        (np.full((2, 3), 300), "its value 300 does not fit"),
    ],
)
def test_a_wrong_input_names_what_was_expected(feed, tmp_path, array, found):
    write_npy(tmp_path / "in", array)
    error = feed(models.identity([2, 3], "int8"), fails=True)
    assert "input 'x' expects int8[2, 3]" in error and found in error


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(feed, tmp_path, save):
    array = np.arange(6).reshape(2, 3).astype(">f8", "F")
    save(tmp_path / "mes données.npz", x=array)
    assert feed(models.identity([2, 3]), file="mes données.npz").tolist() == array.tolist()


def test_files_that_are_cut_short_are_refused(feed, tmp_path):
    write_npy(tmp_path / "whole.npy", PIXELS)
    np.savez_compressed(tmp_path / "whole.npz", PIXELS)
    wholes = [(tmp_path / f"whole.{kind}").read_bytes() for kind in ("npy", "npz")]
    for whole in [*wholes, png(PIXELS)[:-12], b"RIFF\0\0\0\0WAVEfmt " + bytes(40)]:
        for size in (13, 40, len(whole) - 9):
            (tmp_path / "in").write_bytes(whole[:size])
            assert "error: in: " in feed(models.identity([2, 3, 3], "uint8"), fails=True)


def test_raw(feed, tmp_path):
    (tmp_path / "in").write_bytes(np.arange(6, dtype="int16").tobytes())
    assert feed(models.identity([1, 2], "int16", signature=[-1, 2])).tolist() == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]
    assert "12 bytes where raw data has 16" in feed(models.identity([4]), fails=True)


def test_strings(feed, tmp_path):
    model = models.identity([1], "string", signature=[-1])
    (tmp_path / "in").write_bytes("één\r\n€\n".encode())
    assert feed(model).tolist() == ["één".encode(), "€".encode()]
    write_npy(tmp_path / "in", np.array(["één", "€🧵"]))
    assert feed(model).tolist() == ["één".encode(), "€🧵".encode()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_from_any_editor(feed, tmp_path, encoding, end):
    (tmp_path / "in").write_bytes(f"\ufefféén {end}{end}€🧵{end}".encode(encoding))
    lines = feed(models.identity([1], "string", signature=[-1])).tolist()
    assert lines == ["één ".encode(), b"", "€🧵".encode()]


def test_doubtful_text_is_pointed_out(heddle, tmp_path):
    model = models.save(models.identity([2], "string"), tmp_path / "m.tflite")
    (tmp_path / "in").write_bytes("tea\ncafé\n".encode("cp1252"))
    assert "line 2 of in is not UTF-8" in heddle("run", model, "--input", "in").stderr
    (tmp_path / "in").write_text("tea\n\n")
    assert "ends with a blank line" in heddle("run", model, "--input", "in").stderr
    (tmp_path / "in").write_bytes("tea".encode("utf-16")[:-1])
    assert "marked as UTF-16" in heddle("run", model, "--input", "in", status=1).stderr


@pytest.mark.parametrize("encode", [png, bmp])
def test_an_image_suits_the_input_type(feed, tmp_path, encode):
    (tmp_path / "in").write_bytes(encode(PIXELS))
    shape, pixels = [1, 2, 3, 3], PIXELS[None].astype(int)
    np.testing.assert_array_equal(feed(models.identity(shape, "uint8")), pixels)
    np.testing.assert_array_equal(feed(models.identity(shape, "int8")), pixels - 128)
    np.testing.assert_allclose(feed(models.identity(shape)), pixels / 255, rtol=1e-6)


def test_mean_and_scale(feed, tmp_path):
    (tmp_path / "in").write_bytes(png(PIXELS[:, :2]))
    real = (PIXELS[None, :, :2] - np.array([100, 110, 120])) / 2
    flags = ["--mean", "100,110,120", "--scale", "2"]
    np.testing.assert_allclose(
        feed(models.identity([1, 3, 2, 2]), *flags), real.transpose(0, 3, 1, 2)
    )
    quantized = models.identity([1, 2, 2, 3], "int8", Quantization(0.5, 40))
    np.testing.assert_array_equal(feed(quantized, *flags), np.clip(real * 2 + 40, -128, 127))
    assert "3 channels" in feed(quantized, "--mean", "1,2", fails=True)


def test_mean_and_scale_are_not_ignored_in_silence(heddle, dense):
    assert "no input is an image" in heddle("run", dense, "--mean", 1).stderr


@pytest.mark.parametrize(
    "image",
    [
        png((PIXELS.astype(int) * 257).astype(">u2")),
        png(np.uint8(range(6)).reshape(2, 3, 1), palette=PIXELS),
        png(np.dstack([PIXELS, np.full((2, 3), 9, "uint8")])),
    ],
    ids=["16 bits", "palette", "translucent"],
)
def test_other_kinds_of_png(feed, tmp_path, image):
    (tmp_path / "in").write_bytes(image)
    assert feed(models.identity([2, 3, 3], "uint8")).tolist() == PIXELS.tolist()


def test_jpeg(feed):
    photo = Path(__file__).with_name("two_bands.jpg")
    result = feed(models.identity([8, 5, 3]), "--mean=127.5", "--scale=127.5", file=photo)
    bands = np.array([[200, 40, 90], [10, 130, 250]]) / 127.5 - 1
    np.testing.assert_allclose(result[[0, -1], 2], bands, atol=0.02)


def photo_held(orientation, order):
    """A JPEG file whose EXIF segment has a width, and then the orientation."""
    notes = b"Exif\0\0" + (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2)
    notes += struct.pack(f"{order}HHIIHHIH6x", 0x100, 4, 1, 5, 0x112, 3, 1, orientation)
    photo = Path(__file__).with_name("two_bands.jpg").read_bytes()
    return photo[:2] + struct.pack(">HH", 0xFFE1, len(notes) + 2) + notes + photo[2:]


@pytest.mark.parametrize(
    ("orientation", "order", "turn"),
    [
        (3, "<", lambda x: np.rot90(x, 2)),
        (4, ">", np.flipud),
        (5, "<", lambda x: x.swapaxes(0, 1)),
        (6, ">", lambda x: np.rot90(x, -1)),
        (8, "<", np.rot90),
    ],
)
def test_a_photo_is_turned_upright(feed, tmp_path, orientation, order, turn):
    (tmp_path / "in").write_bytes(photo_held(1, order))
    wanted = turn(feed(models.identity([8, 5, 3], "uint8")))
    (tmp_path / "in").write_bytes(photo_held(orientation, order))
    np.testing.assert_array_equal(feed(models.identity(wanted.shape, "uint8")), wanted)


def test_grey_rgba_and_other_sizes(feed, tmp_path):
    (tmp_path / "in").write_bytes(png(np.full((5, 7, 1), 90, "uint8")))
    assert (
        feed(models.identity([1, 2, 2, 3], "uint8")).tolist() == np.full((1, 2, 2, 3), 90).tolist()
    )
    any_size = models.identity([1, 1, 1, 1], "uint8", signature=[1, -1, -1, 1])
    assert feed(any_size).shape == (1, 5, 7, 1)
    assert feed(any_size, "--shape", "1,2,2,1").shape == (1, 2, 2, 1)
    (tmp_path / "in").write_bytes(png(np.uint8([[[10, 20, 30, 255]]])))
    assert feed(models.identity([1, 1, 1, 3], "uint8")).ravel().tolist() == [10, 20, 30]
    assert "expects float32[1, 10], but this is an image" in feed(
        models.identity([1, 10]), fails=True
    )


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav(feed, tmp_path, width):
    full = 1 << (8 * width - 1)
    left_and_right = [full // 2, 0, -full, -full, full // 4, full // 4]
    with wave.open(str(tmp_path / "in"), "wb") as file:
        file.setparams((2, width, 16000, 0, "NONE", ""))
        for sample in left_and_right:
            file.writeframes(
                (sample + 128 * (width == 1)).to_bytes(width, "little", signed=width > 1)
            )
    assert feed(models.identity([1], signature=[-1])).tolist() == [0.25, -1, 0.25]
    assert feed(models.identity([1, 4], "int16")).tolist() == [[8192, -32768, 8192, 0]]
    assert feed(models.identity([2])).tolist() == [0.25, -1]


@pytest.mark.parametrize("is_extensible", [False, True])
@pytest.mark.parametrize(("code", "dtype"), [(1, "<i2"), (3, "<f4"), (3, "<f8")])
def test_wav_from_an_editor(feed, tmp_path, code, dtype, is_extensible):
    def chunk(name, body):
        return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)

    samples = (np.array([0.5, -1, 0.125]) * (32768 if code == 1 else 1)).astype(dtype)
    width = samples.itemsize
    header = struct.pack(
        "<HHIIHH", 0xFFFE if is_extensible else code, 1, 8000, 8000 * width, width, 8 * width
    )
    if is_extensible:
        header += struct.pack("<HHIH14x", 22, 8 * width, 4, code)
    chunks = {b"JUNK": b"odd", b"fmt ": header, b"data": samples.tobytes(), b"LIST": b"INFOdata"}
    (tmp_path / "in").write_bytes(
        chunk(b"RIFF", b"WAVE" + b"".join(chunk(*item) for item in chunks.items()))
    )
    assert feed(models.identity([1], signature=[-1])).tolist() == [0.5, -1, 0.125]


def test_a_model_with_appended_metadata(run_dense, dense):
    with zipfile.ZipFile(dense, "a") as archive:
        archive.writestr("labels.txt", "ant\nbee\ncat\n")
    run_dense(dense)
