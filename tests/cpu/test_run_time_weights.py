"""Products whose right side is given at run time, and is packed by the kernel that reads it."""

import re

import numpy as np
import pytest

from tests.graph_text import Graph


@pytest.mark.parametrize("symbolic", [None, 37])
def test_large_weights_take_no_kernel_of_their_own(check_graph, symbolic):
    rng, graph = np.random.default_rng(0), Graph(symbolic=symbolic)
    products = []
    for rows, depth, dtype in [(37, 176, "float32"), (8, 1040, "float32"), (37, 176, "float64")]:
        x, plain, turned = (
            graph.input(rng.integers(-8, 9, shape).astype(dtype))
            for shape in [(rows, depth), (depth, 384), (384, depth)]
        )
        products += [graph.contract(x, w) for w in (plain, graph.transpose(turned, [1, 0]))]
    listing = check_graph(graph.returning(*products))
    assert re.findall(r'graph.dispatch "kernel_\d+_(\w+)"', listing) == ["gemm"] * 6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_few_rows_take_panels_that_divide_the_weights(check_graph, dtype):
    rng, graph = np.random.default_rng(0), Graph()
    x, plain, turned = (
        graph.input(rng.integers(-8, 9, shape).astype(dtype))
        for shape in [(8, 176), (176, 464), (464, 176)]
    )
    products = [graph.contract(x, w) for w in (plain, graph.transpose(turned, [1, 0]))]
    listing = check_graph(graph.returning(*products))
    assert re.findall(r'graph.dispatch "kernel_\d+_(\w+)"', listing) == ["gemm"] * 2
