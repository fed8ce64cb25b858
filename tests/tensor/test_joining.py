"""Eager operations that share a kernel give what they give apart."""

import json
import subprocess
import threading
from pathlib import Path

import heddle as hd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

SIDE = 1024  # Four tensors of this side repay a compilation.
STEPS = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: xp.abs(a) - 1,
    lambda xp, a, b: a.T,
    lambda xp, a, b: xp.maximum(a, b.T),
    lambda xp, a, b: xp.where(a > b, a, 2),
    lambda xp, a, b: a - xp.max(b, axis=0),
    lambda xp, a, b: xp.astype(xp.astype(a, xp.int32) % 5, xp.float32),
]


def matrix(seed, side=SIDE):
    return np.random.default_rng(seed).integers(-4, 5, (side, side)).astype("f")


@pytest.mark.parametrize("layout", [None, "x,-"])
@pytest.mark.parametrize("seed", range(2))
def test_random_programs_whose_values_are_read_in_any_order(seed, layout):
    rng, layout = np.random.default_rng(seed), layout and hd.Layout(hd.Mesh("x=2"), layout)
    wanted, program = [matrix(seed), matrix(9)], []
    for _ in range(9):
        program.append((STEPS[rng.integers(len(STEPS))], rng.integers(len(wanted))))
        wanted.append(program[-1][0](np, wanted[-1], wanted[program[-1][1]]))
    inputs = [hd.asarray(x, layout=layout) for x in wanted[:2]]
    order = [-1, *rng.permutation(len(wanted))[:3]]
    for _ in range(5):
        values = list(inputs)
        for step, other in program:
            values.append(step(hd, values[-1], values[other]))
        assert all(np.array_equal(values[place].numpy(), wanted[place]) for place in order)


def test_a_joint_is_compiled_once_it_pays_and_stores_nothing_in_between():
    column = hd.arange(1 << 14, dtype=hd.int32)[:, None]
    before = hd.stats()
    Path("/proc/self/clear_refs").write_text("5")

    def kilobytes():
        with open("/proc/self/status") as status:
            return int(status.read().split("VmHWM:")[1].split()[0])

    start = kilobytes()
    assert hd.max(column * column.T).item() == ((1 << 14) - 1) ** 2  # A product of 1 GiB.
    assert kilobytes() - start < 100_000
    assert (hd.stats() - before).misses <= 5


@pytest.mark.parametrize("rows", [1, 8])
def test_a_product_with_transposed_weights(rows):
    x, weights = matrix(0, 2048)[:rows], matrix(1, 2048)
    assert_array_equal((hd.asarray(x) @ hd.asarray(weights).T).numpy(), x @ weights.T)


@pytest.mark.parametrize(("rows", "dtype"), [((5,), "f"), ((2, 16), "f"), ((3, 3), "d")])
def test_a_few_rows_make_no_copy_of_transposed_weights(rows, dtype, tmp_path, heddle_cli):
    x = matrix(0)[: np.prod(rows), :301].reshape(*rows, -1).astype(dtype)
    weights = matrix(1)[:1001, :301].astype(dtype)
    hd.export(tmp_path / "f.heddle", lambda x, w: abs(x @ w.T + w[:, 0]), x, weights)
    got = hd.load(tmp_path / "f.heddle")(hd.asarray(x), hd.asarray(weights))
    assert_array_equal(got.numpy(), abs(x @ weights.T + weights[:, 0]))
    report = subprocess.check_output([heddle_cli, "inspect", tmp_path / "f.heddle", "--json"])
    assert json.loads(report)["arena_bytes"] < weights.nbytes / 4


def test_what_waits_sees_its_operands_as_they_were():
    host = np.ones((128, 128), "f")
    variable, borrowed = hd.Variable(host), hd.from_dlpack(host, copy=False)
    doubled, tripled = variable * 2, borrowed * 3
    variable[0] = 5.0
    (tripled + 1).wait()
    del borrowed
    host[:] = 0
    assert (hd.max(doubled).item(), hd.min(tripled).item()) == (2, 3)


def test_a_failure_passes_through_and_threads_share_the_work():
    x = hd.asarray(matrix(0, 128))
    with pytest.raises(RuntimeError, match="out of range"):
        hd.sum(x[hd.full(128, 500)] * 2).wait()
    shared, sums = [x + i for i in range(50)], []
    threads = [
        threading.Thread(target=lambda: sums.append([hd.sum(y * 2).item() for y in shared]))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == [[2 * (matrix(0, 128) + i).sum() for i in range(50)]] * 3
