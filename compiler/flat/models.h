// A model file as a part of a function: flat::Op::kModel.
#pragma once

#include "compiler/autodiff/differentiate.h"
#include "compiler/flat/importer.h"

namespace heddle::flat {

/// Copies the model's graph to the session's builder, with some weights replaced by operands.
/// `types` are those that its results must have.
Result<llvm::SmallVector<mlir::Value>> inlineModel(autodiff::Session& session,
                                                   ModelImporter importModel, const Node& node,
                                                   mlir::ValueRange operands,
                                                   mlir::TypeRange types);

}  // namespace heddle::flat
