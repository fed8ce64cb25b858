// Maps the operators that a function names onto the operator library.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/flat/function.h"

namespace heddle::flat {

/// `node` is an Op::kOperator of `function`, and has passed its type rule.
mlir::Value buildOperator(graph::Builder& b, const Function& function, const Node& node,
                          mlir::ValueRange operands);

}  // namespace heddle::flat
