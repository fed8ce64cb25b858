#include "compiler/driver/text_program.h"

#include "compiler/dialects/graph/limits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle {

using namespace mlir;

namespace {

LogicalResult checkTensors(Operation* op, TypeRange types) {
  for (const Type type : types) {
    if (!isa<RankedTensorType>(type)) continue;
    if (!graph::spellsOutShape(type))
      return op->emitOpError("needs #graph.dims to give the dynamic sizes of ") << type;
    if (!graph::isCountable(type)) return op->emitOpError("has too many elements in ") << type;
  }
  return success();
}

/// `contents` may be null.
LogicalResult checkContents(Operation* op, ElementsAttr contents) {
  if (!contents || isa<DenseElementsAttr>(contents)) return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(contents);
  if (!resource) return op->emitOpError("needs dense elements");
  const int64_t bytes = contents.getNumElements() * graph::bytesOf(contents.getElementType());
  if (std::ssize(resource.getData()) == bytes) return success();
  return op->emitOpError() << "needs " << bytes << " bytes of weights, but the text has "
                           << resource.getData().size();
}

bool isCompilable(Operation* op, bool bringsKernels) {
  if (isa<graph::DispatchOp>(op)) return bringsKernels;
  if (isa<graph::YieldOp>(op)) return isa<graph::CompositeOp>(op->getParentOp());
  if (isa<arith::ConstantOp>(op)) return op->getResult(0).getType().isInteger(1);
  if (isa<graph::FusionOp, graph::QuantizeOp, graph::AttentionOp, graph::PinOp>(op)) return false;
  const StringRef dialect = op->getName().getDialectNamespace();
  return dialect == "graph" || dialect == "spmd" ||
         isa<scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp, func::FuncOp, func::ReturnOp>(
             op);
}

LogicalResult checkOperation(Operation* op, bool bringsKernels) {
  if (!isCompilable(op, bringsKernels)) return op->emitOpError("cannot be in a graph function");
  SmallVector<Type> types(op->getResultTypes());
  for (mlir::Region& region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());
  ElementsAttr contents;
  if (auto constant = dyn_cast<graph::ConstantOp>(op)) contents = constant.getValue();
  if (auto variable = dyn_cast<graph::VariableOp>(op)) {
    types.push_back(variable.getType());
    contents = variable.getInitialAttr();
  }
  return success(succeeded(checkTensors(op, types)) && succeeded(checkContents(op, contents)));
}

}  // namespace

Status admitText(ModuleOp program, bool bringsKernels) {
  std::string message;
  const ScopedDiagnosticHandler handler(program.getContext(), [&](Diagnostic& diagnostic) {
    llvm::raw_string_ostream(message) << diagnostic.getLocation() << ": " << diagnostic;
  });
  for (Operation& top : llvm::make_early_inc_range(*program.getBody())) {
    if (auto function = dyn_cast<func::FuncOp>(top); function && !function.isPublic()) {
      function.erase();
      continue;
    }
    if (!isa<func::FuncOp, graph::VariableOp>(top)) continue;
    const WalkResult result = top.walk<WalkOrder::PreOrder>([&](Operation* op) {
      if (failed(checkOperation(op, bringsKernels))) return WalkResult::interrupt();
      return isa<graph::MapOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    if (result.wasInterrupted()) return Status(StatusCode::kInvalidArgument, message);
  }
  return {};
}

}  // namespace heddle
