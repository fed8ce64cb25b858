"""Meshes that work at the same time, pipelines, strings, and what plans and traces show."""

import json
import sys

import heddle as hd
import numpy as np
import pytest

from tests.tensor.test_processes import environment, python, run

HERE, THERE = "a:x=1@0", "b:x=1@1"


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / shape[0] ** 0.5


def this_line():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


@hd.function
def forever(x):
    return hd.while_loop(lambda x: hd.sum(x) > 0, lambda x: x * x, x)


def test_a_mesh_works_and_fails_while_another_is_busy():
    here, there = hd.Mesh(HERE), hd.Mesh("b:x=2@1,2")
    busy = forever(hd.ones(4, device=here))
    x = hd.ones((200, 200), layout=hd.Layout(there, "x,-"))
    assert float(hd.sum(x @ x)) == 200**3
    with pytest.raises(RuntimeError, match="out of range"):
        hd.take(x, hd.asarray([200], device=there), axis=0).wait()
    later = hd.copy_to_mesh(busy, there)
    assert float(hd.sum(x)) == 200**2
    assert not busy.is_ready()
    hd.cancel()
    with pytest.raises(RuntimeError, match="cancelled"):
        later.wait()


def test_the_parts_of_one_function_run_at_the_same_time():
    @hd.function
    def both(x):
        y = hd.copy_to_mesh(x, hd.Mesh(THERE))
        return forever(x), hd.sum(y @ y)

    busy, total = both(hd.ones((100, 100), device=hd.Mesh(HERE)))
    assert float(total) == 100**3
    assert not busy.is_ready()
    hd.cancel()


def test_a_copy_sees_the_value_from_before_an_update_in_place():
    here, there = hd.Mesh(HERE), hd.Mesh(THERE)
    counts = hd.Variable(hd.zeros(100_000, device=here))
    copies = []
    for step in range(1, 30):
        copies.append(hd.sum(hd.copy_to_mesh(counts, there)))
        counts[step] = 1.0
    assert [float(total) for total in copies] == list(range(29))


def check_pipeline(meshes, micro_batches, shown_on):
    """Two steps of training, against the same on one device."""
    x = normal(9, 50, 128) * 7

    def train(through, places):
        weights = [hd.Variable(normal(i, 128, 128), place) for i, place in enumerate(places)]

        def loss(weights, x):
            stages = [lambda x, w=w: x + hd.tanh(x @ w) @ w.T for w in weights]
            return hd.mean(through(stages, x) ** 2)

        @hd.function
        def step(x):
            value, gradients = hd.value_and_grad(loss)(weights, x)
            for w, gradient in zip(weights, gradients, strict=True):
                w.assign_sub(gradient)
            return value

        results = [step(hd.asarray(x)) for _ in range(2)] + weights
        return [hd.copy_to_mesh(result, shown_on).numpy() for result in results]

    def plain(stages, x):
        for stage in stages:
            x = stage(x)
        return x

    got = train(
        lambda stages, x: hd.pipeline(stages, meshes, x, micro_batches=micro_batches),
        [hd.Layout(mesh, [None, next(iter(mesh.axes), None)]) for mesh in meshes],
    )
    wanted = train(plain, [hd.asarray(x).layout] * len(meshes))
    for own, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(own, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("text", "micro_batches"), [("stage=2", 4), ("stage=3,x=2", 2)])
def test_a_pipeline_trains_as_one_device_does(text, micro_batches):
    mesh = hd.Mesh(text)
    stages = [mesh.slice("stage", index) for index in range(mesh.axes["stage"])]
    check_pipeline(stages, micro_batches, mesh)


def test_a_pipeline_takes_trees_and_refuses_mistakes():
    mesh, x = hd.Mesh("stage=2"), hd.arange(5.0)
    stages = [lambda d: (d["a"], d["a"] * d["b"]), lambda pair: [pair[0] + pair[1]]]
    (result,) = hd.pipeline(stages, mesh, {"a": x, "b": x})
    assert (result.tolist(), result.mesh) == ([0, 2, 6, 12, 20], mesh.slice("stage", 1))
    for arguments, message in [
        ((stages, hd.Mesh("x=2"), x), "no axis 'stage'"),
        ((stages[:1], mesh, x), "1 stages for 2 meshes"),
        ((stages, mesh, [x, x[1:]]), "share no batch"),
        (([hd.abs, hd.sum], mesh, x), "share no batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            hd.pipeline(*arguments)


def zigzag(x, w, move, layers=3):
    for _ in range(layers):
        y = hd.tanh(x @ w)
        x = y * x + move(hd.sin(move(x, THERE)), HERE) * hd.stop_gradient(y) + y
    return hd.sum(x * x) + hd.sum(hd.cond(hd.sum(x) > 1e9, lambda: hd.sqrt(x * 0), lambda: y))


def copy(x, text):
    return hd.copy_to_mesh(x, hd.Mesh(text))


@pytest.mark.parametrize("wrap", [hd.function, lambda f: f], ids=["traced", "eager"])
def test_gradients_of_two_orders_through_meshes_are_those_of_one(wrap):
    x, w = (hd.asarray(normal(seed, 6, 6), device=hd.Mesh(HERE)) for seed in (1, 2))

    def slopes(move):
        first = hd.grad(lambda x, w: zigzag(x, w, move, 2), (0, 1))
        second = hd.grad(lambda x, w: hd.sum(first(x, w)[1] ** 2))
        return wrap(lambda x, w: (*first(x, w), second(x, w)))(x, w)

    for got, wanted in zip(slopes(copy), slopes(lambda x, _: x), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)


def test_transformations_compose_with_copies_between_meshes():
    x, w = (hd.asarray(normal(seed, 6, 6), device=hd.Mesh(HERE)) for seed in (1, 2))

    def results(move):
        def through(x):
            y = hd.remat(lambda x: hd.tanh(x @ w))(x)
            return y * move(hd.vmap(hd.sin)(move(y @ x, THERE)), HERE)

        def outer(x):
            # The copy is none of the inner gradient's business, but cuts its way in two.
            inner = hd.grad(lambda w: hd.sum(hd.tanh(x @ w) * through(x)))
            return hd.sum(inner(w) ** 2)

        return hd.function(lambda x: (hd.jvp(through, (x,), (w,))[1], hd.grad(outer)(x)))(x)

    for got, wanted in zip(results(copy), results(lambda x, _: x), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)


def events_of(source, path, **options):
    run(*python(source), env=environment(HEDDLE_TRACE=str(path), **options))
    return json.loads(path.read_text())["traceEvents"][1:]


def test_no_product_is_computed_twice(tmp_path):
    source = """
        here, there = hd.Mesh("a:x=1@0"), hd.Mesh("b:x=1@1")
        def loss(x, w):
            for _ in range(4):
                x = hd.tanh(x @ w) + hd.copy_to_mesh(hd.sin(hd.copy_to_mesh(x, there)), here)
            return hd.sum(x), x @ w
        x = hd.ones((32, 32), device=here)
        hd.wait(hd.function(hd.value_and_grad(loss, (0, 1), has_aux=True))(x, x))
    """
    events = events_of(source, tmp_path / "trace.json")
    products = [x for x in events if x["cat"] == "kernel" and "gemm" in x["name"]]
    assert len(products) == 4 * 3 + 1


def test_a_trace_shows_each_kind_of_work_with_its_line(tmp_path):
    source = """\
        x = hd.ones((4, 4), layout=hd.Layout(hd.Mesh("x=2"), "x,-"))
        y = hd.relayout(x, hd.Layout(x.mesh, "-,x"))
        z = hd.copy_to_mesh(y, hd.Mesh("b:x=1"))
        @hd.function
        def total(x):
            return hd.sum(x)
        total(x)
        large = hd.sin(hd.ones(1 << 14))
        hd.max(large)
    """
    events = events_of(source, tmp_path / "trace.json")
    seen = {(x["cat"], x["name"], x.get("args", {}).get("detail")) for x in events}
    assert seen >= {
        ("compile", "relayout", "<string>:3"),
        ("reshard", "relayout", "<string>:3"),
        ("collective", "all_to_all", "relayout, called at <string>:3"),
        ("reshard", "copy_to_mesh", "<string>:4"),
        ("op", "total", "<string>:8"),
        ("op", "sin", "<string>:9"),
        ("collective", "all_reduce", "sum at <string>:7, called at <string>:8"),
    }


def test_gradients_are_summed_while_the_backward_pass_goes_on(tmp_path):
    source = """
        mesh = hd.Mesh("x=2")
        weights = [hd.Variable(hd.ones((64, 64), device=mesh)) for _ in range(3)]
        def loss(weights, x):
            for w in weights:
                x = hd.tanh(x @ w)
            return hd.sum(x)
        @hd.function
        def step(x):
            for w, gradient in zip(weights, hd.grad(loss)(weights, x)):
                w.assign_sub(gradient)
        step(hd.ones((512, 64), layout=hd.Layout(mesh, "x,-")))
    """
    events = events_of(source, tmp_path / "trace.json", HEDDLE_THREADS="1")
    # A collective's span is the wait for it. The first comes after all products.
    names = [x["name"] for x in events if x["cat"] in ("kernel", "collective")]
    assert names.count("all_reduce") == 2 * 3
    assert sum("gemm" in name for name in names[: names.index("all_reduce")]) == 2 * 8


def test_a_function_shows_its_plan():
    mesh, lines = hd.Mesh("x=2"), []

    def body(x, w):
        total, _ = hd.sum(x @ w, axis=0), lines.append(this_line())
        return hd.copy_to_mesh(total, hd.Mesh(THERE)), lines.append(this_line())

    body.__name__ = "<b>&"
    step = hd.function(body)
    assert "no plan" in repr(step.plan())
    step(hd.ones((4000, 3), layout=hd.Layout(mesh, "x,-")), hd.ones((3, 512), device=mesh))
    rows = {row.what: row[1:] for row in step.plan().rows}
    assert rows["argument 0"][:2] == ("float32[4000, 3]", "[x,-] on x=2")
    assert rows["all_reduce"][2:] == (2048, f"sum at {lines[0]}")
    assert rows["copy"][2:] == (2048, lines[1])
    assert rows["result 0"][1] == f"[-] on {hd.Mesh(THERE)}"
    for shown in repr(step.plan()), step._repr_html_():
        assert "2 KiB" in shown
        assert lines[0] in shown
    assert "&lt;b&gt;&amp;" in step._repr_html_()


def test_a_mesh_tells_its_devices_coordinates():
    mesh = hd.Mesh("x=2,y=2@3,1,2,0")
    assert mesh.local_devices == (3, 1, 2, 0)
    assert [tuple(place.values()) for place in mesh.local_coordinates] == list(np.ndindex(2, 2))
    assert mesh.coordinates(2) == {"x": 1, "y": 0}
    with pytest.raises(ValueError, match="no device 4"):
        mesh.coordinates(4)


@pytest.mark.parametrize("words", [["é\0", "", "\1", "\ud800 long", "z"], [b"\0", b"", b"\xff\1"]])
def test_strings_are_packed_unpacked_and_copied(words):
    layout = hd.Layout(hd.Mesh("x=4"), "x")
    x = hd.distribute(words, layout)
    assert (x.shape, x.layout, x.tolist()) == ((len(words),), layout, words)
    pieces = hd.unpack(x)
    for piece in pieces:
        assert piece.numpy().tolist() == words[layout.slices(x.shape, piece.device_id)[0]]
    assert hd.pack(pieces, layout).tolist() == words
    copy = hd.copy_to_mesh(x, hd.Mesh("b:x=2,y=2"))
    assert (copy.layout.dims, copy.tolist()) == (("x",), words)
    whole = hd.relayout(x, hd.Layout(layout.mesh, "-"))
    assert [piece.numpy().tolist() for piece in hd.unpack(whole)] == [words] * 4


def test_scalars_and_arrays_of_strings_and_their_mistakes():
    mesh = hd.Mesh("x=2")
    assert hd.copy_to_mesh("one", mesh).tolist() == "one"
    table = np.array([["a", "bc"], ["def", ""]])
    assert hd.distribute(table, hd.Layout(mesh, "-,x")).tolist() == table.tolist()
    with pytest.raises(ValueError, match="differs from its replica"):
        hd.pack([["a"], ["b"]], hd.Layout(mesh, "-"))
    with pytest.raises(TypeError, match="not both"):
        hd.pack([["a"], [b"b"]], hd.Layout(mesh, "x"))
    with pytest.raises(ValueError, match="rank"):
        hd.distribute(table, hd.Layout(mesh, "x"))


def test_collectives_among_many_devices():
    mesh = hd.Mesh("x=40")
    host = np.arange(40 * 83).reshape(40, 83)
    x = hd.distribute(host, hd.Layout(mesh, "x,-"))
    assert hd.sum(x, axis=0).tolist() == host.sum(0).tolist()
    for dims in "-,-", "-,x":
        assert hd.relayout(x, hd.Layout(mesh, dims)).tolist() == host.tolist()
