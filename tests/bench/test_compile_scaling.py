import pytest

from bench.compile_scaling import WRITERS, measure


@pytest.mark.parametrize("name", WRITERS)
def test_each_model_compiles(build_dir, name):
    seconds, peak_bytes = measure(build_dir / "bin" / "heddle-compile", name, operators=6)
    assert seconds > 0 and peak_bytes > 0
