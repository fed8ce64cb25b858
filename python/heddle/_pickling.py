"""Meshes, layouts and tensors are pickled by value, and come back in the same layout."""

import copyreg
from typing import Any

from numpy.typing import NDArray

from heddle import _native
from heddle._arrays import native_array, refuse_if_taped
from heddle._native import Layout, Mesh
from heddle._sparse import SparseTensor
from heddle._tensor import Tensor
from heddle._variable import Variable


def _mesh(text: str | None) -> Mesh:
    """The device that a process falls back on stands for the default mesh of the one that loads."""
    return _native.default_layout(()).mesh if text is None else Mesh(text)


def _layout(mesh: Mesh, dims: Any, pending: Any) -> Layout:
    return Layout(mesh, dims, sum=pending)


def _tensor(array: NDArray[Any], layout: Layout | None) -> Tensor:
    return _native.distribute(native_array(array), layout)


def _reduce_tensor(x: Tensor) -> Any:
    refuse_if_taped(x, "a pickle")
    return _tensor, (x.numpy(), x.layout)


def _reduce_variable(v: Variable) -> Any:
    return Variable, ((v.read(),) if v._has_value() else (None, v._first_layout))


copyreg.pickle(Mesh, lambda mesh: (_mesh, (None if mesh.name == "local" else str(mesh),)))
copyreg.pickle(Layout, lambda layout: (_layout, (layout.mesh, layout.dims, layout.sum)))
copyreg.pickle(Tensor, _reduce_tensor)
copyreg.pickle(
    SparseTensor, lambda x: (SparseTensor.from_parts, (x.indices, x.values, x.shape, x.layout))
)
copyreg.pickle(Variable, _reduce_variable)
