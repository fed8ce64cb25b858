"""Tensors in a job: ranks that disagree, their children, launchers, and strict sharding."""

import shutil
import sys

import pytest

from tests.mesh.test_mesh_on_ranks import ONE_HOST
from tests.tensor.test_processes import environment, python, run


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
@pytest.mark.parametrize("scenario", ["mistakes", "children", "own_mpi", "several_meshes"])
def test_on_two_ranks(scenario, tmp_path):
    done = run(*ONE_HOST, "-n", "2", sys.executable, "-m", "tests.tensor.jobs", scenario, tmp_path)
    assert done.stdout.count("passed") == 2


@pytest.mark.parametrize("launcher", ["PMI", "MV2_COMM_WORLD"])
def test_another_launchers_rank_has_its_own_device_but_no_mesh(launcher):
    source = """
        print(hd.process_index(), hd.process_count(), hd.asarray([7]).tolist())
        try:
            print(hd.Mesh("x=2"))
        except NotImplementedError as error:
            print(error)
    """
    job = environment(**{f"{launcher}_RANK": "1", f"{launcher}_SIZE": "3"})
    said = run(*python(source), env=job).stdout
    assert said.startswith(f"1 3 [7]\n{launcher}_SIZE says")
    assert run(*python(source), env=job | {"HEDDLE_MPI": "0"}).stdout == "0 1 [7]\nx=2\n"


STRICT = """\
import heddle as hd, numpy as np
hd.configure(strict_sharding=True)
mesh = hd.Mesh("x=2")
values, places = np.float32(np.arange(15).reshape(5, 3)), np.arange(15).reshape(5, 3) % 2
x, ids = (hd.distribute(a, hd.Layout(mesh, "x,-")) for a in (values, places))
table = hd.distribute(values, hd.Layout(mesh, "-,-"))
marked = values.copy()
np.put_along_axis(marked, places, -1, 1)
for got, wanted in [
    (hd.embedding(table, ids), values[places]),
    (table[ids, ids], values[places, places]),
    (hd.take_along_axis(x, ids, axis=1), np.take_along_axis(values, places, 1)),
    (hd.scatter_along_axis(x, ids, -1.0, axis=1), marked),
]:
    assert np.array_equal(got.numpy(), wanted)
assert hd.stats().collectives == 0

@hd.function
def traced(x):
    y = hd.cumulative_sum(x, axis=0)
    return y + 1

for refused in (lambda: hd.sort(x, axis=0), lambda: traced(x), hd.embedding(table, ids + 4).wait):
    try:
        refused()
    except (ValueError, RuntimeError) as error:
        print(error)
"""


def test_strict_sharding_allows_local_look_ups_and_names_the_line_that_it_refuses(tmp_path):
    program = tmp_path / "strict.py"
    program.write_text(STRICT)
    eager, traced, failed = run(sys.executable, program).stdout.splitlines()
    assert f"{program}:23: strict sharding refuses" in eager
    assert f"that cumulative_sum at {program}:20 needs" in traced
    assert "an index is out of range" in failed
