"""Containers, sound and damaged, and weights that lie outside their graph."""

import json
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from heddle.llm import Model
from heddle.tflite import Interpreter

from tests import models
from tests.llm import container, scripted, tiny
from tests.llm.container import GRAPH, LLM_METADATA, WEIGHTS

TABLE = np.arange(16).reshape(4, 4)


def split(table=TABLE, group="tflite_weights", **fields):
    """A model whose largest constant is an external buffer, and the bytes of its group."""
    model = scripted.graphs(table)
    tensor = next(tensor for tensor in model.main.table.tensors if tensor.shape == [4, 4])
    data = model.table.buffers[tensor.buffer].data.tobytes()
    model.table.buffers[tensor.buffer] = schema.BufferT()
    tensor.buffer, tensor.externalBuffer = 0, 0x80000007
    model.table.externalBufferGroups = [schema.ExternalBufferGroupT(name) for name in ("", group)]
    fields = {
        "id": 0x80000007,
        "group": 1,
        "offset": 5,
        "length": 64,
        "packing": "unpacked",
    } | fields
    model.table.externalBuffers = [schema.ExternalBufferT(**fields)]
    return model.serialize(), bytes(5) + data


def logits_of(path, **options):
    return Model(path, **options).session().feed([2]).tolist()


def test_weights_in_a_section(tmp_path):
    graph, weights = split()
    sections = [(WEIGHTS, "vision_encoder", bytes(99)), (GRAPH, "prefill_decode", graph)]
    (path := tmp_path / "m.litertlm").write_bytes(container.container(sections))
    with pytest.raises(FileNotFoundError, match="tflite_weights"):
        Model(path)
    path.write_bytes(container.container([*sections, (WEIGHTS, "prefill_decode", weights)]))
    assert logits_of(path) == [8, 9, 10, 11]


def test_weights_in_another_file(tmp_path):
    path = tmp_path / "m.tflite"
    for table in (TABLE, -TABLE):
        graph, weights = split(table, "weights.bin")
        path.write_bytes(graph)
        (tmp_path / "weights.bin").write_bytes(weights)
        assert logits_of(path) == table[2].tolist()
    interpreter = Interpreter(path)
    constant = next(t for t in interpreter.get_tensor_details() if list(t["shape"]) == [4, 4])
    np.testing.assert_array_equal(interpreter.get_tensor(constant["index"]), -TABLE)
    with open(tmp_path / "weights.bin", "ab") as file:
        file.write(b"more")
    with pytest.raises(RuntimeError, match="rewritten"):
        interpreter.allocate_tensors()
    with pytest.raises(ValueError, match=r"separate file 'weights\.bin'"):
        Interpreter(model_content=graph)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"group": "missing.bin"}, r"cannot open .*missing\.bin"),
        ({"group": "../inner/tflite_weights"}, "its own folder"),
        ({"group": "{folder}/tflite_weights"}, "its own folder"),
        ({"offset": 6}, "outside the file"),
        ({"offset": 2**64 - 1}, "outside the file"),
        ({"length": 63}, "needs 64 bytes"),
        ({"id": 1}, "no external buffer"),
        ({"packing": "tiled"}, "packing 'tiled'"),
    ],
)
def test_bad_external_buffers_are_refused(fields, reason, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    group = fields.get("group", "tflite_weights").format(folder=folder)
    graph, weights = split(**fields | {"group": group})
    (folder / "m.tflite").write_bytes(graph)
    (folder / "tflite_weights").write_bytes(weights)
    with pytest.raises(ValueError, match=reason):
        Interpreter(folder / "m.tflite")


def damaged_containers():
    graph = GRAPH, "prefill_decode", scripted.graphs(TABLE).serialize()
    metadata = container.llm_metadata(start=[1], template="text")
    sections = [(LLM_METADATA, None, metadata), graph]
    whole = container.container(sections)

    def moved(section, field, offset):
        return container.container(
            sections, edit=lambda all: all[section].__setitem__(field, offset)
        )

    yield whole[:20], "no header"
    yield whole[:100], "header does not lie inside"
    yield whole[:-1], "section 1 claims"
    yield whole[:8] + b"\2" + whole[9:], "version 2.7"
    yield whole[:32] + b"\xff" * 8 + whole[40:], "header is not valid"
    yield moved(1, 3, 2**64 - 1), "section 1 claims"
    yield moved(1, 2, 32769), "section 1 claims"
    yield moved(0, 3, 32776), "overlap"
    yield moved(0, 2, 32), "overlap"
    yield moved(1, 3, 32768 + 100), "FlatBuffer is not valid"
    yield container.container(sections[:1]), "no graph section 'prefill_decode'"
    for data in (metadata[:-3], b"\xff" * 11, container.message((2, b"\x0a\x7f"))):
        yield container.container([(LLM_METADATA, None, data), graph]), "metadata is not valid"


def test_damaged_containers_are_refused(tmp_path):
    for data, reason in damaged_containers():
        (tmp_path / "m.litertlm").write_bytes(data)
        with pytest.raises((ValueError, NotImplementedError), match=reason):
            Model(tmp_path / "m.litertlm")


def test_the_commands_take_a_container(heddle_cli, tmp_path, monkeypatch):
    def heddle(*arguments):
        command = [heddle_cli, *arguments]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout

    design = tiny.Design("G", prefills=(4,), embedders=("embeddings",))
    path = tiny.save(design, tmp_path / "m.litertlm")
    assert json.loads(heddle("inspect", path, "--json"))["signatures"] == ["prefill_4", "decode"]
    assert "decode_embedder" in heddle("inspect", path, "--section", "embedder")
    assert json.loads(heddle("bench", path, "--signature", "decode", "--runs", "1", "--json"))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        heddle("inspect", path, "--section", "aux")
    assert "has 'embedder', 'prefill_decode'" in failure.value.stderr

    source = models.save(scripted.graphs(TABLE), tmp_path / "source.tflite")
    path.write_bytes(container.container([(GRAPH, None, source.read_bytes())]))
    heddle("compile", path, "-o", module := tmp_path / "module.litertlm")
    with pytest.raises(ValueError, match="HEDDLE_ALLOW_MODULES"):
        Model(module)
    with pytest.raises(subprocess.CalledProcessError):
        heddle("inspect", module)
    monkeypatch.setenv("HEDDLE_ALLOW_MODULES", "1")
    assert logits_of(module) == [8, 9, 10, 11]
