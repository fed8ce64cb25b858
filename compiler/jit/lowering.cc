#include "compiler/jit/lowering.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/LLVMTranslationInterface.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::jit {
namespace {

using namespace mlir;

// No step before async-to-async-runtime may run CSE: async.create_group claims to be pure, so two
// groups of one size would become one.
constexpr const char* kToLoops =
    "convert-linalg-to-loops,scf-forall-to-parallel,expand-realloc,lower-affine";

// Transfers are unrolled, since their temporary buffers would grow the stack on every iteration.
constexpr const char* kVectorsToLoops =
    "any(lower-vector-mask,lower-vector-multi-reduction),"
    "convert-vector-to-scf{full-unroll=true},lower-affine";

constexpr const char* kAsyncToBranches =
    "convert-scf-to-cf,async-func-to-async-runtime,async-to-async-runtime";

constexpr const char* kToLlvm =
    "memref-expand,expand-strided-metadata,affine-expand-index-ops,lower-affine,"
    "math-expand-ops{ops=clampf},"
    "convert-complex-to-standard,convert-math-to-funcs,convert-scf-to-cf,arith-expand,"
    "convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,convert-vector-to-llvm,"
    "convert-to-llvm,reconcile-unrealized-casts";

/// A task suspends at an await and leaves at a failed assertion, so its control flow must be
/// branches. async.execute holds only one block, so its body moves to an async.func that it awaits.
void moveBodyToFunction(async::ExecuteOp task, SymbolTable& symbols) {
  Block& body = *task.getBody();
  SetVector<Value> inputs(body.args_begin(), body.args_end());
  getUsedValuesDefinedAbove(task.getBodyRegion(), inputs);

  ImplicitLocOpBuilder builder(task.getLoc(), task.getContext());
  auto function = async::FuncOp::create(
      builder, "heddle.task",
      builder.getFunctionType(ValueRange(inputs.getArrayRef()).getTypes(), task.getResultTypes()));
  function.setPrivate();
  symbols.insert(function);
  Block* moved = function.addEntryBlock();
  moved->getOperations().splice(moved->end(), body.getOperations());
  for (auto [input, parameter] : llvm::zip(inputs, moved->getArguments())) {
    replaceAllUsesInRegionWith(input, parameter, function.getBody());
  }
  Operation* yield = moved->getTerminator();
  builder.setInsertionPoint(yield);
  async::ReturnOp::create(builder, yield->getOperands());
  yield->erase();

  builder.setInsertionPointToEnd(&body);
  SmallVector<Value> results;
  for (Value pending :
       async::CallOp::create(builder, function, inputs.getArrayRef()).getResults()) {
    llvm::append_range(results, async::AwaitOp::create(builder, pending)->getResults());
  }
  async::YieldOp::create(builder, results);
}

LogicalResult lowerAsync(ModuleOp module) {
  const bool countsItsOwn =
      anyOp(module, llvm::IsaPred<async::RuntimeAddRefOp, async::RuntimeDropRefOp>);
  SymbolTable symbols(module);
  module.walk([&](async::ExecuteOp task) {
    const auto isStructured = [](Operation& op) { return op.getNumRegions() > 0 && !isAsync(&op); };
    if (llvm::any_of(*task.getBody(), isStructured)) moveBodyToFunction(task, symbols);
  });
  if (failed(runPasses(module, kAsyncToBranches))) return mlir::failure();
  if (!countsItsOwn) countReferences(module);
  if (failed(freeTensorBuffers(module)) || failed(runPasses(module, "convert-async-to-llvm"))) {
    return mlir::failure();
  }

  // That pass leaves async types on branches and selects.
  AttrTypeReplacer replacer;
  replacer.addReplacement([](Type type) -> std::optional<Type> {
    if (!async::isRefCounted(type)) return std::nullopt;
    return LLVM::LLVMPointerType::get(type.getContext());
  });
  replacer.recursivelyReplaceElementsIn(module, true, false, true);
  return success();
}

/// Casts are only the traces of some other operation that was left, so one is named last.
LogicalResult checkAllLowered(ModuleOp module) {
  Operation* culprit = nullptr;
  module.getBody()->walk<WalkOrder::PreOrder>([&](Operation* op) {
    if (op->getDialect()->getRegisteredInterface<LLVMTranslationDialectInterface>() &&
        !isa<UnrealizedConversionCastOp, ModuleOp>(op)) {
      return;
    }
    if (culprit == nullptr || isa<UnrealizedConversionCastOp>(culprit)) culprit = op;
  });
  return culprit == nullptr ? success() : refuseToLower(culprit);
}

}  // namespace

LogicalResult lowerToLlvm(ModuleOp module) {
  if (failed(runPasses(module, kToLoops)) || failed(splitParallelLoops(module)) ||
      failed(runPasses(module, kVectorsToLoops))) {
    return mlir::failure();
  }
  if (failed(anyOp(module, isAsync) ? lowerAsync(module) : freeTensorBuffers(module))) {
    return mlir::failure();
  }
  if (failed(runPasses(module, kToLlvm))) return mlir::failure();
  return checkAllLowered(module);
}

LogicalResult runPasses(ModuleOp module, StringRef pipeline) {
  PassManager passes(module->getName());
  if (failed(parsePassPipeline(pipeline, passes))) return module.emitError("a pass is missing");
  return passes.run(module);
}

std::string siteOf(Location location) {
  auto file = location->findInstanceOf<FileLineColLoc>();
  if (!file) return "<unknown>";
  return fmt::format("{}:{}:{}", file.getFilename().str(), file.getLine(), file.getColumn());
}

bool anyOp(ModuleOp module, function_ref<bool(Operation*)> predicate) {
  return module
      .walk([&](Operation* op) {
        return predicate(op) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

bool isAsync(Operation* op) { return isa_and_present<async::AsyncDialect>(op->getDialect()); }

Value allocateLike(ImplicitLocOpBuilder& builder, Value shaped) {
  auto type = cast<ShapedType>(shaped.getType());
  const SmallVector<OpFoldResult> sizes =
      isa<TensorType>(type) ? tensor::getMixedSizes(builder, builder.getLoc(), shaped)
                            : memref::getMixedSizes(builder, builder.getLoc(), shaped);
  SmallVector<Value> dynamicSizes;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    if (type.isDynamicDim(axis)) {
      dynamicSizes.push_back(getValueOrCreateConstantIndexOp(builder, builder.getLoc(), size));
    }
  }
  return memref::AllocOp::create(builder, MemRefType::get(type.getShape(), type.getElementType()),
                                 dynamicSizes, builder.getI64IntegerAttr(64));
}

Value addressOf(ImplicitLocOpBuilder& builder, Value memref) {
  Value index = memref::ExtractAlignedPointerAsIndexOp::create(builder, memref);
  Value integer = arith::IndexCastOp::create(builder, builder.getI64Type(), index);
  return LLVM::IntToPtrOp::create(builder, builder.getType<LLVM::LLVMPointerType>(), integer);
}

}  // namespace heddle::jit
