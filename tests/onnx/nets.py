"""Builds ONNX models, and compares Heddle with ONNX Runtime on them."""

import itertools

import heddle.onnx
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

NAMES = (f"t{number}" for number in itertools.count())


def reference(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options)


def assert_same(got, want, tolerance=2e-5):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)  # Inputs are about 1.
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=int(tolerance))


class Net:
    """Operators are methods, those of com.microsoft after `ms_`. Arrays become constants."""

    def __init__(self, seed=0, opset=21):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs, self.makers, self.functions = [], [], [], {}, []

    def normal(self, *shape, dtype="f"):
        return self.rng.normal(size=shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def input(self, *shape, dtype="f", make=None):
        """A size may be a name. `make` gives the values for a shape."""
        name = next(NAMES)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.makers[name] = shape, dtype, make or self.normal
        return name

    def name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(NAMES)))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, domain="", **attributes):
            names = [next(NAMES) for _ in range(outputs)]
            domain = "com.microsoft" if operator.startswith("ms_") else domain
            inputs = [self.name(value) for value in inputs]
            kind = operator.removeprefix("ms_")
            self.nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def graph(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, ports, self.constants)

    def feeds(self, **sizes):
        return {
            name: np.asarray(make(*(sizes.get(size, size) for size in shape)), dtype)
            for name, (shape, dtype, make) in self.makers.items()
        }

    def model(self, *outputs, types=None):
        """Without `types`, the outputs have those that ONNX Runtime finds."""
        opsets = [("", self.opset), ("com.microsoft", 1), ("local", 1)]
        model = helper.make_model(
            self.graph(*outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
            functions=self.functions,
            ir_version=10,
        )
        if types is None:
            found = reference(model.SerializeToString()).get_outputs()
            types = [getattr(onnx.TensorProto, port.type[7:-1].upper()) for port in found]
        for port, kind in zip(model.graph.output, types, strict=True):
            port.type.tensor_type.elem_type = kind
        return model

    def check(self, outputs, *sizes, tolerance=2e-5, **options):
        """Runs one session at each choice of the named sizes."""
        model = self.model(*[outputs] if isinstance(outputs, str) else outputs).SerializeToString()
        ours, theirs = heddle.onnx.InferenceSession(model, heddle_options=options), reference(model)
        for choice in sizes or [{}]:
            feeds = self.feeds(**choice)
            assert_same(ours.run(None, feeds), theirs.run(None, feeds), tolerance)


def modules_in(cache):
    return len(list(cache.rglob("*.heddle")))
