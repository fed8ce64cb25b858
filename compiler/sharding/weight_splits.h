// Keeps the functions of a module from splitting one weight in two ways, which would store it
// twice.
#pragma once

#include <map>

#include "compiler/constants/recipes.h"
#include "compiler/sharding/decision_graph.h"

namespace heddle::sharding {

/// Its methods take the use of a constant by a product or a look-up, and its state on a mesh axis.
class WeightSplits {
 public:
  /// A table that is also multiplied, as a tied embedding is, is split by rows on all `axes`.
  WeightSplits(mlir::Operation* program, int axes);

  bool contradicts(mlir::Value weights, int axis, State state);
  /// Does nothing if it has been decided before.
  void decide(mlir::Value weights, int axis, State state);

 private:
  /// The number of the bytes that it is decoded from.
  size_t sourceOf(mlir::Value weights);

  graph::Recipes recipes_;
  std::map<std::pair<size_t, int>, State> states_;  ///< By source and axis, before any transpose.
};

}  // namespace heddle::sharding
