// Three heads on two devices are stored as four, [0, 2, 1, 2]. Attention becomes two operations,
// on the devices' own heads and on the copies, which both have the devices as their first axis.

#include "compiler/driver/caches.h"
#include "compiler/nests/grouped_heads.h"
#include "compiler/nests/products.h"

namespace heddle {

using namespace mlir;
using namespace graph;

namespace {

struct Cache {
  CacheUse use;
  /// Its heads, positions and features. The other axes have size 1.
  std::array<int64_t, 3> axes;
  Value copied;  ///< Once it is written: [devices, heads of each, positions, features].
};

std::optional<Cache> withOddHead(CacheUse use, int64_t devices) {
  const ArrayRef<int64_t> shape = use.write.getType().getShape();
  const int64_t time = use.write.getAxes().front();
  const auto others = llvm::filter_to_vector(
      llvm::seq(rankOf(use.write)), [&](int64_t axis) { return axis != time && shape[axis] != 1; });
  if (others.size() != 2 || shape[others[0]] % devices != 1) return std::nullopt;
  return Cache{use, {others[0], time, others[1]}};
}

void addAttentions(Operation* op, SetVector<Operation*>& found) {
  if (isa<AttentionOp>(op)) {
    found.insert(op);
    return;
  }
  for (Operation* user : op->getUsers()) addAttentions(user, found);
}

void eraseWithUsers(Operation* op) {
  while (!op->use_empty()) eraseWithUsers(*op->user_begin());
  op->erase();
}

class HeadSharer {
 public:
  explicit HeadSharer(int64_t devices) : devices_(devices) {}

  void add(const CacheUse& use) {
    if (const std::optional<Cache> cache = withOddHead(use, devices_))
      caches_.insert({cache->use.write, *cache});
  }

  /// Changes no cache unless it can change all.
  void run() {
    SetVector<Operation*> found;
    for (const auto& [write, cache] : caches_) addAttentions(write, found);
    SmallVector<AttentionOp> attentions;
    for (Operation* op : found) {
      AttentionOp grouped = attentions.emplace_back(groupHeads(cast<AttentionOp>(op)));
      const auto isCache = [&](Value other) { return caches_.contains(writeBeneath(other)); };
      if (cacheOf(grouped.getKeys()) == nullptr || cacheOf(grouped.getValues()) == nullptr ||
          llvm::count_if(grouped->getOperands(), isCache) != 2)
        return;
    }
    for (auto& [write, cache] : caches_) copyOddHead(cache);
    for (const AttentionOp op : attentions) divide(op);
    for (const auto& [write, cache] : caches_) eraseWithUsers(write);
  }

 private:
  static Operation* writeBeneath(Value tensor) { return beneathViews(tensor).getDefiningOp(); }

  /// Null unless the tensor is a whole cache, as [heads..., positions, features].
  Cache* cacheOf(Value tensor) {
    auto* const found = caches_.find(writeBeneath(tensor));
    if (found == caches_.end()) return nullptr;
    const Extents shape = shapeOf(tensor);
    const Extents stored = shapeOf(found->second.use.write);
    const auto [heads, time, features] = found->second.axes;
    if (product(shape) != product(stored) || shape.end()[-2] != stored[time] ||
        shape.back() != stored[features])
      return nullptr;
    const Coordinates at = indexVariables(shape);
    Coordinates wanted(stored.size());
    wanted[heads] = linearize(ArrayRef(at).drop_back(2), ArrayRef(shape).drop_back(2));
    wanted[time] = at.end()[-2];
    wanted[features] = at.back();
    return offsetBeneathViews(tensor, at) == linearize(wanted, stored) ? &found->second : nullptr;
  }

  /// All heads but the last, with an axis for the devices in front of theirs.
  Value ownHeads(graph::Builder& b, Value tensor, int64_t axis) const {
    Extents shape = shapeOf(tensor);
    const Value own = b.sliceAxis(tensor, axis, 0, shape[axis] - 1);
    shape[axis] = floorDiv(shape[axis], devices_);
    shape.insert(shape.begin() + axis, devices_);
    return b.reshape(own, shape);
  }

  /// The last head for each device, likewise.
  Value copiesOfOddHead(graph::Builder& b, Value tensor, int64_t axis) const {
    Extents shape = shapeOf(tensor);
    const Value odd = b.sliceAxis(tensor, axis, shape[axis] - 1, 1);
    shape[axis] = 1;
    shape.insert(shape.begin() + axis, 1);
    const Value one = b.reshape(odd, shape);
    shape[axis] = devices_;
    return b.broadcast(one, shape);
  }

  void copyOddHead(Cache& cache) const {
    ScatterOp write = cache.use.write;
    graph::Builder b(write.getLoc(), write.getOperation());
    const auto [heads, time, features] = cache.axes;
    Extents shape = shapeOf(write);
    const Expr each = ceilDiv(shape[heads], devices_);
    shape[heads] = each * devices_;
    const auto withCopies = [&](Value tensor) {
      Extents extents = shapeOf(tensor);
      if (std::exchange(extents[heads], shape[heads]) == 1) return tensor;
      return b.reshape(
          b.concat({ownHeads(b, tensor, heads), copiesOfOddHead(b, tensor, heads)}, heads + 1),
          extents);
    };
    cache.use.argument.setType(tensorType(shape, elementOf(write)));
    const Value updates = withCopies(write.getUpdates());
    const Value written = b.scatter(cache.use.argument, updates,
                                    withCopies(beforeBroadcast(write.getIndices().front())), time);
    cache.use.returned->set(written);
    cache.use.updatePorts(ElementType::kFloat32);

    auto order = llvm::filter_to_vector(llvm::seq(rankOf(write)), [&](int64_t axis) {
      return !llvm::is_contained(cache.axes, axis);
    });
    llvm::append_range(order, cache.axes);
    cache.copied =
        b.reshape(b.transpose(written, order), {devices_, each, shape[time], shape[features]});
  }

  void divide(AttentionOp op) {
    graph::Builder b(op.getLoc(), op.getOperation());
    const Extents shape = shapeOf(op.getType());
    const Expr heads = product(ArrayRef(shape).drop_back(2));
    const Expr rows = shape.end()[-2];
    const Expr own = floorDiv(heads, devices_);
    // Else every device takes all the odd head's queries, as few as a decoding step's are.
    const bool splitsRows = mod(rows, devices_) == 0;
    SmallVector<Value> ofOwn;
    SmallVector<Value> ofOdd;
    for (auto [index, operand] : llvm::enumerate(op.getOperands())) {
      if (index == 1 || index == 2) {
        ofOwn.push_back(b.sliceAxis(cacheOf(operand)->copied, 1, 0, own));
        ofOdd.push_back(b.sliceAxis(cacheOf(operand)->copied, 1, own, 1));
        continue;
      }
      const Expr columns = shapeOf(operand).back();
      const Value byHead = b.reshape(operand, {heads, rows, columns});
      ofOwn.push_back(ownHeads(b, byHead, 0));
      ofOdd.push_back(splitsRows ? b.reshape(b.sliceAxis(byHead, 0, heads - 1, 1),
                                             {devices_, 1, floorDiv(rows, devices_), columns})
                                 : copiesOfOddHead(b, byHead, 0));
    }
    const auto attend = [&](ArrayRef<Value> operands) {
      Operation* part = b.clone(*op);
      part->setOperands(operands);
      Extents extents = shapeOf(operands.front());
      extents.back() = shape.back();
      part->getResult(0).setType(tensorType(extents, elementOf(op)));
      return part->getResult(0);
    };
    const Value first = b.reshape(attend(ofOwn), {heads - 1, rows, shape.back()});
    Value last = attend(ofOdd);
    if (!splitsRows) last = b.sliceAxis(last, 0, 0, 1);
    last = b.reshape(last, {1, rows, shape.back()});
    op.replaceAllUsesWith(b.reshape(b.concat({first, last}, 0), shape));
    op.erase();
  }

  int64_t devices_;
  llvm::MapVector<Operation*, Cache> caches_;  ///< By their writes.
};

}  // namespace

void shareOddHeads(ModuleOp program, ArrayRef<std::string> names, int64_t devices,
                   Reflection& reflection) {
  HeadSharer sharer(devices);
  for (const std::string& name : names) {
    for (const CacheUse& use : usesOfCache(program, name, reflection)) sharer.add(use);
  }
  sharer.run();
}

}  // namespace heddle
