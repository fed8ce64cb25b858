"""What needs a process of its own: ranks, GPUs, options, interrupts, forks and the exit."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import heddle as hd
import pytest

from tests.conftest import ROOT
from tests.gpu.harness import emulated

RANKS = Path(__file__).with_name("ranks.py")


def environment(base=os.environ, **more):
    return {**base, "PYTHONPATH": str(Path(hd.__file__).parents[1]), **more}


def run(*command, env=None, cwd=ROOT):
    done = subprocess.run(
        command,
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
        cwd=cwd,
    )
    assert done.returncode == 0, done.stderr
    return done


def python(source):
    return sys.executable, "-c", "import heddle as hd\n" + textwrap.dedent(source)


def test_one_process():
    assert run(sys.executable, RANKS).stdout == "rank 0 on cpu is right\n"


def test_under_mpirun():
    mpirun = "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"
    said = run(*mpirun, sys.executable, RANKS).stdout
    assert sorted(re.findall(r"rank (\d) on cpu is right", said)) == ["0", "1"]


def test_on_emulated_gpus():
    gpus = environment(emulated(CUDA_EMULATOR_DEVICES=4))
    assert run(sys.executable, RANKS, env=gpus).stdout == "rank 0 on cuda is right\n"


def test_symbolic_modules_on_emulated_gpus():
    source = """
        from tests.tensor.test_symbolic import test_symbolic_modules_agree_with_static_ones
        for name in ("statistics", "slices", "matmul"):
            test_symbolic_modules_agree_with_static_ones(name, 0)
    """
    run(*python(source), env=environment(emulated(CUDA_EMULATOR_DEVICES=4)))


def test_options_and_the_bound_on_the_cache():
    source = """
        hd.configure(cache_entries=2, asynchronous=False, threads=1, plugins=[])
        x = hd.zeros(1 << 20)
        assert x.is_ready() and x.mesh == hd.Mesh("x=2")
        double = hd.function(lambda x: x * 2)
        for operation in (double, hd.negative, double, hd.abs, double, hd.negative, hd.abs, double):
            assert operation(x).is_ready()
        print(hd.stats()[:4])
        try:
            hd.configure(threads=2)
        except ValueError as error:
            print(error)
    """
    said = run(*python(source), env=environment(HEDDLE_MESH="x=2")).stdout
    assert said == "(2, 7, 5, 2)\nconfigure() must come before the first mesh or tensor\n"


def test_the_limit_on_memory_holds_for_every_shape():
    source = """
        hd.configure(device_memory=1)
        for rows in (2, 3, 4, 2000):
            try:
                print(hd.ones((rows, 1024), device=hd.Mesh("x=2")).shape[0])
            except ValueError as error:
                print("no plan fits" in str(error))
    """
    assert run(*python(source)).stdout.split() == ["2", "3", "4", "True"]


def test_ctrl_c_interrupts_a_wait_and_the_program_can_end():
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = hd.distribute([1.0, 2.0], hd.Layout(hd.Mesh("x=2"), ["x"]))
        forever = hd.function(lambda x: hd.while_loop(lambda y: hd.sum(y) > 0, hd.abs, x))
        try:
            endless = forever(x)
            print("waiting", flush=True)
            endless.numpy()
        except KeyboardInterrupt:
            hd.cancel()
        endless = forever(x + 1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        hd.wait()
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(source), env=environment(), **pipes) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert "in wait" in errors
    assert errors.endswith("KeyboardInterrupt\n")


def test_a_forked_child_goes_on_and_an_unseen_failure_is_told_at_the_exit():
    source = """
        import os
        x = (hd.ones(1 << 20) + 1).wait()
        hd.wait()
        if os.fork() == 0:
            os._exit(int(hd.max(x * 3)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        x[[1 << 20]]
    """
    done = run(*python(source))
    assert done.stdout == "6\n"
    assert "an index is out of range" in done.stderr


@pytest.mark.parametrize("page", ["tensors.md", "arrays.md", "functions.md", "meshes.md"])
def test_the_examples_in_the_manual(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide" / page).read_text(), re.DOTALL)
    assert len(blocks) > 2
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run(sys.executable, "-c", "".join(blocks), cwd=tmp_path)
