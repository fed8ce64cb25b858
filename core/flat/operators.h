// The operators of compiler/operators that a function can name. Here are only their type rules.
//
//   relu, sigmoid, silu      x
//   gelu                     x; {approximate}
//   softmax, log_softmax     x; {axis}
//   cross_entropy            logits, labels that are known to be classes
//   layer_norm, rms_norm     x, [scale], [bias]; axes, {epsilon}, {has a scale}
//   group_norm               x, [scale], [bias]; {groups}, {epsilon}, {has a scale}
//   attention                queries, keys, values, [mask]; {causal}, {scale} or {}
//   conv                     x, filter; a window, {groups}
//   max_pool, average_pool   x; a window
//   fft                      [..., n, parts]; {n}, {bins}: the first bins, as [..., bins, 2]
//   linalg                   matrices, [second operands]; {routine}: see linalg.h
//   collect                  x; {batch}, {extent}: all the examples' values, along a new last axis
//   spread                   x; {batch}: this example's part of the last axis
//   uniform                  x; {batch}: x, which is refused if it may differ among the examples
//   straight_through         model, value: the value, whose gradient goes unchanged to the model
//
// Reals are the bits of a double.
#pragma once

#include <span>

#include "core/flat/function.h"
#include "core/operators/window.h"

namespace heddle::flat {

Result<SymbolicType> operatorType(const Node& node, std::span<const SymbolicType> operands);

/// The attributes that stand for a window, and the window in a node's attributes.
std::vector<Integers> attributesOf(const ops::Window& window);
ops::Window windowOf(const Node& node);

}  // namespace heddle::flat
