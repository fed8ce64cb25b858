// Folding would decode a large table, and so make the module several times the size of its source.
// A look-up or a map can decode just what it reads instead.

#include "compiler/constants/constants.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/passes.h"
#include "mlir/IR/Builders.h"

namespace heddle::graph {

using namespace mlir;

namespace {

constexpr int64_t kBytesWorthDecoding = 1 << 18;
constexpr size_t kMaxDecodingOps = 12;

int64_t bytesIn(Value tensor) { return sizeOf(tensor).constant() * bytesOf(elementOf(tensor)); }

/// Follows the data from a stored constant to the operand. Scales and the like are other operands.
void keepNarrow(OpOperand& use, ConstantAnalysis& constants) {
  if (!constants.isFolded(use.get()) || bytesIn(use.get()) < kBytesWorthDecoding) return;
  SmallVector<Operation*> decoding;
  Value stored = use.get();
  for (; isa_and_nonnull<View, MapOp>(stored.getDefiningOp()) && decoding.size() < kMaxDecodingOps;
       stored = decoding.back()->getOperand(0)) {
    decoding.push_back(stored.getDefiningOp());
  }
  if (!stored.getDefiningOp<ConstantOp>() || 2 * bytesIn(stored) > bytesIn(use.get()) ||
      sizeOf(stored).constant() * 8 < sizeOf(use.get()).constant())
    return;
  OpBuilder builder(use.getOwner());
  Value decoded = PinOp::create(builder, stored.getLoc(), stored.getType(), stored);
  for (Operation* op : llvm::reverse(decoding)) {
    Operation* copy = builder.clone(*op);
    copy->setOperand(0, decoded);
    decoded = copy->getResult(0);
  }
  use.set(decoded);
}

struct KeepNarrowPass : NamedPass<KeepNarrowPass> {
  static constexpr StringRef kName = "graph-keep-narrow";
  static constexpr StringRef kSummary = "Decode large constants where they are read";

  void runOnOperation() override {
    ConstantAnalysis constants;
    getOperation().walk([&](Primitive op) {
      if (!isa<GatherOp, MapOp>(*op) || constants.isKnown(op->getResult(0))) return;
      for (OpOperand& use : op->getOpOperands()) keepNarrow(use, constants);
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createKeepNarrowPass() { return std::make_unique<KeepNarrowPass>(); }

}  // namespace heddle::graph
