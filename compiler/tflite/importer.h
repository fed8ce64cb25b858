// From a .tflite file to the graph dialect.
#pragma once

#include <map>

#include "core/module/reflection.h"
#include "core/request/compile_request.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace heddle::import {

struct ImportedModel {
  /// For each entry point, a function at the declared shapes and then, if inputs have dimensions
  /// marked -1, one with symbols. `heddle.entry` gives each one's index in `reflection.entries`.
  /// The `graph.variable` of a TFLite variable tensor has `heddle.tensor = [subgraph, index]`.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Reflection reflection;
  ModuleDetails details;
  /// The entry points that have no function, and why.
  std::map<size_t, std::string> refusals;
};

/// The module's weights point into `file`, which must outlive `context`.
Result<ImportedModel> importTflite(mlir::MLIRContext& context, Bytes file,
                                   const CompileOptions& options);

/// The page docs/guide/operators.md.
std::string describeOperators();

}  // namespace heddle::import
