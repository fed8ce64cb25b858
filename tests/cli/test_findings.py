"""What `heddle run` makes of a model's outputs, and its runs over many files."""

import json
import struct
import zipfile
import zlib

import flatbuffers
import numpy as np
import pytest

from tests import models
from tests.cli.test_input_files import described, metadata, png
from tests.python.test_edited_models import add_cell
from tests.tflite_builder import Model, Quantization

HEIGHT, WIDTH = 100, 200


@pytest.fixture(autouse=True)
def photo(tmp_path):
    (tmp_path / "black.png").write_bytes(png(np.zeros((HEIGHT, WIDTH, 3), np.uint8)))


def output_metadata(*outputs):
    """Each has a `name`, and may have `labels`, a file's name, and `box`: order, kind and unit."""
    builder = flatbuffers.Builder()

    def table(offsets, **numbers):
        builder.StartObject(7)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, number in numbers.items():
            builder.PrependUint8Slot(int(slot[1:]), number, 0)
        return builder.EndObject()

    def list_of(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def tensor(name, labels=None, box=None):
        fields = {0: builder.CreateString(name)}
        if labels:
            fields[6] = list_of(table({0: builder.CreateString(labels)}, _2=2))
        if box:
            order = builder.CreateNumpyVector(np.uint32(box[0]))
            fields[3] = table({1: table({0: order}, _1=box[1], _2=box[2])}, _0=3)
        return table(fields)

    graph = table({3: list_of(*[tensor(**output) for output in outputs])})
    builder.Finish(table({3: list_of(graph)}), b"M001")
    return bytes(builder.Output())


def giving(*outputs):
    """Takes an image of 8 by 16, and gives constants."""
    model = Model()
    model.main.input([1, 8, 16, 3])
    model.main.output(*[model.main.constant(output) for output in outputs])
    return model


def save(model, tmp_path, *outputs):
    path = tmp_path / "m.tflite"
    models.save(described(model, output_metadata(*outputs)) if outputs else model, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("names.txt", "ant\nbee\ncat\n")
    return path


def findings(heddle, model, *flags):
    (run,) = json.loads(heddle("run", model, "black.png", "--json", *flags).stdout)
    return run


def marked(path):
    """Which pixels of a PNG file are not black."""
    data, packed, at = path.read_bytes(), b"", 8
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8 : at + 8 + size] * (kind == b"IDAT")
        at += size + 12
    rows = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(HEIGHT, -1).tolist()
    above = [0] * (3 * WIDTH + 3)
    for row in rows:
        kind, row[:] = row[0], [0, 0, 0, *row[1:]]
        for i in range(3, len(row)):
            near = row[i - 3], above[i], above[i - 3]
            paeth = min(near, key=lambda x: abs(near[0] + near[1] - near[2] - x))
            row[i] = (row[i] + (0, *near[:2], (near[0] + near[1]) // 2, paeth)[kind]) % 256
        above = row
    return np.reshape(rows, (HEIGHT, -1, 3))[:, 1:].any(-1)


def test_labels_come_from_the_model(heddle, tmp_path):
    model = giving(np.float32([7]), np.float32([[0.25, 0.125, 0.5]]))
    path = save(model, tmp_path, {"name": "other"}, {"name": "scores", "labels": "names.txt"})
    *ranking, other = heddle("run", path, "black.png").stdout.splitlines()
    assert [line.split()[2] for line in ranking] == ["cat", "ant", "bee"]
    assert other.endswith("float32[1] 7")
    run = findings(heddle, path, "--top=1")
    assert run["classes"] == [[{"class": 2, "score": 0.5, "label": "cat"}]]
    assert run["outputs"][1]["values"] == [0.25, 0.125, 0.5]
    path = save(model, tmp_path, {"name": "other"}, {"name": "scores", "labels": "lost.txt"})
    assert "lost.txt, but the model does not hold it" in heddle("run", path).stderr


@pytest.mark.parametrize(
    ("box", "numbers"),
    [
        (([1, 0, 3, 2], 1, 0), [0.5, 0.25, 0.75, 0.75]),
        (([], 2, 0), [0.25, 0.5, 0.5, 0.25]),
        (([], 3, 1), [8, 5, 8, 2]),
    ],
    ids=["boundaries", "corner", "centre in pixels"],
)
def test_boxes_by_the_metadata(heddle, tmp_path, box, numbers):
    scores, classes, count = np.float32([[0.25, 0.75, 1]]), np.int32([[0, 1, 2]]), np.float32([2])
    path = save(
        giving(scores, np.float32([[numbers] * 3]), count, classes),
        tmp_path,
        {"name": "score"},
        {"name": "location", "box": box},
        {"name": "number of detections"},
        {"name": "category", "labels": "names.txt"},
    )
    sides = {"left": 50, "top": 50, "right": 150, "bottom": 75}
    run = findings(heddle, path, "--draw=boxes.png")
    assert run["detections"] == [{"class": 1, "score": 0.75, "label": "bee", "box": sides}]
    assert len(findings(heddle, path, "--threshold=0.1")["detections"]) == 2
    pixels = marked(tmp_path / "boxes.png")
    assert pixels[75, 50:150].all() and pixels[50:75, 150].all() and not pixels[55:70, 55:145].any()


@pytest.mark.parametrize("labels", ["ant\nbee\n", "???\nant\nbee\n", "1 bee\n"])
def test_boxes_by_the_operator(heddle, tmp_path, labels):
    model = Model()
    graph = model.main
    graph.input([1, 8, 16, 3])
    settings = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}
    settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    settings |= {f"{name}_scale": 1.0 for name in "yxhw"}
    inputs = [np.zeros((1, 1, 4)), [[[0, 0.25, 0.75]]], [[0.625, 0.5, 0.25, 0.5]]]
    outputs = [graph.tensor("float32") for _ in range(4)]
    graph.op(
        "TFLite_Detection_PostProcess",
        [graph.constant(np.float32(values)) for values in inputs],
        outputs,
        custom=settings,
    )
    graph.output(*reversed(outputs))
    (tmp_path / "labels").write_text(labels)
    shown = heddle("run", save(model, tmp_path), "black.png", "--labels=labels").stdout
    assert shown.split()[6:] == ["0.7500", "1", "50", "50", "150", "75", "bee"]


CLASSES = np.repeat([[[0] * 6 + [2] * 2]], 4, axis=1)


@pytest.mark.parametrize(
    "mask",
    [CLASSES, np.eye(3, dtype="f4")[CLASSES], np.eye(3, dtype="f4")[CLASSES].transpose(0, 3, 1, 2)],
    ids=["classes", "scores", "planes"],
)
def test_masks(heddle, tmp_path, mask):
    path = save(giving(mask.copy()), tmp_path, {"name": "mask", "labels": "names.txt"})
    segments = findings(heddle, path, "--draw=drawn")["segments"]
    assert [(x["label"], x["share"]) for x in segments] == [("ant", 0.75), ("cat", 0.25)]
    pixels = marked(tmp_path / "drawn" / "black.png")
    assert pixels[:, 150:].all() and not pixels[30:, :150].any()


@pytest.mark.parametrize(
    "points",
    [np.float32([[[[0.5, 0.25, 0.9]] * 4 + [[0.1, 0.1, 0.1]]]]), np.float32([[4, 4, -9] * 4])],
    ids=["scored fractions", "pixels with depth"],
)
def test_key_points(heddle, tmp_path, points):
    run = findings(heddle, save(giving(points), tmp_path), "--draw=points.png")
    assert [(point["x"], point["y"]) for point in run["key_points"]] == [(50, 50)] * 4
    assert np.argwhere(marked(tmp_path / "points.png")).mean(0).tolist() == [49.5, 49.5]


def test_what_cannot_be_drawn_is_refused(heddle, tmp_path):
    path = save(giving(np.float32([1, 2])), tmp_path)
    for flags, message in (
        (["--draw=x.png"], "needs an image"),
        (["black.png", "--draw=x.png"], "finds no boxes"),
        (["black.png", "--top=1", "--draw=x.jpg"], "a .png file"),
        (["black.png", "--top=1", "--draw=."], "is an input"),
    ):
        assert message in heddle("run", path, *flags, status=1).stderr


@pytest.mark.parametrize(
    ("normalization", "stored"),
    [(([0], [510]), -28), (([0], [255]), 72), (([0], [1]), 72)],
    ids=["differs", "is the quantization's", "is of the stored numbers"],
)
def test_a_quantized_input_gets_the_metadatas_normalization(
    heddle, tmp_path, normalization, stored
):
    (tmp_path / "black.png").write_bytes(png(np.full((1, 1, 3), 200, np.uint8)))
    model = models.identity([1, 1, 1, 3], "int8", Quantization(1 / 255, -128))
    path = save(described(model, metadata(normalization=normalization)), tmp_path)
    assert findings(heddle, path)["outputs"][0]["values"] == [stored] * 3


def test_many_files_each_get_a_run_with_fresh_state(heddle, tmp_path):
    model = Model()
    add_cell(model.main)
    path = save(model, tmp_path)
    (tmp_path / "other").mkdir()
    for number, name in enumerate(files := ["a.npy", "b.npy", "other/a.npy"]):
        np.save(tmp_path / name, np.float32([[number]]))
    runs = json.loads(heddle("run", path, "--input", *files, "--json", "--output-dir=out").stdout)
    assert [(*run["files"], *run["outputs"][0]["values"]) for run in runs] == list(
        zip(files, [1, 2, 3], strict=True)
    )
    written = [np.load(*(tmp_path / "out" / name).iterdir()).item() for name in ("a", "b", "a_1")]
    assert written == [1, 2, 3]
    assert "\n\nb.npy:\n" in heddle("run", path, *files).stdout


def test_named_files_serve_every_run(heddle, tmp_path):
    path = save(models.two_signatures(), tmp_path)
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", np.float32([number, 0]))
    runs = json.loads(heddle("run", path, "b=2.npy", "0.npy", "1.npy", "--json").stdout)
    assert [run["outputs"][0]["values"][0] for run in runs] == [-2, -1]
    assert "too few files" in heddle("run", path, "0.npy", "1.npy", "2.npy", status=1).stderr
    assert "more files" in heddle("bench", path, *["--input=0.npy"] * 4, status=1).stderr
