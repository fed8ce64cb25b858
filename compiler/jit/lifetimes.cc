#include "compiler/jit/lifetimes.h"

#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Parser/Parser.h"

namespace heddle::jit {
namespace {

using namespace mlir;

// Weak, since only Heddle's own async runtime has it.
constexpr const char* kSetFinalizer = R"mlir(
llvm.func extern_weak @heddleAsyncSetFinalizer(!llvm.ptr, !llvm.ptr)

llvm.func internal @heddle.set_finalizer(%value: !llvm.ptr, %finalizer: !llvm.ptr) {
  %address = llvm.mlir.addressof @heddleAsyncSetFinalizer : !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %exists = llvm.icmp "ne" %address, %null : !llvm.ptr
  scf.if %exists {
    llvm.call @heddleAsyncSetFinalizer(%value, %finalizer) : (!llvm.ptr, !llvm.ptr) -> ()
  }
  llvm.return
}
)mlir";

/// The operation in `block` before which the value dies, or null if it does not.
Operation* liveRangeEnd(Value value, Block& block, const Liveness& liveness) {
  const LivenessBlockInfo& info = *liveness.getLiveness(&block);
  if (info.isLiveOut(value)) return nullptr;
  if (info.isLiveIn(value) || value.getParentBlock() == &block) {
    Operation* last = value.getParentBlock() == &block ? value.getDefiningOp() : nullptr;
    for (Operation* user : value.getUsers()) {
      Operation* here = block.findAncestorOpInBlock(*user);
      if (here != nullptr && (last == nullptr || last->isBeforeInBlock(here))) last = here;
    }
    if (last == nullptr) return &block.front();
    return last == block.getTerminator() ? last : last->getNextNode();
  }
  // It lived on for another edge's sake. A coroutine that is suspending will take that one later.
  Block* from = block.getSinglePredecessor();
  if (from == nullptr || !liveness.getLiveness(from)->isLiveOut(value)) return nullptr;
  auto suspend = dyn_cast<async::CoroSuspendOp>(from->getTerminator());
  return suspend && suspend.getResumeDest() != &block ? nullptr : &block.front();
}

}  // namespace

void splitEdges(Region& body) {
  for (Block* block : llvm::to_vector(llvm::make_pointer_range(body))) {
    Operation* choice = block->getTerminator();
    if (choice->getNumSuccessors() < 2) continue;
    auto branch = dyn_cast<BranchOpInterface>(choice);
    auto suspend = dyn_cast<async::CoroSuspendOp>(choice);
    for (BlockOperand& edge : choice->getBlockOperands()) {
      if (suspend && edge.get() != suspend.getResumeDest()) continue;
      SmallVector<Value> passed;
      if (branch) {
        MutableOperandRange operands =
            branch.getSuccessorOperands(edge.getOperandNumber()).getMutableForwardedOperands();
        passed = llvm::to_vector(operands.getAsOperandRange());
        operands.clear();
      }
      OpBuilder builder(choice);
      Block* landing = builder.createBlock(edge.get());
      cf::BranchOp::create(builder, choice->getLoc(), edge.get(), passed);
      edge.set(landing);
    }
  }
}

SmallVector<Operation*> liveRangeEnds(Value value, const Liveness& liveness) {
  SmallVector<Operation*> ends;
  for (Block& block : *value.getParentRegion()) {
    if (Operation* end = liveRangeEnd(value, block, liveness)) ends.push_back(end);
  }
  return ends;
}

void addHelpers(ModuleOp module, StringRef text) {
  const ParserConfig config(module.getContext(), /*verifyAfterParse=*/false);
  if (failed(parseSourceString(text, module.getBody(), config))) {
    llvm::report_fatal_error("a helper function does not parse");
  }
}

void setFinalizer(Value value, StringRef helper, Operation* before) {
  constexpr StringLiteral kName = "heddle.set_finalizer";
  auto module = before->getParentOfType<ModuleOp>();
  if (module.lookupSymbol(kName) == nullptr) addHelpers(module, kSetFinalizer);
  ImplicitLocOpBuilder builder(before->getLoc(), before);
  const Type pointer = builder.getType<LLVM::LLVMPointerType>();
  Value object = UnrealizedConversionCastOp::create(builder, pointer, value).getResult(0);
  Value finalizer = LLVM::AddressOfOp::create(builder, pointer, helper);
  LLVM::CallOp::create(builder, TypeRange(), kName, ValueRange{object, finalizer});
}

}  // namespace heddle::jit
