"""Ordinary files become the inputs that a user would expect."""

import struct
import wave
import zipfile
import zlib
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

from tests import models
from tests.tflite_builder import Quantization, schema

PIXELS = np.arange(18, dtype="uint8").reshape(2, 3, 3) * 14
PHOTO = Path(__file__).with_name("two_bands.jpg")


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


def png(pixels, palette=None, extra=()):
    """With a palette, the one channel holds indices into it. `extra` chunks precede the pixels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = pixels.shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels] if palette is None else 3
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour)]
    if palette is not None:
        chunks.append(b"PLTE" + palette.tobytes())
    chunks += extra
    chunks.append(b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [*chunks, b"IEND"]))


def bmp(pixels):
    height, width, _ = pixels.shape
    rows = b"".join(row[:, ::-1].tobytes() + bytes(width % 4) for row in pixels[::-1])
    return b"BM" + struct.pack("<I4xIIiiHH24x", 54 + len(rows), 54, 40, width, height, 1, 24) + rows


def wav(data, code=1, bits=16, channels=1, rate=16000, size=None):
    frame = channels * -(-bits // 8)
    header = struct.pack("<IHHIIHH", 16, code, channels, rate, rate * frame, frame, bits)
    body = b"WAVEfmt " + header + b"data" + struct.pack("<I", size or len(data)) + data
    return b"RIFF" + struct.pack("<I", size or len(body)) + body


def metadata(audio=None, normalization=None):
    """Describes one input: `audio` is a rate and channels, `normalization` means and scales."""
    builder = flatbuffers.Builder()

    def table(fields, kind=None):
        """A union has its `kind` in slot 0."""
        builder.StartObject(5)
        if kind:
            builder.PrependUint8Slot(0, kind, 0)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def list_of(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    if audio:
        builder.StartObject(2)
        for slot, value in enumerate(audio):
            builder.PrependUint32Slot(slot, value, 0)
        tensor = table({3: table({1: builder.EndObject()}, kind=4)})
    else:
        lists = [builder.CreateNumpyVector(np.float32(values)) for values in normalization]
        tensor = table({4: list_of(table({1: table(dict(enumerate(lists)))}, kind=1))})
    builder.Finish(table({3: list_of(table({2: list_of(tensor)}))}), b"M001")
    return bytes(builder.Output())


def described(model, data):
    entry = schema.MetadataT()
    entry.name, entry.buffer = "TFLITE_METADATA", model.buffer(data)
    model.table.metadata = [entry]
    return model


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


def test_npz_with_zip64_records(feed, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    np.savez_compressed(tmp_path / "in.npz", x=PIXELS)
    assert feed(models.identity([2, 3, 3], "uint8"), file="in.npz").tolist() == PIXELS.tolist()


def test_a_flipped_bit_in_an_npz_is_refused(feed, tmp_path):
    np.savez(tmp_path / "in.npz", x=PIXELS)
    whole = (tmp_path / "in.npz").read_bytes()
    (tmp_path / "in").write_bytes(whole.replace(PIXELS.tobytes(), (PIXELS ^ 1).tobytes()))
    assert "CRC" in feed(models.identity([2, 3, 3], "uint8"), fails=True)


@pytest.mark.parametrize(("dtype", "large"), [("float32", -1e39), ("float16", 7e4)])
def test_a_float_that_would_become_infinite_is_refused(feed, tmp_path, dtype, large):
    write_npy(tmp_path / "in", np.float64([np.inf, np.nan, 0.5]))
    np.testing.assert_array_equal(feed(models.identity([3], dtype)), [np.inf, np.nan, 0.5])
    write_npy(tmp_path / "in", np.float64([1, large, 0]))
    assert "does not fit" in feed(models.identity([3], dtype), fails=True)


@pytest.mark.parametrize("kind", ["npy", "npz", "png", "bmp", "jpeg", "wav"])
def test_files_that_are_cut_short_are_refused(feed, tmp_path, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 3), "uint8")
    np.save(tmp_path / "npy.npy", np.float32(pixels))
    np.savez_compressed(tmp_path / "npz.npz", np.float32(pixels))
    whole = {
        "png": png(pixels),
        "bmp": bmp(pixels),
        "jpeg": PHOTO.read_bytes(),
        "wav": wav(pixels.tobytes()),
    }.get(kind) or (tmp_path / f"{kind}.{kind}").read_bytes()
    model = models.identity([200] if kind == "wav" else pixels.shape)
    (tmp_path / "in").write_bytes(whole)
    feed(model)
    for size in (13, 40, len(whole) // 2, len(whole) - 9, len(whole) - 1):
        (tmp_path / "in").write_bytes(whole[:size])
        assert "error: in: " in feed(model, fails=True)


def test_raw_data_needs_a_name_that_says_so(feed, tmp_path):
    for name in ["in", "in.csv", "in.raw", "IN.BIN"]:
        (tmp_path / name).write_bytes(np.arange(6, dtype="int16").tobytes())
    model = models.identity([1, 2], "int16", signature=[-1, 2])
    for name in ["in.raw", "IN.BIN"]:
        assert feed(model, file=name).tolist() == [[0, 1], [2, 3], [4, 5]]
    for name in ["in", "in.csv"]:
        assert "end its name with .raw or .bin" in feed(model, file=name, fails=True)
    assert "raw data of 12 bytes, not 16" in feed(models.identity([4]), file="in.raw", fails=True)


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


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ("tea\ncafé\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("tea\nice\n".encode("utf-16-le"), "line 1 is not UTF-8"),
        ("tea\nice".encode("utf-16")[:-1], "line 2 is not UTF-16"),
    ],
)
def test_text_in_another_encoding_is_refused(feed, tmp_path, data, error):
    (tmp_path / "in").write_bytes(data)
    assert error in feed(models.identity([2], "string"), fails=True)


def test_a_last_blank_line_is_pointed_out(heddle, tmp_path):
    model = models.save(models.identity([2], "string"), tmp_path / "m.tflite")
    (tmp_path / "in").write_text("tea\n\n")
    assert "ends with a blank line" in heddle("run", model, "--input", "in").stderr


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
        png(np.dstack([PIXELS, np.full((2, 3), 255, "uint8")])),
    ],
    ids=["16 bits", "palette", "opaque"],
)
def test_other_kinds_of_png(feed, tmp_path, image):
    (tmp_path / "in").write_bytes(image)
    assert feed(models.identity([2, 3, 3], "uint8")).tolist() == PIXELS.tolist()


@pytest.mark.parametrize(("ink", "paper"), [(0, 1), (60, 1), (255, 0)])
@pytest.mark.parametrize("channels", [1, 3])
def test_ink_on_a_transparent_png_shows(feed, tmp_path, ink, paper, channels):
    alpha = np.uint8([[0, 51], [255, 0]])
    wanted = (alpha / 255 * ink / 255 + (1 - alpha / 255) * paper)[..., None].repeat(channels, 2)
    indices, palette = np.uint8(range(4)).reshape(2, 2, 1), np.full((4, 3), ink, "uint8")
    for image in [
        png(np.dstack([np.full_like(alpha, ink), alpha])),
        png(indices, palette, [b"tRNS" + alpha.tobytes()]),
    ]:
        (tmp_path / "in").write_bytes(image)
        np.testing.assert_allclose(feed(models.identity([2, 2, channels])), wanted, atol=1e-5)


def test_four_channels_keep_the_alpha(feed, tmp_path):
    pixels = np.dstack([PIXELS, np.full((2, 3), 9, "uint8")])
    (tmp_path / "in").write_bytes(png(pixels))
    assert feed(models.identity([2, 3, 4], "uint8")).tolist() == pixels.tolist()


def test_a_png_keeps_its_16_bits(feed, tmp_path):
    pixels = np.array([[[1], [258]], [[40000], [65535]]], ">u2")
    (tmp_path / "in").write_bytes(png(pixels))
    shape = pixels.shape
    np.testing.assert_allclose(feed(models.identity(shape)), pixels / 65535, rtol=1e-6)
    assert feed(models.identity(shape, "uint16")).tolist() == pixels.tolist()
    assert "value 40000 does not fit" in feed(models.identity(shape, "int16"), fails=True)
    (tmp_path / "in").write_bytes(png(np.full((5, 7, 3), 100, ">u2")))
    np.testing.assert_allclose(feed(models.identity(shape)), 100 / 65535, rtol=1e-6)


@pytest.mark.parametrize("scale", [1 / 32768, 255 / 32767])
def test_pixels_span_a_16_bit_quantized_input(feed, tmp_path, scale):
    (tmp_path / "in").write_bytes(png(np.uint8([[[0], [51], [255]]])))
    model = models.identity([1, 3, 1], "int16", Quantization(scale, 0))
    assert feed(model).ravel().tolist() == [0, 6553, 32767]


def test_the_metadata_gives_a_float_input_its_mean_and_scale(feed, tmp_path):
    (tmp_path / "in").write_bytes(png(PIXELS))
    model = described(models.identity([2, 3, 3]), metadata(normalization=([1, 2, 3], [4])))
    np.testing.assert_array_equal(feed(model), (PIXELS - np.array([1, 2, 3])) / 4)
    np.testing.assert_array_equal(feed(model, "--scale=1"), PIXELS)


def test_jpeg(feed):
    result = feed(models.identity([8, 5, 3]), "--mean=127.5", "--scale=127.5", file=PHOTO)
    bands = np.array([[200, 40, 90], [10, 130, 250]]) / 127.5 - 1
    np.testing.assert_allclose(result[[0, -1], 2], bands, atol=0.02)


def exif(orientation, order):
    """It has a width, and then the orientation."""
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2)
    return header + struct.pack(f"{order}HHIIHHIH6x", 0x100, 4, 1, 5, 0x112, 3, 1, orientation)


def photo_held(orientation, order):
    notes, photo = b"Exif\0\0" + exif(orientation, order), PHOTO.read_bytes()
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
    (tmp_path / "in").write_bytes(png(PIXELS, extra=[b"eXIf" + exif(orientation, order)]))
    np.testing.assert_array_equal(feed(models.identity(turn(PIXELS).shape, "uint8")), turn(PIXELS))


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
        header += struct.pack("<HHIH", 22, 8 * width, 4, code)
        header += bytes.fromhex("000000001000800000aa00389b71")
    chunks = {b"JUNK": b"odd", b"fmt ": header, b"data": samples.tobytes(), b"LIST": b"INFOdata"}
    (tmp_path / "in").write_bytes(
        chunk(b"RIFF", b"WAVE" + b"".join(chunk(*item) for item in chunks.items()))
    )
    assert feed(models.identity([1], signature=[-1])).tolist() == [0.5, -1, 0.125]


@pytest.mark.parametrize(
    ("file", "wanted"),
    [
        (wav(np.int16([-16384, 16]).tobytes(), bits=12), [-16384, 16]),
        (wav(b"\x00\xff\x80", code=7, bits=8), [-32124, 0, 32124]),
        (wav(b"\x2a\xd5\xaa", code=6, bits=8), [-32256, 8, 32256]),
        (wav(np.int16([5, -7]).tobytes(), size=0xFFFFFFFF), [5, -7]),
        (wav(np.int16([5, 7]).tobytes(), channels=2) + bytes(2), [6]),
    ],
    ids=["12 bits", "mu-law", "A-law", "from a pipe", "stray bytes"],
)
def test_other_kinds_of_wav(feed, tmp_path, file, wanted):
    (tmp_path / "in").write_bytes(file)
    assert feed(models.identity([1], "int16", signature=[-1])).tolist() == wanted


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_audio_is_resampled_to_the_model(feed, tmp_path, rate):
    def tone(pitch, rate):
        return 0.4 * np.sin(2 * np.pi * pitch * np.arange(rate // 10) / rate)

    # The second tone is too high for 16 kHz, and must not come back as a lower one.
    recording = tone(440, rate) + (tone(11000, rate) if rate > 22000 else 0)
    (tmp_path / "in").write_bytes(wav(np.float32(recording).tobytes(), 3, 32, rate=rate))
    model = models.identity([1], signature=[-1])
    by_flag = feed(model, "--sample-rate=16000")
    np.testing.assert_allclose(by_flag[300:-300], tone(440, 16000)[300:-300], atol=1e-4)
    np.testing.assert_array_equal(feed(described(model, metadata(audio=(16000, 1)))), by_flag)


def test_a_module_keeps_the_sample_rate(heddle, tmp_path):
    model = described(models.identity([1], signature=[-1]), metadata(audio=(8000, 1)))
    heddle("compile", models.save(model, tmp_path / "m.tflite"), "-o", "m.heddle")
    (tmp_path / "in").write_bytes(wav(bytes(200), rate=16000))
    assert "float32[50]" in heddle("run", "m.heddle", "--input", "in").stdout


def test_a_model_of_two_channels_gets_both(feed, tmp_path):
    model = described(models.identity([1, 2], "int16", signature=[-1, 2]), metadata((16000, 2)))
    (tmp_path / "in").write_bytes(wav(np.int16([1, 2, 3, 4]).tobytes(), channels=2))
    assert feed(model).tolist() == [[1, 2], [3, 4]]
    (tmp_path / "in").write_bytes(wav(np.int16([1, 2]).tobytes()))
    assert feed(model).tolist() == [[1, 1], [2, 2]]


def test_damaged_metadata_is_not_passed_over(feed, tmp_path):
    (tmp_path / "in").write_bytes(wav(bytes(4)))
    model = described(models.identity([2]), metadata((8000, 1))[:24])
    assert "metadata is damaged" in feed(model, fails=True)


def test_a_model_with_appended_metadata(run_dense, dense):
    with zipfile.ZipFile(dense, "a") as archive:
        archive.writestr("labels.txt", "ant\nbee\ncat\n")
    run_dense(dense)
