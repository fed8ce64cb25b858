// Layouts are chosen in two steps. Going forward, each tile may get a home: the layout that a
// product, a reduction or a coalesced load gives it. Then every consumer asks for the layout that
// it needs. A tile that can be computed in that layout at little cost is computed there, from
// operands that are asked in turn, and only the others are converted.

#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/layout/products.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/IR/IRMapping.h"

namespace heddle::gpu {

using namespace mlir;
using tile::BufferType;
using tile::shapeOf;

namespace {

constexpr int64_t kSectorBytes = 32;

// Where homes meet, the stronger wins. A load's is as strong as its elements are wide.
constexpr int kContiguousStrength = 16;
constexpr int kReductionStrength = 32;
constexpr int kProductStrength = 1 << 10;
constexpr int kExplicitStrength = 1 << 12;

struct Home {
  RegisterLayout layout;
  int strength = 0;
};

bool isTile(Value value) { return isa<RankedTensorType>(value.getType()); }
int warpsOf(Value value) { return tile::warpsOf(value.getParentRegion()); }

bool isRearrangement(Operation* op) {
  return isa<tile::BroadcastOp, tile::ReshapeOp, tile::TransposeOp, tile::SliceOp,
             tile::ConvertLayoutOp>(op);
}

/// Whether the operation gives tiles, and can give them in any layout.
bool isFlexible(Operation* op) {
  if (op == nullptr || op->getNumResults() == 0 || !isTile(op->getResult(0))) return false;
  if (auto read = dyn_cast<tile::ReadOp>(op))
    return !read.getBuffer().getType().getInTensorMemory();
  return op->hasTrait<OpTrait::Elementwise>() || isRearrangement(op) ||
         isa<arith::ConstantOp, tile::RangeOp, tile::SplatOp, tile::LoadOp>(op);
}

/// How a tile's elements lie in global or shared memory.
class Access {
 public:
  /// Row-major, or as in `buffer`.
  Access(Value tile, BufferType buffer)
      : bytes_(tile::elementBytes(tile.getType())), warps_(warpsOf(tile)) {
    const bool follows = buffer && std::ssize(buffer.getSteps()) == bitsOf(tile);
    for (int bit = 0; bit < bitsOf(tile); ++bit)
      distances_.push_back(follows ? buffer.getSteps()[bit] : bytes_ << bit);
    for (int64_t distance = bytes_; distance < kVectorBytes; distance *= 2) {
      const size_t bit = llvm::find(distances_, distance) - distances_.begin();
      if (bit == distances_.size()) break;
      vector_.push_back(1U << bit);
    }
  }

  Access(const IndexAnalysis& facts, Value base, Value offsets, Value mask)
      : bytes_(tile::elementBytes(base.getType())),
        warps_(warpsOf(offsets)),
        vector_(facts.vectorBits(base, offsets, mask)) {
    const IndexFacts known = facts[offsets];
    // Where nothing is known, neighbours in the tile are likely to be neighbours in memory.
    for (const auto [bit, step] : llvm::enumerate(known.steps))
      distances_.push_back(std::abs(step.value_or(int64_t{1} << bit)) * bytes_);
    isContiguous_ = llvm::is_contained(known.steps, 1);
  }

  /// A vector for each thread, as long as all have work, and neighbouring vectors for neighbours.
  RegisterLayout coalesced(int64_t leastVectorBytes = 0) const {
    const int bits = static_cast<int>(distances_.size());
    const int spare = bits - kLaneBits - static_cast<int>(llvm::Log2_32(warps_));
    const int least = leastVectorBytes > bytes_ ? llvm::Log2_64(leastVectorBytes / bytes_) : 0;
    const ArrayRef<uint32_t> vector = ArrayRef(vector_).take_front(std::max(spare, least));
    SmallVector<uint32_t> order;
    for (int bit = 0; bit < bits; ++bit) {
      if (!llvm::is_contained(vector, 1U << bit)) order.push_back(1U << bit);
    }
    // Bits that move nowhere come last, so that registers can share one load.
    std::ranges::sort(order, {}, [&](uint32_t bit) {
      return std::tuple(distanceOf(bit) == 0, distanceOf(bit), bit);
    });
    return RegisterLayout::spread(bits, order, warps_);
  }

  Home home() const {
    return {coalesced(), static_cast<int>(bytes_) + (isContiguous_ ? kContiguousStrength : 0)};
  }

  /// Whether an access in this layout costs no more than a coalesced one and a conversion.
  bool suits(const RegisterLayout& layout) const {
    constexpr int64_t kBarriersCost = 48;
    const int64_t conversion = kBarriersCost + layout.registerCount() * bytes_ / 4;
    return cost(layout) <= cost(coalesced()) + conversion;
  }

 private:
  int64_t distanceOf(uint32_t bit) const { return distances_[std::countr_zero(bit)]; }

  /// The sectors that a warp asks for. An instruction costs as much as a few of them.
  int64_t cost(const RegisterLayout& layout) const {
    uint32_t registers = layout.registerMask();
    for (const uint32_t bit : vector_) {
      if ((registers & bit) == 0) break;
      registers &= ~bit;
    }
    int64_t instructions = 1;
    int64_t sectors = 1;
    const uint32_t lanes = layout.lanes().mask();
    for (const auto [bit, distance] : llvm::enumerate(distances_)) {
      if ((registers >> bit & 1) != 0 && distance != 0) instructions *= 2;
      if ((lanes >> bit & 1) != 0 && distance >= kSectorBytes) sectors *= 2;
    }
    return instructions * std::max<int64_t>(sectors, 4);
  }

  int64_t bytes_;
  int warps_;
  SmallVector<uint32_t> vector_;
  SmallVector<int64_t> distances_;  ///< In bytes, for each index bit.
  bool isContiguous_ = false;
};

/// Whether the result of `dot` is reduced or multiplied again, which is cheap if warps own rows.
bool isUsedByRows(tile::DotOp dot) {
  llvm::SetVector<Value> derived;
  derived.insert(dot);
  for (size_t next = 0; next < derived.size(); ++next) {
    for (OpOperand& use : derived[next].getUses()) {
      Operation* user = use.getOwner();
      if (isa<tile::ReduceOp>(user) || (isa<tile::DotOp>(user) && use.getOperandNumber() == 0))
        return true;
      if (user->hasTrait<OpTrait::Elementwise>()) derived.insert_range(user->getResults());
    }
  }
  return false;
}

class LayoutAssigner {
 public:
  explicit LayoutAssigner(func::FuncOp kernel) : kernel_(kernel), facts_(kernel) {
    kernel.getBody().walk<WalkOrder::PreOrder>([&](Operation* op) {
      ops_.push_back(op);
      for (const Join& join : joinsOf(op)) {
        if (isTile(join.values.front())) joins_.push_back(join);
      }
    });
    for (const Join& join : joins_) {
      for (const Value value : join.values) joinOf_[value] = &join;
    }
  }

  LogicalResult run() {
    findHomes();
    for (Operation* op : ops_) {
      if (!isFlexible(op) && failed(satisfy(op))) return mlir::failure();
    }
    // A variable that has no home takes the first layout that is asked of it, and asks for it in
    // its turn.
    for (const Join& join : joins_) {
      if (homeOf(join.values.front()) != nullptr) unsatisfied_.push_back(&join);
    }
    for (const Join& join : joins_) {
      satisfyJoins();
      settle(join.values.front(), preferred(join.values.front()));
    }
    satisfyJoins();
    for (Operation* op : llvm::reverse(ops_)) {
      if (isFlexible(op)) op->erase();
    }
    return success();
  }

 private:
  const Home* homeOf(Value value) const {
    const auto found = homes_.find(value);
    return found != homes_.end() ? &found->second : nullptr;
  }

  /// The strongest home of tiles of one shape, or else a layout that suits memory.
  Home strongest(ValueRange tiles, BufferType buffer = {}) const {
    const Home* best = nullptr;
    for (const Value value : tiles) {
      const Home* home = homeOf(value);
      if (home != nullptr && (best == nullptr || home->strength > best->strength)) best = home;
    }
    return best != nullptr ? *best : Home{Access(tiles.front(), buffer).coalesced()};
  }
  RegisterLayout preferred(Value tile) const { return strongest(tile).layout; }

  template <typename Op>
  Access accessOf(Op op) const {
    return {facts_, op.getBase(), op.getOffsets(), op.getMask()};
  }

  /// The layout that an operation gives its results when left to itself.
  std::optional<Home> naturalHome(Operation* op) const {
    const Value result = op->getResult(0);
    const ArrayRef<int64_t> shape = shapeOf(result.getType());
    if (auto load = dyn_cast<tile::LoadOp>(op)) return accessOf(load).home();
    if (auto atomic = dyn_cast<tile::AtomicOp>(op)) return accessOf(atomic).home();
    if (auto dot = dyn_cast<tile::DotOp>(op)) {
      const bool byRows = comesFromProduct(dot.getA()) || isUsedByRows(dot);
      return Home{mmaLayout(shape, warpsOf(result), byRows), kProductStrength};
    }
    if (isa<tile::WgmmaOp>(op)) return Home{wgmmaLayout(shape, warpsOf(result)), kProductStrength};
    if (auto read = dyn_cast<tile::ReadOp>(op); read && !isFlexible(op))
      return Home{tensorMemoryLayout(read.getBuffer().getType(), warpsOf(result)),
                  kProductStrength};
    if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
      const Home input = strongest(reduce.getInputs());
      const uint32_t axis = maskOf(shapeOf(op->getOperand(0).getType()), reduce.getAxis());
      return Home{reducedLayout(input.layout, axis), derived(input) + kReductionStrength};
    }
    if (isa<tile::ScanOp>(op)) {
      const Home input = strongest(op->getOperands());
      return Home{input.layout, derived(input)};
    }
    if (!isFlexible(op))
      return joinOf_.contains(result) ? std::optional<Home>() : strongest(result);
    if (isa<tile::BroadcastOp>(op) ||
        llvm::none_of(op->getOperands(), [&](Value operand) { return homes_.contains(operand); }))
      return std::nullopt;
    Home home = strongest(op->getOperands());
    if (isRearrangement(op))
      home.layout =
          home.layout.through(sourceMap(op).inverse(bitsOf(op->getOperand(0))), bitsOf(result));
    return Home{home.layout, derived(home)};
  }

  static int derived(const Home& home) { return std::min(home.strength, kExplicitStrength / 2); }

  void findHomes() {
    const auto keepExplicit = [&](Value value) {
      if (isTile(value) && cast<RankedTensorType>(value.getType()).getEncoding())
        homes_[value] = {RegisterLayout::of(value.getType(), warpsOf(value)), kExplicitStrength};
    };
    for (Operation* op : ops_) llvm::for_each(op->getResults(), keepExplicit);
    for (const Join& join : joins_) llvm::for_each(join.values, keepExplicit);

    bool changed = true;
    const auto offer = [&](ValueRange values, const Home home) {
      for (const Value value : values) {
        const Home* present = homeOf(value);
        if (!isTile(value) || (present != nullptr && present->strength >= home.strength)) continue;
        homes_[value] = home;
        changed = true;
      }
    };
    while (std::exchange(changed, false)) {
      for (const Join& join : joins_) {
        for (OpOperand* source : llvm::reverse(join.sources)) {
          if (const Home* home = homeOf(source->get())) offer(join.values, *home);
        }
      }
      for (Operation* op : ops_) {
        if (op->getNumResults() == 0 || !isTile(op->getResult(0))) continue;
        if (const std::optional<Home> home = naturalHome(op)) offer(op->getResults(), *home);
      }
    }
  }

  /// Gives an operation that is not flexible the layouts that it needs.
  LogicalResult satisfy(Operation* op) {
    if (op->hasTrait<OpTrait::IsTerminator>() || !joinsOf(op).empty()) return success();
    std::optional<RegisterLayout> result;
    if (op->getNumResults() != 0 && isTile(op->getResult(0))) {
      result = naturalHome(op)->layout;
      const RegisterLayout chosen = preferred(op->getResult(0));
      if (isa<tile::DotOp>(op) && isMmaLayout(chosen, shapeOf(op->getResult(0).getType())))
        result = chosen;
      for (const Value value : op->getResults()) {
        if (homes_[value].strength == kExplicitStrength && preferred(value) != *result) {
          return op->emitOpError() << "cannot give the layout of " << value.getType()
                                   << "; it gives " << result->attribute(op->getContext());
        }
        homes_[value].layout = *result;
        setLayout(value, *result);
      }
    }
    SmallVector<std::pair<OpOperand*, RegisterLayout>> needs;
    for (OpOperand& operand : op->getOpOperands()) {
      if (isTile(operand.get())) needs.emplace_back(&operand, needOf(operand, result));
    }
    for (const auto& [operand, layout] : needs) operand->set(get(operand->get(), layout));
    return success();
  }

  RegisterLayout needOf(OpOperand& operand, const std::optional<RegisterLayout>& result) const {
    Operation* op = operand.getOwner();
    const Value value = operand.get();
    if (auto store = dyn_cast<tile::StoreOp>(op)) {
      const Access access = accessOf(store);
      const Home* home = homeOf(store.getValue());
      return home != nullptr && (home->strength == kExplicitStrength || access.suits(home->layout))
                 ? home->layout
                 : access.coalesced();
    }
    if (isa<tile::AtomicOp>(op)) return *result;
    if (auto copy = dyn_cast<tile::CopyOp>(op)) return accessOf(copy).coalesced(kVectorBytes);
    if (auto write = dyn_cast<tile::WriteOp>(op)) {
      const BufferType buffer = write.getBuffer().getType();
      return buffer.getInTensorMemory() ? tensorMemoryLayout(buffer, tile::warpsOf(op))
                                        : strongest(value, buffer).layout;
    }
    if (isa<tile::DotOp, tile::WgmmaOp>(op)) {
      const unsigned position = operand.getOperandNumber();
      return position == 2 ? *result
                           : operandLayout(*result, shapeOf(op->getResult(0).getType()),
                                           value.getType(), position == 0 ? Side::kA : Side::kB);
    }
    if (isa<tile::ReduceOp, tile::ScanOp>(op)) return strongest(op->getOperands()).layout;
    return preferred(value);
  }

  void satisfyJoins() {
    while (!unsatisfied_.empty()) {
      const Join* join = unsatisfied_.pop_back_val();
      if (!satisfied_.insert(join).second) continue;
      const RegisterLayout layout = preferred(join->values.front());
      for (const Value value : join->values) setLayout(value, layout);
      for (OpOperand* source : join->sources) source->set(get(source->get(), layout));
    }
  }

  /// The layout of a tile that is not flexible, which is `wanted` if it has none yet.
  RegisterLayout settle(Value value, const RegisterLayout& wanted) {
    if (!homes_.contains(value)) {
      const Join* join = joinOf_.lookup(value);
      for (const Value member : join->values) homes_[member] = {wanted};
      unsatisfied_.push_back(join);
    }
    return preferred(value);
  }

  RankedTensorType inLayout(Type type, const RegisterLayout& layout) const {
    return cast<RankedTensorType>(type).cloneWithEncoding(layout.attribute(type.getContext()));
  }
  void setLayout(Value value, const RegisterLayout& layout) const {
    value.setType(inLayout(value.getType(), layout));
  }

  static RegisterLayout operandLayoutOf(Operation* op, const RegisterLayout& result) {
    return isRearrangement(op) ? result.through(sourceMap(op), bitsOf(op->getOperand(0))) : result;
  }

  /// Whether the tile can be had in this layout with no conversion.
  bool isWithinReach(Value value, const RegisterLayout& layout) {
    const Home* home = homeOf(value);
    if (home == nullptr || home->layout == layout) return true;
    Operation* op = value.getDefiningOp();
    if (!isFlexible(op) || home->strength >= kReductionStrength) return false;
    if (auto load = dyn_cast<tile::LoadOp>(op)) return accessOf(load).suits(layout);
    const std::pair key(value, layout.attribute(value.getContext()));
    if (const auto found = reach_.find(key); found != reach_.end()) return found->second;
    const RegisterLayout wanted = operandLayoutOf(op, layout);
    const bool reaches = llvm::all_of(op->getOperands(), [&](Value operand) {
      return !isTile(operand) || isWithinReach(operand, wanted);
    });
    return reach_[key] = reaches;
  }

  /// The tile in this layout. `value` is as the kernel was written.
  Value get(Value value, const RegisterLayout& layout) {
    const std::pair key(value, layout.attribute(value.getContext()));
    if (const Value known = made_.lookup(key)) return known;
    Value made;
    if (!isFlexible(value.getDefiningOp())) {
      made = settle(value, layout) == layout ? value : convert(value, layout);
    } else if (isWithinReach(value, layout)) {
      made = rebuild(cast<OpResult>(value), layout);
    } else {
      made = convert(get(value, preferred(value)), layout);
    }
    return made_[key] = made;
  }

  Value convert(Value value, const RegisterLayout& layout) {
    OpBuilder builder(kernel_);
    builder.setInsertionPointAfterValue(value);
    return tile::ConvertLayoutOp::create(builder, value.getLoc(), inLayout(value.getType(), layout),
                                         value);
  }

  Value rebuild(OpResult value, const RegisterLayout& layout) {
    Operation* op = value.getOwner();
    if (isa<tile::ConvertLayoutOp>(op)) return get(op->getOperand(0), layout);
    const RegisterLayout wanted = operandLayoutOf(op, layout);
    IRMapping operands;
    for (const Value operand : op->getOperands()) {
      if (isTile(operand)) operands.map(operand, get(operand, wanted));
    }
    Operation* copy = OpBuilder(op).clone(*op, operands);
    for (const Value result : copy->getResults()) setLayout(result, layout);
    if (auto constant = dyn_cast<arith::ConstantOp>(copy)) {
      constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                .reshape(cast<ShapedType>(constant.getType())));
    }
    return copy->getResult(value.getResultNumber());
  }

  func::FuncOp kernel_;
  IndexAnalysis facts_;
  SmallVector<Operation*> ops_;
  SmallVector<Join> joins_;
  DenseMap<Value, const Join*> joinOf_;
  SmallVector<const Join*> unsatisfied_;
  DenseSet<const Join*> satisfied_;
  DenseMap<Value, Home> homes_;
  DenseMap<std::pair<Value, tile::LayoutAttr>, bool> reach_;
  DenseMap<std::pair<Value, tile::LayoutAttr>, Value> made_;
};

/// Registers do not pass between groups of warps, so each group computes again the tiles that it
/// uses from outside.
LogicalResult localizeTiles(Region& group) {
  OpBuilder builder = OpBuilder::atBlockBegin(&group.front());
  IRMapping local;
  const std::function<LogicalResult(Value)> localize = [&](Value value) -> LogicalResult {
    if (!isTile(value) || group.isAncestor(value.getParentRegion()) || local.contains(value))
      return success();
    Operation* op = value.getDefiningOp();
    if (!isFlexible(op) || !isMemoryEffectFree(op) ||
        cast<RankedTensorType>(value.getType()).getEncoding())
      return emitError(value.getLoc(), "this tile is used by other warps than those that hold it");
    for (const Value operand : op->getOperands()) {
      if (failed(localize(operand))) return mlir::failure();
    }
    builder.clone(*op, local);
    return success();
  };
  const WalkResult result = group.walk([&](Operation* op) -> WalkResult {
    for (OpOperand& operand : op->getOpOperands()) {
      if (failed(localize(operand.get()))) return mlir::failure();
      operand.set(local.lookupOrDefault(operand.get()));
    }
    return success();
  });
  return mlir::failure(result.wasInterrupted());
}

struct AssignLayoutsPass : NamedPass<AssignLayoutsPass> {
  static constexpr StringLiteral kName = "tile-assign-layouts";
  static constexpr StringLiteral kSummary = "Decides which thread holds each element of each tile";

  AssignLayoutsPass() {}  // NOLINT(modernize-use-equals-default): not an aggregate

  void runOnOperation() override {
    const WalkResult result = getOperation().getBody().walk([](Operation* op) -> WalkResult {
      return success(!op->hasAttr(tile::kWarps) ||
                     llvm::all_of(op->getRegions(),
                                  [](Region& group) { return succeeded(localizeTiles(group)); }));
    });
    if (result.wasInterrupted() || failed(LayoutAssigner(getOperation()).run()))
      signalPassFailure();
  }
};

}  // namespace

std::unique_ptr<Pass> createAssignLayoutsPass() { return std::make_unique<AssignLayoutsPass>(); }

}  // namespace heddle::gpu
