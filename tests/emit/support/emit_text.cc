#include "tests/emit/support/emit_text.h"

#include "compiler/dialects/graph/dialect.h"
#include "compiler/emit/emit.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"

namespace heddle {

Result<MappedFile> emitText(const std::string& text, const ExecutableImage& kernels) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<graph::GraphDialect>();
  const auto program = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  if (!program) return invalidArgument("cannot parse:\n{}", text);
  HEDDLE_ASSIGN(const Reflection reflection, emit::describeFunctions(*program));
  for (auto function : program.get().getOps<mlir::func::FuncOp>()) {
    if (function.getSymName().starts_with("main")) {
      function->setAttr("heddle.entry", mlir::Builder(&context).getI32IntegerAttr(0));
    }
  }
  HEDDLE_ASSIGN(const Descriptor file, Descriptor::inMemory("module"));
  HEDDLE_TRY(emit::emitModule(*program, reflection, {}, {kernels}, file.get()));
  return MappedFile::map(file.get());
}

}  // namespace heddle
