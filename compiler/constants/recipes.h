// Tells equal constants apart from their descriptions alone, without computing them.
#pragma once

#include <map>
#include <vector>

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Values that come from the same bytes by the same operations get one number, in whichever
/// functions they stand.
class Recipes {
 public:
  /// The operations must outlive this object.
  size_t numberOf(mlir::Value value);

 private:
  llvm::DenseMap<mlir::Value, size_t> known_;
  std::map<std::vector<uintptr_t>, size_t> numbers_;
};

}  // namespace heddle::graph
