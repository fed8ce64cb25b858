// What the functions of one module share: constants, variables, messages, call sites and steps.
#pragma once

#include <map>
#include <string>

#include "compiler/constants/constants.h"
#include "compiler/constants/recipes.h"
#include "compiler/dialects/spmd/dialect.h"
#include "core/module/module_file.h"
#include "llvm/ADT/StringMap.h"

namespace heddle::emit {

class ModuleTables {
 public:
  /// `source` is the file that weights point into, if any.
  ModuleTables(ModuleWriter& writer, MappedFile source)
      : writer_(writer), source_(std::move(source)) {}

  Program program;
  std::vector<StepInfo> steps;
  graph::ConstantAnalysis constants;

  /// The collective sites that join two meshes.
  std::map<uint64_t, uint32_t> sitesByStep;

  /// Writes a constant out, unless equal bytes are there. Gives their offset.
  Result<uint64_t> storeConstant(const graph::HostTensor& tensor);
  /// Computes it only if no function has yet.
  Result<uint64_t> storeConstant(mlir::Value value);
  /// Notes the mesh that a function runs on, if it has one.
  void addMeshOf(mlir::Operation* function);
  Result<uint32_t> meshIndex(const Mesh& mesh) const;
  Status addVariable(graph::VariableOp op);
  uint32_t variableIndex(llvm::StringRef name) const { return variables_.lookup(name); }
  uint32_t message(llvm::StringRef text);

 private:
  Status storeBlocks(const graph::HostTensor& whole, Variable& variable);

  ModuleWriter& writer_;
  MappedFile source_;
  std::map<Digest, uint64_t> stored_;
  graph::Recipes recipes_;
  std::map<size_t, uint64_t> offsetsByRecipe_;
  llvm::StringMap<uint32_t> variables_;
  llvm::StringMap<uint32_t> messages_;
};

/// The numbers in an attribute that is an integer, or an array of integers of any kind.
llvm::SmallVector<int64_t> integersIn(mlir::Attribute attribute);

/// The source operators that a location names.
std::vector<std::string> sourceOperators(mlir::Location location);

/// The type before sharding, which `stated` gives, of what now has type `type`.
mlir::Type wholeType(mlir::Type type, mlir::Attribute stated);

/// The bytes of a tensor of this type.
Expr bytesIn(mlir::Type tensor);

/// Takes integers as signed.
ElementType elementTypeOf(mlir::Type tensor);

/// The extents of a tensor as users see it, if it holds elements of `type`.
Result<Extents> visibleShape(mlir::Type tensor, ElementType type);

/// The extents, with kDynamicDim for those that are not constant.
Shape patternOf(llvm::ArrayRef<Expr> shape);

}  // namespace heddle::emit
