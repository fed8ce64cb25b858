"""Operators that change or report a shape."""

from tests.differential.case import generator


@generator("TRANSPOSE", copies=True)
def transpose(c):
    x = c.tensor(
        c.shape(1, 5, empty=True), c.choice("float32", "int8", "bfloat16", "float16", "bool")
    )
    return c.op(c.name, [x, c.operand(c.shuffled(range(len(x.shape))))], c.like(x))
