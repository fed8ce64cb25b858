"""What `heddle.launch` passes to a hand-written kernel, and what it gives back."""

import numpy as np
import pytest

from tests.gpu.harness import HeddleError, Kernels

# Each block adds `weight` to the total of its plane, and writes its coordinates, if y is not 1.
PLANES = """
func.func @planes(%weight: f32, %totals: !tile.ptr<f32>, %places: !tile.ptr<i32>,
                  %weights: !tile.ptr<f32>) attributes {heddle.launch = {
    inputs = [tensor<f32>], updates = [tensor<4xf32>],
    outputs = [tensor<4x3x2xi32>, tensor<2xf32>], blocks = [2, 3, 4]}} {
  %x = tile.block_id
  %y = tile.block_id along 1
  %z = tile.block_id along 2
  %width = tile.block_count
  %height = tile.block_count along 1
  %old = tile.atomic "add" %weight, %totals[%z] : i32 -> f32
  %rows = arith.muli %z, %height : i32
  %row = arith.addi %rows, %y : i32
  %start = arith.muli %row, %width : i32
  %at = arith.addi %start, %x : i32
  %one = arith.constant 1 : i32
  %writes = arith.cmpi ne, %y, %one : i32
  tile.store %row, %places[%at] if %writes : i32 -> i32
  %first = arith.cmpi eq, %at, %one : i32
  tile.store %weight, %weights[%at] if %first : i32 -> f32
  return
}
"""


def test_floats_updates_three_axes_and_unwritten_outputs():
    totals, places, weights = Kernels(PLANES, "sm_80").run(
        "planes", np.float32(0.5), np.arange(4, dtype=np.float32)
    )
    np.testing.assert_array_equal(totals, np.arange(4) + 3)
    rows = np.arange(12).reshape(4, 3, 1).repeat(2, 2)
    np.testing.assert_array_equal(places[:, ::2], rows[:, ::2])
    assert (places[:, 1] > 2**30).all()
    np.testing.assert_array_equal(weights, [np.nan, 0.5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 3, 4]", "[2, 3, 4, 5]", "up to three"),
        ("[2, 3, 4]", "[65536, 65536]", "a grid holds at most"),
        ("{heddle.launch", "{tile.persistent, heddle.launch", "grid has one axis"),
        ("[tensor<f32>]", "[tensor<f16>]", "but its launch passes"),
        ('"add"', '"xor"', "has no 'xor' of 'f32'"),
        ('"add"', '"sum"', "for one of add, min"),
    ],
)
def test_refusals(old, new, message):
    with pytest.raises(HeddleError, match=message):
        _ = Kernels(PLANES.replace(old, new)).module
