"""Stages on different meshes, through which a batch flows in parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from heddle import tree
from heddle._native import Mesh
from heddle._operations import concat, split
from heddle._tensor import Device, Tensor, asarray, copy_to_mesh

MICRO_BATCHES_PER_STAGE = 8
MOST_DEFAULT_MICRO_BATCHES = 32


def pipeline(
    stages: Sequence[Callable[[Any], Any]],
    meshes: Mesh | Sequence[Device],
    x: Any,
    *,
    micro_batches: int | None = None,
) -> Any:
    """`stages[-1](...stages[0](x))`, with each stage on its mesh, and all at work at once.

    `meshes` has a mesh or a layout for each stage's argument, or is a mesh with an axis "stage".
    `x` and the stages' results are tensors, or trees of them, whose first dimension is the batch.
    Each stage is called once for each micro-batch, so it must treat the items independently.
    """
    if isinstance(meshes, Mesh):
        if "stage" not in meshes.axes:
            raise ValueError(f"pipeline: the mesh {meshes} has no axis 'stage'")
        meshes = [meshes.slice("stage", index) for index in range(meshes.axes["stage"])]
    if not stages or len(stages) != len(meshes):
        raise ValueError(f"pipeline: there are {len(stages)} stages for {len(meshes)} meshes")
    if micro_batches is None:
        micro_batches = min(MICRO_BATCHES_PER_STAGE * len(stages), MOST_DEFAULT_MICRO_BATCHES)
    if micro_batches < 1:
        raise ValueError(f"pipeline: there must be at least one micro-batch, not {micro_batches}")

    def moved(whole: Any, target: Device) -> Any:
        return tree.map(lambda leaf: copy_to_mesh(leaf, target), whole)

    x = moved(tree.map(asarray, x), meshes[0])
    batch = _batch_of(x, "the input")
    size = max(1, -(-batch // micro_batches))
    columns = [split(leaf, range(size, batch, size)) for leaf in tree.leaves(x)]
    results = []
    for leaves in zip(*columns, strict=True):
        part = tree.unflatten(x, leaves)
        for stage, mesh in zip(stages, meshes, strict=True):
            part = stage(moved(part, mesh))
        if _batch_of(part, "the result") != leaves[0].shape[0]:
            raise ValueError("pipeline: the result must keep the batch as its first dimension")
        results.append(part)
    return tree.map(lambda *parts: concat(parts), *results)


def _batch_of(tensors: Any, what: str) -> int:
    leaves: list[Tensor] = tree.leaves(tensors)
    sizes = {leaf.shape[:1] for leaf in leaves}
    if len(sizes) != 1 or () in sizes:
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(f"pipeline: {what} has the shapes {shapes}, which share no batch")
    return leaves[0].shape[0]
