// What the functions of one module share: constants, variables, messages, call sites and steps.
#pragma once

#include <map>
#include <string>

#include "compiler/constants/constants.h"
#include "core/module_file.h"
#include "llvm/ADT/StringMap.h"

namespace heddle::emit {

class ModuleTables {
 public:
  explicit ModuleTables(ModuleWriter& writer) : writer_(writer) {}

  Program program;
  std::vector<StepInfo> steps;
  graph::ConstantAnalysis constants;

  /// Computes a known value and writes it out, unless equal bytes are there. Gives their offset.
  Result<uint64_t> storeConstant(mlir::Value value);
  Status addVariable(graph::VariableOp op);
  uint32_t variableIndex(llvm::StringRef name) const { return variables_.lookup(name); }
  uint32_t message(llvm::StringRef text);

 private:
  ModuleWriter& writer_;
  std::map<Digest, uint64_t> stored_;
  llvm::StringMap<uint32_t> variables_;
  llvm::StringMap<uint32_t> messages_;
};

/// The numbers in an attribute that is an integer, or an array of integers of any kind.
llvm::SmallVector<int64_t> integersIn(mlir::Attribute attribute);

/// The bytes of a tensor of this type.
Expr bytesIn(mlir::Type tensor);

/// Takes integers as signed.
ElementType elementTypeOf(mlir::Type tensor);

/// The extents of a tensor as users see it, if it holds elements of `type`.
Result<Extents> visibleShape(mlir::Type tensor, ElementType type);

/// The extents, with kDynamicDim for those that are not constant.
Shape patternOf(llvm::ArrayRef<Expr> shape);

}  // namespace heddle::emit
