// From a .tflite file to the graph dialect.
#pragma once

#include "compiler/dialects/graph/imported_model.h"
#include "core/request/compile_request.h"

namespace heddle::import {

/// The module's weights point into `file`, which must outlive `context`.
Result<ImportedModel> importTflite(mlir::MLIRContext& context, Bytes file,
                                   const CompileOptions& options);

/// The page docs/guide/operators.md.
std::string describeOperators();

}  // namespace heddle::import
