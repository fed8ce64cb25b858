// Constant tensors, from the ways in which files store them.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/tflite/model.h"
#include "llvm/ADT/DenseMap.h"

namespace heddle::import {

/// Loads each tensor once, so that all functions share it. Large dense ones are not copied.
class Weights {
 public:
  Result<mlir::Value> load(graph::Builder& b, const tflite::Tensor& tensor);

 private:
  llvm::DenseMap<const tflite::Tensor*, mlir::ElementsAttr> loaded_;
};

}  // namespace heddle::import
