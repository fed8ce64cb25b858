#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::jit {
namespace {

using namespace mlir;

constexpr const char* kBufferize =
    "convert-elementwise-to-linalg,"
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops "
    "allow-unknown-ops function-boundary-type-conversion=identity-layout-map}";

constexpr const char* kCleanUp =
    "canonicalize,bufferization-lower-deallocations,convert-bufferization-to-memref";

bool usesTensors(ModuleOp module) {
  AttrTypeWalker finder;
  finder.addWalk([](TensorType) { return WalkResult::interrupt(); });
  return module
      .walk([&](Operation* op) {
        if (auto function = dyn_cast<FunctionOpInterface>(op)) {
          return finder.walk(function.getFunctionType());
        }
        for (Type type : op->getResultTypes()) {
          if (finder.walk(type).wasInterrupted()) return WalkResult::interrupt();
        }
        return WalkResult::advance();
      })
      .wasInterrupted();
}

/// Bufferization passes over the operations that it does not know, and leaves casts around them.
LogicalResult checkAllBufferized(ModuleOp module) {
  const WalkResult outcome = module.walk([](Operation* op) -> WalkResult {
    const auto isTensor = llvm::IsaPred<TensorType>;
    if (isa<bufferization::ToTensorOp, bufferization::ToBufferOp>(op) ||
        (llvm::none_of(op->getOperandTypes(), isTensor) &&
         llvm::none_of(op->getResultTypes(), isTensor))) {
      return WalkResult::advance();
    }
    return refuseToLower(op);
  });
  return success(!outcome.wasInterrupted());
}

Type bufferTypeOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? MemRefType::get(tensor.getShape(), tensor.getElementType()) : type;
}

Value copyToBuffer(Operation* before, Value tensor) {
  ImplicitLocOpBuilder builder(before->getLoc(), before);
  Value buffer = allocateLike(builder, tensor);
  bufferization::MaterializeInDestinationOp::create(builder, TypeRange(), tensor, buffer)
      .setWritable(true);
  return buffer;
}

/// Several tasks may read the buffer, so the tensor is not writable.
Value viewAsTensor(OpBuilder& builder, Value buffer, Type tensor) {
  return bufferization::ToTensorOp::create(builder, buffer.getLoc(), tensor, buffer,
                                           /*restrict=*/true, /*writable=*/false);
}

void retypeAsBuffer(Value value) {
  const Type tensor = value.getType();
  if (!isa<RankedTensorType>(tensor)) return;
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  value.setType(bufferTypeOf(tensor));
  Value view = viewAsTensor(builder, value, tensor);
  value.replaceAllUsesExcept(view, view.getDefiningOp());
}

/// Bufferization takes the text's order for the order of execution, and would let later code
/// overwrite a tensor that a task has yet to read. So tensors enter and leave tasks as copies.
void passTensorsToTasksByCopy(ModuleOp module) {
  SmallVector<Operation*> ops;
  module.walk<WalkOrder::PreOrder>([&](Operation* op) {
    if (isAsync(op)) ops.push_back(op);
  });
  for (Operation* op : ops) {
    for (OpOperand& operand : op->getOpOperands()) {
      if (isa<RankedTensorType>(operand.get().getType())) {
        operand.set(copyToBuffer(op, operand.get()));
      }
    }
    llvm::for_each(op->getResults(), retypeAsBuffer);
    if (auto function = dyn_cast<async::FuncOp>(op)) {
      function.setType(FunctionType::get(
          op->getContext(), llvm::map_to_vector(function.getArgumentTypes(), bufferTypeOf),
          function.getResultTypes()));
    }
    for (Region& region : op->getRegions()) {
      if (region.empty()) continue;
      llvm::for_each(region.getArguments(), retypeAsBuffer);
      SetVector<Value> captured;
      getUsedValuesDefinedAbove(region, captured);
      for (Value tensor : captured) {
        if (!isa<RankedTensorType>(tensor.getType())) continue;
        OpBuilder builder(region);
        replaceAllUsesInRegionWith(
            tensor, viewAsTensor(builder, copyToBuffer(op, tensor), tensor.getType()), region);
      }
    }
  }
  AttrTypeReplacer replacer;
  replacer.addReplacement([](async::ValueType value) -> Type {
    return async::ValueType::get(bufferTypeOf(value.getValueType()));
  });
  replacer.recursivelyReplaceElementsIn(module, true, false, true);
}

/// Native code that calls a function frees the tensors that it gets, which it cannot do with
/// counted buffers. So the function's name goes to a wrapper that returns plain copies.
void returnCopiesToNativeCallers(func::FuncOp function, TypeRange sourceResults,
                                 SymbolTable& symbols) {
  const StringRef cInterface = LLVM::LLVMDialect::getEmitCWrapperAttrName();
  if (function.isExternal() || (function.isPrivate() && !function->hasAttr(cInterface))) return;
  auto wrapper = cast<func::FuncOp>(function->cloneWithoutRegions());
  (void)symbols.rename(function, ("heddle.inner." + function.getName()).str());
  function.setPrivate();
  function->removeAttr(cInterface);
  symbols.insert(wrapper);

  auto builder = ImplicitLocOpBuilder::atBlockEnd(wrapper.getLoc(), wrapper.addEntryBlock());
  SmallVector<Value> results =
      func::CallOp::create(builder, function, wrapper.getArguments()).getResults();
  for (auto [result, type] : llvm::zip(results, sourceResults)) {
    if (!isa<RankedTensorType>(type)) continue;
    Value copy = allocateLike(builder, result);
    memref::CopyOp::create(builder, std::exchange(result, copy), copy);
  }
  func::ReturnOp::create(builder, results);
}

}  // namespace

LogicalResult bufferize(ModuleOp module) {
  if (!usesTensors(module)) return success();

  SmallVector<std::pair<func::FuncOp, FunctionType>> returningTensors;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (llvm::any_of(function.getResultTypes(), llvm::IsaPred<RankedTensorType>)) {
      returningTensors.emplace_back(function, function.getFunctionType());
    }
  }
  const StringRef isManual = bufferization::BufferizationDialect::kManualDeallocation;
  module.walk([&](memref::AllocOp op) { op->setAttr(isManual, UnitAttr::get(op.getContext())); });

  passTensorsToTasksByCopy(module);
  if (failed(runPasses(module, kBufferize)) || failed(checkAllBufferized(module))) {
    return mlir::failure();
  }
  module.walk([&](memref::AllocOp op) {
    if (!op->hasAttr(isManual)) markAsTensorBuffer(op);
  });
  SymbolTable symbols(module);
  for (auto [function, type] : returningTensors) {
    returnCopiesToNativeCallers(function, type.getResults(), symbols);
  }
  return runPasses(module, kCleanUp);
}

}  // namespace heddle::jit
