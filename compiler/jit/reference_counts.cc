// Every SSA value of an async type owns one reference, from its definition to its last use. Calls,
// returns and branches hand on a reference of their own. That is upstream's convention too, but its
// pass refuses values that pass through branches, as those that a loop carries do.
#include "compiler/jit/lifetimes.h"
#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"

namespace heddle::jit {
namespace {

using namespace mlir;

constexpr const char* kDropStoredObject = R"mlir(
llvm.func internal @heddle.drop_stored_object(%storage: !llvm.ptr) {
  %pointer = llvm.load %storage : !llvm.ptr -> !llvm.ptr
  %object = builtin.unrealized_conversion_cast %pointer : !llvm.ptr to !async.token
  async.runtime.drop_ref %object {count = 1 : i64} : !async.token
  llvm.return
}
)mlir";

template <typename Op>
void changeCount(OpBuilder builder, Value value) {
  Op::create(builder, value.getLoc(), value, builder.getI64IntegerAttr(1));
}

/// Whether the user keeps the object beyond its own execution.
bool keeps(OpOperand& use) {
  Operation* user = use.getOwner();
  if (auto store = dyn_cast<async::RuntimeStoreOp>(user)) return &use == &store.getValueMutable();
  return !isAsync(user) && !isa<arith::SelectOp>(user);
}

/// Whether the value is an object that something else owns.
bool isBorrowed(Value value) {
  Operation* source = value.getDefiningOp();
  return source != nullptr &&
         !isa<CallOpInterface, async::RuntimeCreateOp, async::RuntimeCreateGroupOp>(source);
}

void countReferencesIn(FunctionOpInterface function) {
  SmallVector<Value> values;
  for (Block& block : function.getFunctionBody()) {
    const auto collect = [&](ValueRange candidates) {
      llvm::copy_if(candidates, std::back_inserter(values),
                    [](Value value) { return async::isRefCounted(value.getType()); });
    };
    collect(block.getArguments());
    for (Operation& op : block) collect(op.getResults());
  }
  if (values.empty()) return;
  splitEdges(function.getFunctionBody());

  // All is planned before anything changes, since the new operations are uses too.
  const Liveness liveness(function);
  SmallVector<std::pair<Operation*, Value>> adds, drops;
  for (Value value : values) {
    for (OpOperand& use : value.getUses()) {
      if (keeps(use)) adds.emplace_back(use.getOwner(), value);
    }
    for (Operation* end : liveRangeEnds(value, liveness)) drops.emplace_back(end, value);
  }
  for (auto [before, value] : adds) changeCount<async::RuntimeAddRefOp>(OpBuilder(before), value);
  for (auto [before, value] : drops) changeCount<async::RuntimeDropRefOp>(OpBuilder(before), value);
  for (Value value : values) {
    if (isBorrowed(value)) changeCount<async::RuntimeAddRefOp>(builderAfter(value), value);
  }
}

}  // namespace

void countReferences(ModuleOp module) {
  for (auto function : module.getOps<FunctionOpInterface>()) countReferencesIn(function);

  // A value that holds another async object keeps a reference to it until it dies itself.
  SmallVector<async::RuntimeStoreOp> stores;
  module.walk([&](async::RuntimeStoreOp store) {
    if (async::isRefCounted(store.getValue().getType())) stores.push_back(store);
  });
  if (!stores.empty()) addHelpers(module, kDropStoredObject);
  for (auto store : stores) setFinalizer(store.getStorage(), "heddle.drop_stored_object", store);
}

}  // namespace heddle::jit
