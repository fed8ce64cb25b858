#include "compiler/dialects/graph/scalar.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Scalar;

namespace {

/// The pointer, offsets and mask of one access through a descriptor.
class BoxAccess {
 public:
  BoxAccess(ImplicitLocOpBuilder& builder, Value descriptor, ArrayRef<int64_t> shape)
      : builder_(builder),
        descriptor_(descriptor.getDefiningOp<tile::DescriptorOp>()),
        shape_(shape),
        offsetType_(builder.getI64Type()),
        base_(descriptor_.getBase()) {}

  /// Offsets are from the box's corner, so they are narrow if the strides are known to be small.
  void narrowOffsets() {
    int64_t extent = 0;
    for (const auto [stride, size] :
         llvm::zip(descriptor_.getStrides(), descriptor_.getType().getShape())) {
      if (size == 1) continue;
      APInt known;
      if (!matchPattern(stride, m_ConstantInt(&known)) || !known.isSignedIntN(32)) return;
      extent += std::abs(known.getSExtValue()) * size;
    }
    if (llvm::isInt<32>(extent)) offsetType_ = builder_.getI32Type();
  }

  void addRange(size_t dimension, Value start) {
    const Scalar stride = wrap(descriptor_.getStrides()[dimension]);
    base_ = tile::AdvanceOp::create(builder_, base_, wrap(start).to(stride.element()) * stride);
    const int64_t axis = dimension + shape_.size() - descriptor_.getSizes().size();
    if (axis < 0) return add(dimension, splat(start), {});
    const Scalar range = wrap(tile::RangeOp::create(builder_, tileOf(start.getType()), axis));
    add(dimension, splat(start) + range, range);
  }

  void addRows(Value rows) {
    const Value column = tile::ReshapeOp::create(builder_, rows, ArrayRef<int64_t>{shape_[0], 1});
    const Scalar all =
        wrap(tile::BroadcastOp::create(builder_, tileOf(builder_.getI32Type()), column));
    add(0, all, all);
  }

  Value load() { return tile::LoadOp::create(builder_, base_, offsets_, mask_); }
  void store(Value value) { tile::StoreOp::create(builder_, value, base_, offsets_, mask_); }

 private:
  Scalar wrap(Value value) { return {builder_, value}; }
  Type tileOf(Type element) const { return RankedTensorType::get(shape_, element); }
  Scalar splat(Value scalar) {
    return wrap(builder_.createOrFold<tile::SplatOp>(tileOf(scalar.getType()), scalar));
  }

  void add(size_t dimension, Scalar coordinates, Value fromBase) {
    // Read as unsigned, a negative coordinate is beyond any size up to 2^31.
    const Scalar size =
        minimum(maximum(wrap(descriptor_.getSizes()[dimension]), 0), int64_t{1} << 31);
    const Scalar inside = wrap(arith::CmpIOp::create(
        builder_, arith::CmpIPredicate::ult, coordinates, splat(size.to(builder_.getI32Type()))));
    mask_ = mask_ ? wrap(mask_) & inside : inside;
    if (!fromBase) return;
    const Scalar term = wrap(fromBase).to(offsetType_) *
                        splat(wrap(descriptor_.getStrides()[dimension]).to(offsetType_));
    offsets_ = offsets_ ? wrap(offsets_) + term : term;
  }

  ImplicitLocOpBuilder& builder_;
  tile::DescriptorOp descriptor_;
  ArrayRef<int64_t> shape_;
  Type offsetType_;
  Value base_;
  Value offsets_;
  Value mask_;
};

struct ExpandDescriptorsPass : NamedPass<ExpandDescriptorsPass> {
  static constexpr StringLiteral kName = "tile-expand-descriptors";
  static constexpr StringLiteral kSummary = "Turns accesses through descriptors into masked ones";

  ExpandDescriptorsPass() {}  // NOLINT(modernize-use-equals-default): not an aggregate

  void runOnOperation() override {
    getOperation().walk([](Operation* op) {
      if (isa<tile::DescriptorLoadOp, tile::DescriptorGatherOp, tile::DescriptorStoreOp>(op))
        expandDescriptorAccess(op);
    });
    getOperation().walk([](tile::DescriptorOp descriptor) {
      if (descriptor.use_empty()) descriptor.erase();
    });
  }
};

}  // namespace

void expandDescriptorAccess(Operation* access) {
  ImplicitLocOpBuilder builder(access->getLoc(), access);
  auto store = dyn_cast<tile::DescriptorStoreOp>(access);
  const Type type = store ? store.getValue().getType() : access->getResult(0).getType();
  const OperandRange operands = access->getOperands().drop_front(store ? 1 : 0);
  BoxAccess box(builder, operands.front(), tile::shapeOf(type));
  if (auto gather = dyn_cast<tile::DescriptorGatherOp>(access)) {
    box.addRows(gather.getRows());
    box.addRange(1, gather.getColumn());
  } else {
    box.narrowOffsets();
    for (const auto [dimension, start] : llvm::enumerate(operands.drop_front()))
      box.addRange(dimension, start);
  }
  if (store) {
    box.store(store.getValue());
  } else {
    Value loaded = box.load();
    loaded.setType(type);
    access->getResult(0).replaceAllUsesWith(loaded);
  }
  access->erase();
}

void explainAccess(Operation* access, StringRef means, StringRef reason) {
  if (!access->getLoc()->findInstanceOf<FileLineColLoc>()) return;
  emitRemark(access->getLoc()) << "this "
                               << (isa<tile::DescriptorStoreOp>(access) ? "store" : "load")
                               << " gets no " << means << ", because " << reason;
}

std::unique_ptr<Pass> createExpandDescriptorsPass() {
  return std::make_unique<ExpandDescriptorsPass>();
}

}  // namespace heddle::gpu
