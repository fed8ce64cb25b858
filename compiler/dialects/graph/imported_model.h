// What every importer makes of its source.
#pragma once

#include <map>

#include "core/module/reflection.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace heddle::import {

struct ImportedModel {
  /// For each entry point, a function at the declared shapes and then, if inputs have dimensions
  /// marked -1, one with symbols. `heddle.entry` gives each one's index in `reflection.entries`.
  /// The `graph.variable` of a visible variable has `heddle.tensor = [subgraph, index]`.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Reflection reflection;
  ModuleDetails details;
  /// The entry points that have no function, and why.
  std::map<size_t, std::string> refusals;
};

}  // namespace heddle::import
