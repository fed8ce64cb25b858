"""Makes one mistake in a generated model, as a faulty converter might."""

import numpy as np

from tests.tflite_builder import tensor_type

SMALL = (-7, -2, -1, 0, 0, 1, 2, 3, 7)
HUGE = (2**31 - 1, -(2**31), 2**20)
TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64", "string")


def damage(case):
    """Says what it changed, and whether the model is still small enough to invoke."""
    operator = case.choice(*case.graph.table.operators)
    number = case.choice(*SMALL, *HUGE)
    while not (change := case.choice(*MISTAKES)(case, operator, number)):
        pass
    return change, number in SMALL


def pick_tensor(case, indices):
    return case.graph.table.tensors[case.choice(*indices or [0])]


def wrong_option(case, operator, number):
    table = operator.builtinOptions or operator.builtinOptions2
    if not table or not vars(table):
        return None
    name, old = case.choice(*vars(table).items())
    if isinstance(old, list) and old:
        new = old[1:] if case.chance(0.3) else [*old[:-1], number]
    elif isinstance(old, int) and not isinstance(old, bool):
        # Some fields are a single byte.
        new = number if number in SMALL or "stride" in name or "ilation" in name else 100
    else:
        return None
    setattr(table, name, new)
    return f"{name} = {new}"


def wrong_constant(case, operator, number):
    tensor = pick_tensor(case, operator.inputs)
    dtype = {tensor_type(name): name for name in ("int32", "int64")}.get(tensor.type)
    buffer = case.model.table.buffers[tensor.buffer]
    if not (dtype and tensor.buffer and len(buffer.data)):
        return None
    values = np.frombuffer(buffer.data, dtype).copy()
    values[case.axis(len(values))] = number
    buffer.data = values.view("uint8")
    return f"{tensor.name} = {values[:8]}"


def wrong_shape(case, operator, number):
    tensor = pick_tensor(case, operator.inputs)
    shape = tensor.shape
    shapes = [shape[1:], shape[::-1], [], [*shape, 1], [*shape[:-1], abs(number) % 2**31]]
    tensor.shape, tensor.shapeSignature = case.choice(*shapes), None
    return f"{tensor.name} has shape {tensor.shape}"


def wrong_type(case, operator, _):
    tensor, dtype = pick_tensor(case, operator.inputs + operator.outputs), case.choice(*TYPES)
    tensor.type = tensor_type(dtype)
    return f"{tensor.name} is {dtype}"


def wrong_operand(case, operator, _):
    if not operator.inputs:
        return None
    operator.inputs[case.axis(len(operator.inputs))] = case.choice(-1, *operator.inputs)
    return f"the inputs are {operator.inputs}"


MISTAKES = [wrong_option, wrong_constant, wrong_shape] * 2 + [wrong_type, wrong_operand]
