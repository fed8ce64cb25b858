// The file formats that the compiler reads.
#pragma once

#include <span>
#include <string>

#include "compiler/dialects/graph/imported_model.h"
#include "core/request/compile_request.h"

namespace heddle {

struct Importer {
  std::string_view name;
  bool (*recognizes)(Bytes file);
  /// The module's weights point into `file`, which must outlive `context`.
  Result<import::ImportedModel> (*import)(mlir::MLIRContext& context, Bytes file,
                                          const CompileOptions& options);
  /// The manual's table of the format's operators.
  std::string (*describeOperators)();
};

std::span<const Importer> importers();

/// For a file that none recognizes it is the last, which says what is wrong with it.
const Importer& importerFor(Bytes file);

}  // namespace heddle
