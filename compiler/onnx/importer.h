// From an .onnx file to the graph dialect.
#pragma once

#include "compiler/dialects/graph/imported_model.h"
#include "core/request/compile_request.h"

namespace heddle::onnx {

/// The module's weights point into `file`, which must outlive `context`.
Result<import::ImportedModel> importOnnx(mlir::MLIRContext& context, Bytes file,
                                         const CompileOptions& options);

/// The table of docs/guide/onnx-operators.md.
std::string describeOperators();

}  // namespace heddle::onnx
