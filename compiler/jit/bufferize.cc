#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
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

constexpr const char* kLowerDeallocations =
    "canonicalize,buffer-deallocation-simplification,bufferization-lower-deallocations,"
    "canonicalize,convert-bufferization-to-memref";

bool hasMemRef(TypeRange types) { return llvm::any_of(types, llvm::IsaPred<BaseMemRefType>); }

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

/// Whether ownership-based deallocation can follow every buffer through the function's body.
bool hasTraceableBuffers(func::FuncOp function) {
  if (!function.getBody().hasOneBlock()) return false;
  return !function.getBody()
              .walk([](Operation* op) {
                const bool opaque = !isa<CallOpInterface>(op) && hasUnknownEffects(op);
                const bool branches = llvm::any_of(op->getRegions(), [](Region& region) {
                  return !region.empty() && !region.hasOneBlock();
                });
                return opaque || branches || isAsync(op) || isa<memref::ReallocOp>(op)
                           ? WalkResult::interrupt()
                           : WalkResult::advance();
              })
              .wasInterrupted();
}

/// Deallocation makes a function return buffers that its caller owns, and assumes the same of its
/// callees. `functions` must hold none that returned a memref in the source, where it may alias.
LogicalResult freeTensorBuffers(ModuleOp module, SetVector<Operation*> functions) {
  SymbolTableCollection symbols;
  const auto cannotFree = [&](Operation* function) {
    const WalkResult calls = function->walk([&](CallOpInterface call) {
      return hasMemRef(call->getResultTypes()) &&
                     !functions.contains(call.resolveCallableInTable(&symbols))
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    return calls.wasInterrupted() || !hasTraceableBuffers(cast<func::FuncOp>(function));
  };
  for (auto it = functions.begin(); it != functions.end();) {
    if (cannotFree(*it)) {
      functions.erase(it);
      it = functions.begin();
    } else {
      ++it;
    }
  }
  for (Operation* function : functions) {
    if (failed(bufferization::deallocateBuffersOwnershipBased(cast<FunctionOpInterface>(function),
                                                              {}, symbols))) {
      return mlir::failure();
    }
  }
  return runPasses(module, kLowerDeallocations);
}

}  // namespace

LogicalResult bufferize(ModuleOp module) {
  if (!usesTensors(module)) return success();

  SetVector<Operation*> returningNoMemRef;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!hasMemRef(function.getResultTypes())) returningNoMemRef.insert(function);
  }
  module.walk([](Operation* op) {
    if (isa<memref::AllocOp, memref::DeallocOp>(op)) {
      op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                  UnitAttr::get(op->getContext()));
    }
  });

  passTensorsToTasksByCopy(module);
  if (failed(runPasses(module, kBufferize)) || failed(checkAllBufferized(module)))
    return mlir::failure();
  return freeTensorBuffers(module, std::move(returningNoMemRef));
}

}  // namespace heddle::jit
