// Activation functions, which are operators and also attributes of recurrent and fused ones.
#pragma once

#include "compiler/onnx/node.h"

namespace heddle::onnx {

struct Activation {
  /// Names match in any case.
  static Result<Activation> named(std::string_view name);

  Scalar operator()(Scalar x) const { return function(x, parameters[0], parameters[1]); }

  std::string_view name;
  Scalar (*function)(Scalar x, float alpha, float beta);
  /// The operator's names for its parameters, of which it may have fewer.
  std::array<std::string_view, 2> attributes = {};
  std::array<float, 2> parameters = {};
};

}  // namespace heddle::onnx
