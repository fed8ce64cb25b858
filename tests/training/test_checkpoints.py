"""Checkpoints: other meshes, other programs' files, damaged files, and saves that fail."""

import contextlib
import fcntl
import json
import os
import resource
import struct
from pathlib import Path

import heddle as hd
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from heddle.checkpoint import Checkpoint, save

from tests.training.support import mesh_for, on_one, spread

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "cube": RANDOM.normal(size=(5, 3, 7)).astype(np.float32),
    'naïve/"halves"': RANDOM.normal(size=(3, 5)).astype(ml_dtypes.bfloat16),
    "flags": RANDOM.normal(size=7) > 0,
    "count": np.asarray(2**40),
    "bytes": np.arange(6, dtype=np.uint8).reshape(1, 6),
    "empty": np.zeros((0, 3), np.float64),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my run é.safetensors"


def test_a_stored_checkpoint_of_version_1():
    checkpoint = Checkpoint(Path(__file__).with_name("version1.safetensors"))
    columns = hd.Layout(hd.Mesh({"y": 2}), [None, "y"])
    assert checkpoint.load("w", columns).tolist() == [[0, 1], [2, 3], [4, 5]]
    assert checkpoint.entries["count"] == ("int64", ())
    assert checkpoint.metadata == {"step": "3"}


@pytest.mark.parametrize("seed", range(1, 7))
def test_loads_onto_another_mesh_and_in_the_reference_reader(path, seed):
    random = np.random.default_rng(seed)
    save(path, {n: spread(x, mesh_for(seed), random) for n, x in ARRAYS.items()}, {"step": "3"})
    assert list(path.parent.iterdir()) == [path]
    theirs = safetensors.numpy.load_file(path)
    checkpoint = Checkpoint(path)
    assert checkpoint.metadata == {"step": "3"}
    assert checkpoint.entries == {n: (x.dtype.name, x.shape) for n, x in ARRAYS.items()}
    for name, array in ARRAYS.items():
        layout = spread(array, mesh_for(seed + 1), random).layout
        loaded = checkpoint.load(name, layout)
        assert loaded.layout == layout
        for got in (loaded.numpy(), theirs[name]):
            assert (got.dtype, got.shape, got.tobytes()) == (
                array.dtype,
                array.shape,
                array.tobytes(),
            )


@pytest.mark.parametrize("layout", ["-,-,x+y", "y,-,x", "-,y,x"])
def test_saves_pieces_that_are_many_short_runs(path, layout):
    array = RANDOM.normal(size=(2, 3001, 5)).astype(np.float32)
    save(path, {"x": hd.distribute(array, hd.Layout(hd.Mesh("x=2,y=2"), layout))})
    assert safetensors.numpy.load_file(path)["x"].tobytes() == array.tobytes()


def test_reads_the_reference_writer(path):
    safetensors.numpy.save_file(ARRAYS, path)
    with hd.default_mesh(mesh_for(1)):
        for name, array in ARRAYS.items():
            assert Checkpoint(path).load(name).numpy().tobytes() == array.tobytes()


def test_saves_pending_sums_and_numbers(path):
    terms = hd.pack(
        [np.float32([1, 2]), np.float32([3, 4])], hd.Layout(mesh_for(3), [None], sum="x")
    )
    save(path, {"sum": terms, "step": 7})
    stored = safetensors.numpy.load_file(path)
    assert (stored["sum"].tolist(), stored["step"].tolist()) == ([4, 6], 7)


def test_restore_changes_all_variables_or_none(path):
    save(path, {"a": on_one(np.float32([1, 2])), "b": on_one(np.int32([3]))})
    a = hd.Variable(hd.zeros(2, layout=hd.Layout(mesh_for(1), ["x"])))
    with pytest.raises(ValueError, match=r"'b' is int32\[1\], but its variable is float32\[1\]"):
        Checkpoint(path).restore({"a": a, "b": hd.Variable(on_one(np.float32([0])))})
    with pytest.raises(Exception, match="no tensor named 'c'"):
        Checkpoint(path).restore({"a": a, "c": a})
    assert a.numpy().tolist() == [0, 0]
    Checkpoint(path).restore({"a": a})
    assert (a.numpy().tolist(), a.layout.dims) == ([1, 2], ("x",))


def test_restore_gives_a_variable_its_first_value(path):
    save(path, {"a": on_one(np.int32([1, 2]))})
    late = hd.Variable(layout=hd.Layout(mesh_for(1), ["x"]))
    Checkpoint(path).restore({"a": late})
    assert (late.tolist(), late.dtype, late.layout.dims) == ([1, 2], hd.int32, ("x",))


def file_of(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


ENTRY = json.dumps(entry()).encode()
DAMAGED = {
    "empty": (b"", "does not start with"),
    "long header": (struct.pack("<Q", 2**63) + b"{}", "does not start with"),
    "no JSON": (file_of(b'{"a":'), "not JSON"),
    "no UTF-8": (file_of(b'{"\xff":' + ENTRY + b"}"), "not JSON"),
    "list": (file_of(b"[" * 100_000), "a list out of place"),
    "nested": (file_of(b'{"a":' * 100_000), "not JSON"),
    "nested shape": (file_of({"a": entry(shape={})}), "an object out of place"),
    "unknown and backwards": (file_of({"a": entry("F7", offsets=[8, 0])}), "does not fill"),
    "repeated": (file_of(b'{"a":' + ENTRY + b',"a":' + ENTRY + b"}"), "repeats"),
    "field missing": (file_of({"a": {"dtype": "F32"}}), "needs a dtype, a shape"),
    "type": (file_of({"a": entry("F7")}), "unknown type"),
    "negative": (file_of({"a": entry(shape=[-2])}), "negative"),
    "overflow": (file_of({"a": entry(shape=[2**62, 2**62, 2])}), "does not fill"),
    "backwards": (file_of({"a": entry(offsets=[8, 0])}), "does not fill"),
    "overlap": (file_of({"a": entry(), "b": entry()}), "overlaps"),
    "gap": (file_of({"a": entry(offsets=[2**63 - 9, 2**63 - 1])}), "follows a gap"),
    "cut": (file_of({"a": entry()}, bytes(7)), 'ends within "a"'),
    "extra": (file_of({"a": entry()}, bytes(9)), "1 bytes follow"),
    "metadata": (file_of({"__metadata__": {"a": 1}, "a": entry()}), "a number out of place"),
    "version": (file_of({"__metadata__": {"heddle.version": "2"}, "a": entry()}), "of version 1"),
    "narrow": (file_of({"a": entry("F8_E5M2", [8])}), "float8"),
    "huge and empty": (file_of({"a": entry(shape=[0, 2**40], offsets=[0, 0])}, b""), "'a'"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_refuses_damaged_files(path, name):
    contents, message = DAMAGED[name]
    path.write_bytes(contents)
    with hd.default_mesh(mesh_for(1)), pytest.raises(Exception, match=message):
        Checkpoint(path).load("a")


def test_changed_headers_give_an_error_or_tensors_within_the_file(path):
    safetensors.numpy.save_file(ARRAYS, path)
    original = path.read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        changed = bytearray(original)
        changed[random.integers(8 + original[0] + 256 * original[1])] = random.choice(
            list(b'0189-e.,:"[]{} \xff')
        )
        path.write_bytes(changed)
        try:
            checkpoint = Checkpoint(path)
        except (ValueError, RuntimeError, NotImplementedError):
            refused += 1
            continue
        if {e.dtype for e in checkpoint.entries.values()} - {x.dtype.name for x in ARRAYS.values()}:
            continue
        with hd.default_mesh(mesh_for(0)):
            sizes = [checkpoint.load(name).numpy().nbytes for name in checkpoint.entries]
        assert sum(sizes) == sum(array.nbytes for array in ARRAYS.values())
    assert refused > 200


def test_what_is_unknown_spoils_only_its_own_tensor(path):
    notes = {"scale": -0.5, "axes": [[1, None], {"dtype": True, "shape": "x"}], "by": {"a": {}}}
    header = {"a": notes | entry("U8", [2], [0, 2]) | {"z": []}, "b": entry("F4", [12], [2, 8])}
    path.write_bytes(file_of(header, bytes(range(8))))
    checkpoint = Checkpoint(path)
    assert checkpoint.entries == {"a": ("uint8", (2,)), "b": ("F4", (12,))}
    assert checkpoint.load("a").tolist() == [0, 1]
    with pytest.raises(NotImplementedError, match="'b': it has the unknown type \"F4\""):
        checkpoint.load("b")


def test_any_byte_but_zero_is_true(path):
    raw = bytes([0, 1, 2, 255])
    mask = np.frombuffer(raw, bool).copy()
    save(path, {"copied": hd.asarray(mask), "shared": hd.from_dlpack(mask), "loose": mask})
    assert path.read_bytes().endswith(bytes([0, 1, 1, 1]) * 3)
    path.write_bytes(file_of({"a": entry("BOOL", [4], [0, 4])}, raw))
    assert Checkpoint(path).load("a").numpy().tobytes() == bytes([0, 1, 1, 1])


def test_no_flipped_bit_changes_what_is_loaded(path):
    def contents():
        checkpoint = Checkpoint(path)
        tensors = {name: checkpoint.load(name).tolist() for name in checkpoint.entries}
        return checkpoint.entries, tensors, checkpoint.metadata["step"]

    save(path, {"a": on_one(np.int32([1, 2])), "c": on_one(np.float32([[3], [4]]))}, {"step": "3"})
    original, saved = path.read_bytes(), contents()
    for bit in range(8 * len(original)):
        changed = bytearray(original)
        changed[bit // 8] ^= 1 << bit % 8
        path.write_bytes(changed)
        with contextlib.suppress(ValueError, NotImplementedError):
            assert contents() == saved, bit


@pytest.mark.parametrize("dims", ["x,-", "-,x", "-,-"])
def test_every_chunk_is_verified(path, dims):
    array, layout = np.arange(701 * 301).reshape(701, 301), hd.Layout(hd.Mesh("x=3"), dims)
    save(path, {"a": hd.distribute(array, layout)})
    checkpoint, size = Checkpoint(path), path.stat().st_size
    assert np.array_equal(checkpoint.load("a", layout).numpy(), array)
    with open(path, "r+b", buffering=0) as file:
        for place in range(size - 1, size - array.nbytes, -200_000):
            os.pwrite(file.fileno(), b"\1", place)
            with pytest.raises(ValueError, match="do not match their checksum"):
                checkpoint.load("a", layout)
            os.pwrite(file.fileno(), b"\0", place)
            assert np.array_equal(checkpoint.load("a", layout).numpy(), array)


def test_a_file_that_changes_while_it_is_open(path):
    array = np.ones(50_000, np.float32)
    save(path, {"a": on_one(array)})
    checkpoint = Checkpoint(path)
    save(path, {"a": on_one(2 * array)})
    assert np.array_equal(checkpoint.load("a").numpy(), array)
    checkpoint = Checkpoint(path)
    os.truncate(path, 1000)
    with pytest.raises(ValueError, match="cut short"):
        checkpoint.load("a")

    path.write_bytes(file_of({"a": entry()}))
    checkpoint = Checkpoint(path)
    path.write_bytes(file_of({"longer": entry()}))
    with pytest.raises(ValueError, match="written to since it was opened"):
        checkpoint.load("a")


def test_a_save_follows_links_and_keeps_the_mode(tmp_path):
    real, near, far = tmp_path / "runs/7", tmp_path / "runs/last", tmp_path / "latest"
    real.parent.mkdir()
    near.symlink_to("7")
    far.symlink_to("runs/last")
    save(far, {"step": 0})
    for step, mode in enumerate([0o600, 0o664, 0o440]):
        real.chmod(mode)
        save(far, {"step": step})
        assert (Checkpoint(real).load("step").item(), real.stat().st_mode & 0o777) == (step, mode)
    assert far.is_symlink()
    assert near.is_symlink()

    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"loop": "too many symbolic links", "pipe": "not a regular file"}.items():
        with pytest.raises(ValueError, match=message):
            save(tmp_path / name, {"step": 0})


def test_a_failed_save_leaves_the_previous_checkpoint(path):
    x = on_one(np.arange(5000, dtype=np.float32))
    save(path, {"x": x[:2]})
    before = path.read_bytes()

    with pytest.raises(Exception, match=r"bad: .*take"):
        save(path, {"x": x, "bad": hd.take(x, on_one(np.array([5000])))})
    with pytest.raises(ValueError, match="cannot be named"):
        save(path, {"__metadata__": x})
    with pytest.raises(ValueError, match="reserved"):
        save(path, {"x": x}, {"heddle.version": "9"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(Exception, match="x: cannot write"):
            save(path, {"x": x})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]

    with open(f"{path}.partial", "wb") as other:
        fcntl.lockf(other, fcntl.LOCK_EX, 1)
        with pytest.raises(Exception, match="another save to it is under way"):
            save(path, {"x": x})
    assert path.read_bytes() == before


def test_nested_state(path):
    def state(seed, count):
        model = hd.nn.Sequential(hd.nn.Linear(seed, 2, 3))
        data = {"epoch": count, "best": 0.1 * count, "order": [count, 0], "seen": np.arange(count)}
        return {"model": model, "extra": (hd.full(2, count), None, []), "data": data}

    saved, fresh = state(1, 3), state(None, 1)
    save(path, saved)
    assert "model.layers.0.weight" in safetensors.numpy.load_file(path)
    restored = Checkpoint(path).restore(fresh)
    assert fresh["model"].layers[0].weight.tolist() == saved["model"].layers[0].weight.tolist()
    assert restored["model"].layers[0].weight is fresh["model"].layers[0].weight
    assert restored["extra"][0].tolist() == [3, 3]
    assert restored["data"].pop("seen").tolist() == [0, 1, 2]
    assert restored["data"] == {"epoch": 3, "best": 0.1 * 3, "order": [3, 0]}
    with pytest.raises(TypeError, match=r"'a\.0' is <class 'str'>"):
        save(path, {"a": ["text"]})


def test_the_shards_of_a_hugging_face_model(tmp_path):
    def open_with(weight_map):
        (tmp_path / "model.safetensors.index.json").write_text(
            json.dumps({"weight_map": weight_map})
        )
        return Checkpoint(tmp_path)

    with pytest.raises(FileNotFoundError, match="has neither"):
        Checkpoint(tmp_path)
    safetensors.numpy.save_file({"a": np.float16([1, 2]), "b": np.float16([0])}, tmp_path / "one")
    safetensors.numpy.save_file({"b": np.float16([3])}, tmp_path / "two")
    weights = {"a": hd.Variable(hd.zeros(2)), "b": hd.Variable(hd.zeros(1))}
    checkpoint = open_with({"a": "one", "b": "two"})
    with pytest.raises(ValueError, match="convert=True"):
        checkpoint.restore(weights)
    checkpoint.restore(weights, convert=True)
    assert [x.tolist() for x in weights.values()] == [[1, 2], [3]]
    for damaged, message in [
        ({"a": "two"}, "lacks it"),
        ({"a": "../one"}, "beside"),
        (7, "no index"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_with(damaged)
