// What passes between the examples of a batch. compiler/batching gives these composites their
// meaning: the bodies say only what they do where all the examples are alike.
#pragma once

#include "compiler/dialects/graph/marks.h"
#include "compiler/operators/base/shapes.h"

namespace heddle::ops {

inline Value collective(Builder& b, llvm::StringRef name, int64_t axis, Value x,
                        llvm::function_ref<Value(Value)> body) {
  const Value result = b.composite(name, x, [&](mlir::ValueRange in) { return body(in[0]); });
  result.getDefiningOp()->setAttr(graph::kBatchAxis, b.getI64IntegerAttr(axis));
  return result;
}

/// See graph::kCollect.
inline Value collect(Builder& b, int64_t axis, Value x, const Expr& extent) {
  return collective(b, graph::kCollect, axis, x, [&](Value own) {
    return b.broadcast(withUnitAxis(b, own, rankOf(own)), joined({shapeOf(own), extent}));
  });
}

/// See graph::kSpread.
inline Value spread(Builder& b, int64_t axis, Value x) {
  const int64_t last = rankOf(x) - 1;
  return collective(b, graph::kSpread, axis, x,
                    [&](Value all) { return withoutAxis(b, b.sliceAxis(all, last, 0, 1), last); });
}

/// See graph::kUniform.
inline Value uniform(Builder& b, int64_t axis, Value x) {
  return collective(b, graph::kUniform, axis, x, [](Value same) { return same; });
}

}  // namespace heddle::ops
