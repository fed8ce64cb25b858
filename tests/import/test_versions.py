"""Heddle knows the versions of each operator that LiteRT does."""

import re
import subprocess

from ai_edge_litert import interpreter as litert

from tests.tflite_builder import Model


def litert_knows(name, version):
    model = Model()
    model.operator_code(name, version)
    try:
        litert.Interpreter(model_content=model.serialize())
    except ValueError as error:
        return "Didn't find op" not in str(error)
    return True


def test_the_last_version_of_each_operator_is_that_of_litert(build_dir, compile_graph):
    table = subprocess.check_output(
        [build_dir / "bin/heddle-compile", "--list-operators"], text=True
    )
    names = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    model = Model()
    for name in names:
        model.main.op(name, [], [], version=99)
    refusal = compile_graph(model.serialize()).stderr
    last = dict(re.findall(r"(\w+) version 99 \(the last that Heddle knows is (\d+)\)", refusal))
    theirs = {
        name: str(max((v for v in range(1, 20) if litert_knows(name, v)), default=1))
        for name in names
    }
    assert len(names) > 100 and last == theirs
