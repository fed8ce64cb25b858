// The attributes of Op::kModel.
#pragma once

#include "core/flat/function.h"

namespace heddle::flat {

/// A call of a model that has no state. The operands are its inputs, and then its weights.
struct ModelCall {
  static Result<ModelCall> of(const Node& node);
  std::vector<Integers> lists() const;

  int32_t entry = 0;
  int32_t subgraph = 0;
  std::vector<int32_t> inputs;  ///< Their TensorInfo::index.
  Integers weights;             ///< The TensorInfo::sourceOffset of those that are replaced.
  std::vector<Type> outputs;
};

}  // namespace heddle::flat
