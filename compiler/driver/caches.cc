#include "compiler/driver/caches.h"

#include "compiler/dialects/graph/builder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle {

using namespace mlir;
using namespace graph;

namespace {

// The positions whose keys fill a cache line. With those side by side, the lanes of a product lie
// along the keys for one query as for many, and nothing is transposed.
constexpr int64_t kKeyBlockBits = 5;
constexpr int64_t kKeyBlock = 1 << kKeyBlockBits;

bool isOnlyAttended(OpOperand& use) {
  Operation* user = use.getOwner();
  return isa<View>(user) ? llvm::all_of(user->getUses(), isOnlyAttended) : isa<AttentionOp>(user);
}

bool isReadAsKeys(OpOperand& use) {
  Operation* user = use.getOwner();
  auto attention = dyn_cast<AttentionOp>(user);
  return isa<View>(user) ? llvm::any_of(user->getUses(), isReadAsKeys)
                         : attention && &use == &attention.getKeysMutable();
}

/// [..., positions, features] becomes [..., 1, features, positions].
Value asOneBlock(graph::Builder& b, Value rows) {
  auto order = llvm::to_vector(llvm::seq(rankOf(rows) + 1));
  std::swap(order.back(), order.end()[-2]);
  Extents shape = shapeOf(rows);
  shape.insert(shape.end() - 2, 1);
  return b.transpose(b.reshape(rows, shape), order);
}

/// [..., blocks, features, kKeyBlock] becomes [..., positions, features].
Value asRows(graph::Builder& b, Value blocks, int64_t positions) {
  auto order = llvm::to_vector(llvm::seq(rankOf(blocks)));
  std::swap(order.back(), order.end()[-2]);
  Extents shape(ArrayRef<Expr>(shapeOf(blocks)).drop_back());
  shape.end()[-2] *= kKeyBlock;
  return b.sliceAxis(b.reshape(b.transpose(blocks, order), shape), shape.size() - 2, 0, positions);
}

std::optional<CacheUse> useOf(BlockArgument argument, EntryPoint& entry) {
  const auto type = cast<RankedTensorType>(argument.getType());
  auto write = argument.hasOneUse() ? dyn_cast<ScatterOp>(*argument.user_begin()) : nullptr;
  if (!write || write.getBase() != argument || write.getCombiner() || write.getAxes().size() != 1 ||
      !type.getElementType().isF32() || !type.hasStaticShape() || type.getRank() < 2)
    return std::nullopt;
  CacheUse found{argument, write, nullptr, &entry};
  for (OpOperand& use : write->getUses()) {
    if (isa<func::ReturnOp>(use.getOwner()) && found.returned == nullptr) {
      found.returned = &use;
    } else if (!isOnlyAttended(use)) {
      return std::nullopt;
    }
  }
  return found.returned != nullptr ? std::optional(found) : std::nullopt;
}

void narrow(CacheUse use, bool holdsKeys) {
  ScatterOp write = use.write;
  graph::Builder b(write.getLoc(), write.getOperation());
  const int64_t rank = rankOf(write);
  auto order = llvm::to_vector(llvm::seq(rank));
  order.erase(order.begin() + write.getAxes().front());
  order.insert(order.end() - 1, write.getAxes().front());

  Shape shape;
  for (const int64_t axis : order) shape.push_back(write.getType().getDimSize(axis));
  const int64_t positions = shape[rank - 2];
  if (holdsKeys) {
    shape[rank - 2] = llvm::divideCeil(positions, kKeyBlock);
    shape.push_back(kKeyBlock);
  }
  use.argument.setType(RankedTensorType::get(shape, b.getF16Type()));
  const Value updates = b.convert(b.transpose(write.getUpdates(), order), b.getF16Type());
  const Value index = b.transpose(beforeBroadcast(write.getIndices().front()), order);
  Value written;
  if (holdsKeys) {
    const Value at = asOneBlock(b, index);
    const Value block = b.map(at, [](Scalar x) { return x >> kKeyBlockBits; });
    const Value place = b.map(at, [](Scalar x) { return x & (kKeyBlock - 1); });
    written = b.scatter(use.argument, asOneBlock(b, updates), {block, place}, {rank - 2, rank});
  } else {
    written = b.scatter(use.argument, updates, index, {rank - 2});
  }
  use.returned->set(written);
  if (holdsKeys) written = asRows(b, written, positions);
  write.replaceAllUsesWith(
      b.transpose(b.convert(written, b.getF32Type()), invertPermutationVector(order)));
  write.erase();
  use.updatePorts(ElementType::kFloat16);
}

}  // namespace

void CacheUse::updatePorts(ElementType type) const {
  Operation* last = returned->getOwner();
  auto function = cast<func::FuncOp>(last->getParentOp());
  function.setType(FunctionType::get(last->getContext(), function.front().getArgumentTypes(),
                                     last->getOperandTypes()));
  const ArrayRef<int64_t> shape = cast<ShapedType>(argument.getType()).getShape();
  for (TensorInfo* port :
       {&entry->inputs[argument.getArgNumber()], &entry->outputs[returned->getOperandNumber()]}) {
    port->type = type;
    port->shape.assign(shape.begin(), shape.end());
    port->shapeSignature.clear();
  }
}

std::vector<CacheUse> usesOfCache(ModuleOp program, const std::string& name,
                                  Reflection& reflection) {
  std::vector<CacheUse> uses;
  for (func::FuncOp function : program.getOps<func::FuncOp>()) {
    const auto entry = function->getAttrOfType<IntegerAttr>("heddle.entry");
    const auto signature = llvm::find_if(reflection.signatures, [&](const Signature& each) {
      return entry && each.entry == entry.getInt();
    });
    if (signature == reflection.signatures.end()) continue;
    const auto port = std::ranges::find(signature->inputs, name, &SignaturePort::name);
    if (port == signature->inputs.end()) continue;
    std::optional<CacheUse> use =
        useOf(function.getArgument(port->position), reflection.entries[signature->entry]);
    if (!use || (!uses.empty() && use->write.getAxes() != uses.front().write.getAxes())) return {};
    uses.push_back(*use);
  }
  return uses;
}

void narrowCaches(ModuleOp program, ArrayRef<std::string> names, Reflection& reflection) {
  for (const std::string& name : names) {
    const std::vector<CacheUse> uses = usesOfCache(program, name, reflection);
    const bool holdsKeys = llvm::any_of(
        uses, [](const CacheUse& use) { return llvm::any_of(use.write->getUses(), isReadAsKeys); });
    for (const CacheUse& use : uses) narrow(use, holdsKeys);
  }
}

}  // namespace heddle
