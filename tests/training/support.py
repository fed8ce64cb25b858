"""Meshes, layouts and settings that these tests share."""

import os

import heddle as hd
import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

# Each example compiles something, so there are few unless HEDDLE_TEST_EXAMPLES asks for more.
few_examples = settings(
    max_examples=int(os.environ.get("HEDDLE_TEST_EXAMPLES", "2")),
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
seeds = st.integers(0, 2**32 - 1)


def mesh_for(seed):
    """Hypothesis tries 0 first, which is one device."""
    return hd.Mesh("x=1" if seed == 0 else ["x=2", "x=3", "x=2,y=2"][seed % 3])


def spread(array, mesh, random):
    """In a layout where each axis of the mesh splits a random dimension, or none."""
    dims = [[] for _ in range(np.ndim(array) + 1)]
    for axis in mesh.axes:
        dims[random.integers(len(dims))].append(axis)
    return hd.distribute(np.asarray(array), hd.Layout(mesh, [tuple(d) for d in dims[:-1]]))


def on_one(array):
    return spread(array, mesh_for(0), np.random.default_rng(0))
