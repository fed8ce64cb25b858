"""The interpreter's one context: its options, its queue, its counts, and the scoped defaults."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from heddle import _native
from heddle._native import Layout, Mesh
from heddle._tensor import Tensor
from heddle._tree import flatten


def option_text(name: str, value: object) -> str:
    if isinstance(value, list | tuple):
        return (";" if name == "shard" else ",").join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)


def configure(*, cache_entries: int = 512, asynchronous: bool = True, **options: object) -> None:
    """Sets options over their HEDDLE_* variables, before the first mesh or tensor is made."""
    settings = [(name, option_text(name, value)) for name, value in options.items()]
    _native.configure(settings, cache_entries, asynchronous)


def process_index() -> int:
    """This process's rank in its job, from 0."""
    return _native.process_index()


def process_count() -> int:
    """The number of ranks in the job."""
    return _native.process_count()


def barrier() -> None:
    """Waits until every rank has come this far, and has finished its queued work."""
    _native.barrier()


def cancel() -> None:
    """Ends the queued and the running work, whose results then fail."""
    _native.cancel()


def clear_cache() -> None:
    """Drops the compiled code that is in memory. That on disk stays."""
    _native.clear_cache()


def wait(*tensors: Any) -> None:
    """Waits for the tensors in these nests, or with none for all queued work.

    A failure raises RuntimeError. Ctrl-C ends the wait, and leaves the work running.
    """
    if not tensors:
        _native.wait_all()
    leaves: list[Any] = []
    flatten(tensors, leaves)
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            leaf.wait()


class Stats(NamedTuple):
    """Counts in this process. One `Stats` less another gives what happened in between."""

    hits: int
    misses: int
    evictions: int
    entries: int
    collectives: int
    collective_bytes: int
    transfers: int
    transfer_bytes: int

    def __sub__(self, earlier: "Stats") -> "Stats":
        return Stats(*(now - then for now, then in zip(self, earlier, strict=True)))


def stats() -> Stats:
    """Waits for the queued work, so that its collectives count."""
    return Stats(*_native.stats())


@contextlib.contextmanager
def _scope(mesh: Mesh | None, layout: Layout | None) -> Iterator[None]:
    scope = _native.begin_scope(mesh, layout)
    try:
        yield
    finally:
        scope.end()


def default_mesh(mesh: Mesh) -> contextlib.AbstractContextManager[None]:
    """In this block, tensors that are given no layout are replicated on `mesh`."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"{mesh!r} is no Mesh")
    return _scope(mesh, None)


def default_layout(layout: Layout) -> contextlib.AbstractContextManager[None]:
    """In this block, new tensors of its rank get `layout`, and others its mesh."""
    if not isinstance(layout, Layout):
        raise TypeError(f"{layout!r} is no Layout")
    return _scope(None, layout)


def shape_policy() -> contextlib.AbstractContextManager[None]:
    """In this block, a new tensor gets the layout that all earlier ones of its shape had."""
    return _scope(None, None)
