// The host must wait for the GPU to learn how a check came out. One that only tests an input of one
// index, such as a decoder's token, needs no GPU: the host has that input.

#include "compiler/dialects/graph/builder.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/products.h"
#include "compiler/transforms/named_pass.h"
#include "core/symbolic/device.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// The constant with which `test` compares its map's only element.
std::optional<int64_t> boundOf(Value test, arith::CmpIPredicate predicate) {
  auto compare = test.getDefiningOp<arith::CmpIOp>();
  APInt bound;
  if (!compare || compare.getPredicate() != predicate || !isa<BlockArgument>(compare.getLhs()) ||
      !matchPattern(compare.getRhs(), m_ConstantInt(&bound)))
    return std::nullopt;
  return bound.getSExtValue();
}

/// `limit`, if the map is `0 <= x && x < limit`.
std::optional<int64_t> limitOf(MapOp map) {
  auto both = map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::AndIOp>();
  if (map.getNumOperands() != 1 || !both || boundOf(both.getLhs(), arith::CmpIPredicate::sge) != 0)
    return std::nullopt;
  return boundOf(both.getRhs(), arith::CmpIPredicate::slt);
}

/// Each symbol is first a whole dimension of some value, or is defined.
int unusedSymbol(Operation* function) {
  int unused = 0;
  const auto notice = [&](TypeRange types) {
    for (const Type type : llvm::make_filter_range(types, llvm::IsaPred<RankedTensorType>)) {
      for (const Expr& extent : shapeOf(type)) {
        extent.forEachLeaf([&](const Atom& symbol) {
          if (symbol.id != kDeviceSymbol) unused = std::max(unused, symbol.id + 1);
        });
      }
    }
  };
  function->walk([&](Operation* op) {
    if (auto defined = dyn_cast<DefineDimOp>(op))
      unused = std::max<int>(unused, defined.getSymbol() + 1);
    notice(op->getResultTypes());
    for (Region& region : op->getRegions()) notice(region.getArgumentTypes());
  });
  return unused;
}

void checkOnHost(CheckOp op) {
  auto map = beneathViews(op.getValue()).getDefiningOp<MapOp>();
  const std::optional<int64_t> limit = map ? limitOf(map) : std::nullopt;
  if (!limit || *limit < 1 || *limit > kMaxDimension) return;
  const Value input = beneathViews(map.getOperand(0));
  if (!isa<BlockArgument>(input) || sizeOf(input) != 1 || bytesOf(elementOf(input)) < 4) return;

  graph::Builder b(op.getLoc(), op);
  const int symbol = unusedSymbol(op->getParentOp());
  DefineDimOp::create(b, symbol, input)->setAttr(kMessage, op.getMessageAttr());
  RequireOp::create(b, b.dims(*limit - 1 - Expr::symbol(symbol)), op.getMessageAttr());
  op.erase();
}

struct CheckOnHostPass : NamedPass<CheckOnHostPass> {
  static constexpr StringRef kName = "gpu-check-on-host";
  static constexpr StringRef kSummary = "Have the host check an input of one index";

  void runOnOperation() override {
    for (Operation& op : llvm::make_early_inc_range(getOperation()->getRegion(0).front())) {
      // Only a check moves above an update, so that one that fails leaves the state whole.
      if (isa<ScatterOp>(op)) return;
      if (auto check = dyn_cast<CheckOp>(op)) checkOnHost(check);
    }
  }
};

}  // namespace

std::unique_ptr<Pass> createCheckOnHostPass() { return std::make_unique<CheckOnHostPass>(); }

}  // namespace heddle::gpu
