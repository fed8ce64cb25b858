import subprocess

import pytest


@pytest.fixture
def compile_graph(build_dir, tmp_path):
    """Runs the compiler on a model's bytes, as far as the graph."""

    def run(contents):
        path = tmp_path / "model.tflite"
        path.write_bytes(contents)
        command = [build_dir / "bin/heddle-compile", "--emit=graph", path]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)

    return run
