#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/layout/products.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/IR/Iterators.h"

namespace heddle::gpu {

using namespace mlir;
using tile::BufferType;

namespace {

class ProductSelector {
 public:
  ProductSelector(func::FuncOp kernel, const GpuTarget& target)
      : builder_(kernel.getLoc(), kernel.getContext()), facts_(kernel), target_(target) {}

  void select(tile::DotOp dot) {
    builder_.setLoc(dot.getLoc());
    builder_.setInsertionPoint(dot);
    const int warps = tile::warpsOf(dot);
    // A layout that the kernel chose is one of mma.sync's.
    const bool isFree = !dot.getType().getEncoding();
    if (isFree && target_.hasWgmma() && fitsWgmma(dot, warps)) return useWgmma(dot);
    if (isFree && target_.hasTensorMemory() && fitsTcgen05(dot, warps)) return useTcgen05(dot);
    for (OpOperand& operand : dot->getOpOperands().take_front(2)) {
      const Side side = operand.getOperandNumber() == 0 ? Side::kA : Side::kB;
      if (operand.get().getDefiningOp<tile::ReadOp>() || hasLayout(operand.get()) ||
          (side == Side::kA && comesFromProduct(operand.get())))
        continue;
      const Value buffer = share(operand.get(), [](BufferType) { return true; });
      operand.set(tile::ReadOp::create(builder_, buffer));
    }
  }

 private:
  static bool hasLayout(Value tile) {
    return cast<RankedTensorType>(tile.getType()).getEncoding() != nullptr;
  }

  void useWgmma(tile::DotOp dot) {
    const Value a = comesFromProduct(dot.getA()) ? dot.getA() : shareFactor(dot.getAMutable());
    const Value b = shareFactor(dot.getBMutable());
    const Value started =
        tile::WgmmaOp::create(builder_, a, b, dot.getAccumulator(), Value(), dot.getUnsignedA(),
                              dot.getUnsignedB(), dot.getFormatsAttr());
    dot.replaceAllUsesWith(tile::WgmmaWaitOp::create(builder_, started, 0).getResult(0));
    dot.erase();
  }

  void useTcgen05(tile::DotOp dot) {
    const bool isInRegisters =
        comesFromProduct(dot.getA()) &&
        (tile::elementBytes(dot.getA().getType()) == 2 || dot.getAInTensorMemory());
    const SmallVector<OpOperand*, 4> factors = factorsOf(dot);
    SmallVector<Value, 4> buffers = {isInRegisters ? toTensorMemory(dot.getA())
                                                   : shareFactor(dot.getAMutable())};
    for (OpOperand* factor : llvm::drop_begin(factors)) buffers.push_back(shareFactor(*factor));

    // A sum that only this product adds to stays in tensor memory for the whole loop.
    auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
    auto carried = dyn_cast<BlockArgument>(dot.getAccumulator());
    const bool spansLoop = loop && carried && carried.getOwner() == loop.getBody() &&
                           carried.hasOneUse() && dot->hasOneUse() &&
                           &*dot->use_begin() == loop.getTiedLoopYieldedValue(carried);
    Value sum;
    Value accumulate;
    if (spansLoop) {
      builder_.setInsertionPoint(loop);
      sum = toTensorMemory(loop.getTiedLoopInit(carried)->get());
      builder_.setInsertionPointAfter(loop);
      loop.getTiedLoopResult(carried).replaceAllUsesWith(tile::ReadOp::create(builder_, sum));
      builder_.setInsertionPoint(dot);
    } else if (isZero(dot.getAccumulator())) {
      sum = allocateLike(dot);
      accumulate = arith::ConstantOp::create(builder_, builder_.getBoolAttr(false));
    } else {
      sum = toTensorMemory(dot.getAccumulator());
    }
    for (auto [factor, buffer] : llvm::zip_equal(factors, buffers)) {
      if (!isScale(*factor) && (!goesToTensorMemory(*factor) || isInRegisters)) continue;
      const Value copy =
          tile::AllocOp::create(builder_, tensorBufferOf(*factor), /*synchronized=*/true);
      tile::Tcgen05CopyOp::create(builder_, buffer, copy, isScale(*factor));
      buffer = copy;
    }
    tile::Tcgen05MmaOp::create(builder_, buffers[0], buffers[1], sum, accumulate,
                               ArrayRef(buffers).drop_front(2), dot.getUnsignedA(),
                               dot.getUnsignedB(), dot.getFormatsAttr());
    tile::Tcgen05WaitOp::create(builder_);
    dot.replaceAllUsesWith(spansLoop ? Value(carried) : tile::ReadOp::create(builder_, sum));
    dot.erase();
  }

  Value allocateLike(Value tile) {
    return tile::AllocOp::create(
        builder_,
        BufferType::tensorMemory(tile::shapeOf(tile.getType()), tile::elementOf(tile.getType())));
  }

  Value toTensorMemory(Value tile) {
    const Value buffer = allocateLike(tile);
    tile::WriteOp::create(builder_, tile, buffer);
    return buffer;
  }

  Value shareFactor(OpOperand& factor) {
    if (isScale(factor)) return store(factor.get(), scaleBufferOf(factor.get().getType()));
    return share(factor.get(), [&](BufferType type) { return isReadable(type, factor); });
  }

  /// A shared buffer with the operand. If `accepts` allows, it holds the tile as it was loaded, and
  /// transposes, reshapes and slices become views.
  Value share(Value operand, function_ref<bool(BufferType)> accepts) {
    SmallVector<Operation*> views;
    Value source = operand;
    while (isView(source.getDefiningOp())) {
      views.insert(views.begin(), source.getDefiningOp());
      source = views.front()->getOperand(0);
    }
    // Of a computed tile, only the slice is worth writing.
    while (!isGlobalLoad(source.getDefiningOp()) &&
           llvm::any_of(views, llvm::IsaPred<tile::SliceOp>)) {
      source = views.front()->getResult(0);
      views.erase(views.begin());
    }
    const auto typeOf = [](Value tile, bool transposed) {
      return BufferType::shared(tile::shapeOf(tile.getType()), tile::elementOf(tile.getType()), 0,
                                transposed);
    };
    const BufferType stored = typeOf(source, isLoadedByColumns(source));
    BufferType viewed = stored;
    for (Operation* view : views) viewed = applyView(view, viewed);
    if (!accepts(viewed)) return store(operand, typeOf(operand, !accepts(typeOf(operand, false))));

    Value buffer = store(source, stored);
    for (Operation* view : views) buffer = applyView(builder_, view, buffer);
    return buffer;
  }

  bool isLoadedByColumns(Value tile) const {
    const ArrayRef<int64_t> shape = tile::shapeOf(tile.getType());
    Operation* op = tile.getDefiningOp();
    while (op != nullptr && op->hasTrait<OpTrait::Elementwise>())
      op = op->getOperand(0).getDefiningOp();
    auto load = dyn_cast_or_null<tile::LoadOp>(op);
    return load && shape.size() == 2 && shape[0] > 1 && tile::shapeOf(load.getType()) == shape &&
           facts_[load.getOffsets()].steps[llvm::Log2_64(shape[1])] == 1;
  }

  /// Writes where the tile is made, which may be outside the product's loop.
  Value store(Value tile, BufferType type) {
    const bool moves = groupOf(tile.getParentRegion()) == groupOf(builder_.getBlock()->getParent());
    // A product's result is about to be replaced, so it cannot be a key.
    const bool isKept = moves && !tile.getDefiningOp<tile::DotOp>();
    if (const Value earlier = stored_.lookup({tile, type}); earlier && isKept) return earlier;
    const OpBuilder::InsertionGuard guard(builder_);
    if (moves) builder_.setInsertionPointAfterValue(tile);
    const Value buffer = tile::AllocOp::create(builder_, type);
    tile::WriteOp::create(builder_, tile, buffer);
    if (isKept) stored_[{tile, type}] = buffer;
    return buffer;
  }

  ImplicitLocOpBuilder builder_;
  IndexAnalysis facts_;
  const GpuTarget& target_;
  DenseMap<std::pair<Value, Type>, Value> stored_;
};

struct SelectProductsPass : NamedPass<SelectProductsPass> {
  static constexpr StringLiteral kName = "tile-select-products";
  static constexpr StringLiteral kSummary = "Rewrites dots for the target's tensor cores";

  explicit SelectProductsPass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    SmallVector<tile::DotOp> dots;
    getOperation().walk([&](tile::DotOp dot) { dots.push_back(dot); });
    if (dots.empty()) return;
    ProductSelector selector(getOperation(), target);
    // Last first, so that each still sees the dots that it depends on.
    for (const tile::DotOp dot : llvm::reverse(dots)) selector.select(dot);
    // Views have replaced these, and a load with a second use could not become a copy.
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
      if (isView(op) && op->use_empty()) op->erase();
    });
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createSelectProductsPass(const GpuTarget& target) {
  return std::make_unique<SelectProductsPass>(target);
}

}  // namespace heddle::gpu
