import subprocess

import pytest


@pytest.fixture(scope="session")
def library(build_dir):
    return lambda name: str(build_dir / "lib" / f"lib{name}.so")


@pytest.fixture(scope="session")
def run_exec(build_dir):
    """Runs a program, given as a path or as text, and checks the exit status."""

    def run(program, *flags, status=0):
        text = program if isinstance(program, str) else None
        command = [build_dir / "bin" / "heddle-exec", *([] if text else [program]), *flags]
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return run
