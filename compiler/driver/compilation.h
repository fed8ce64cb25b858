// One compilation, from source to module.
#pragma once

#include <functional>
#include <vector>

#include "compiler/dialects/graph/imported_model.h"
#include "core/request/compile_request.h"
#include "mlir/IR/MLIRContext.h"

namespace heddle {

class HostFunctions;
struct PipelineOptions;

/// Loads every dialect that a compilation needs.
void loadDialects(mlir::MLIRContext& context);

/// For use once. Each `compile` writes the module, or the text that the options ask for, to the
/// descriptor `output`.
class Compilation {
 public:
  explicit Compilation(CompileOptions options);

  /// `source` must outlive `context`. `name` is for messages.
  Status compile(mlir::MLIRContext& context, SourceKind kind, std::string_view name, Bytes source,
                 int output);

  /// Changes `program`, whose public functions become the entry points.
  Status compile(mlir::ModuleOp program, int output);

  /// Names the file that `source` lies in, so that weights need not stay resident once written.
  void setSourceFile(MappedFile file) { sourceFile_ = std::move(file); }

  void setPhaseListener(std::function<void(const CompilePhase&)> listener) {
    listener_ = std::move(listener);
  }
  const std::vector<CompilePhase>& phases() const { return phases_; }

 private:
  Status lower(mlir::ModuleOp program, int output);
  /// From kernels in MLIR to the end.
  Status generate(mlir::ModuleOp program, const PipelineOptions& pipeline, HostFunctions host,
                  int output);
  /// Notes that a phase, which began when the previous one ended, is over.
  void endPhase(std::string name);

  CompileOptions options_;
  SourceKind kind_ = SourceKind::kMlir;
  MappedFile sourceFile_;
  import::ImportedModel model_;
  std::vector<CompilePhase> phases_;
  std::function<void(const CompilePhase&)> listener_;
  int64_t phaseStart_;
};

}  // namespace heddle
