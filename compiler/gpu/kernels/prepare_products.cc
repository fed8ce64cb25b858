// Rewrites products for tensor cores. The weights' layout is written as views and pads, so it is
// folded where they are constant, and read in place where they are not.

#include "compiler/constants/constants.h"
#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/operand_types.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/byte_products.h"
#include "compiler/nests/index_builder.h"
#include "compiler/nests/products.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// A thinner product waits for memory alone, and the general reduction reads as fast.
constexpr int64_t kMinSide = 4;

/// In every method, `weights` is [batch..., taps..., C, N].
class ProductWriter {
 public:
  ProductWriter(const GpuTarget& target, Operation* op)
      : target_(target), builder_(op->getLoc(), op), accumulator_(elementOf(op->getResult(0))) {}

  /// These give the replacement, or null to leave the operation to the general reduction.
  Value rewrite(ContractOp op) { return multiply(op.getLhs(), op.getRhs(), shapeOf(op.getType())); }

  Value rewrite(ConvOp op) {
    const Extents filter = shapeOf(op.getFilter());
    const auto window = toSizes(ArrayRef(filter).drop_back(2));
    if (!window || (op.getGroups() != 1 && filter[window->size()] == 1)) return {};
    window_ = *window;
    strides_ = op.getStrides();
    dilations_ = op.getDilations();
    return convolveByGroups(builder_, op, [&](Value input, Value weights, ArrayRef<Expr> shape) {
      return multiply(input, weights, shape);
    });
  }

 private:
  int64_t batchRankOf(Value weights) const { return rankOf(weights) - 2 - std::ssize(window_); }

  GemmSizes sizesOf(Value weights, ArrayRef<Expr> shape) const {
    const int64_t batchRank = batchRankOf(weights);
    const Extents depth = shapeOf(weights);
    return {likelySize(product(shape.take_front(batchRank))),
            likelySize(product(shape.drop_front(batchRank).drop_back())), likelySize(shape.back()),
            likelySize(product(ArrayRef(depth).drop_front(batchRank).drop_back()))};
  }

  Value multiply(Value input, Value weights, ArrayRef<Expr> shape) {
    const GemmSizes sizes = sizesOf(weights, shape);
    if (std::min({sizes.rows, sizes.columns, sizes.depth}) < kMinSide || sizeOf(weights) == 0)
      return {};
    if (accumulator_.isFloat()) {
      if (accumulator_.isF64()) return {};
      input = narrowFloats(builder_, input, target_.precision);
      return inSlices(input, narrowFloats(builder_, weights, target_.precision), shape);
    }
    if (!accumulator_.isInteger(32) || !fitsBytes(weights)) return {};
    if (fitsBytes(input)) return onBytes(input, weights, shape);
    if (!elementOf(input).isInteger(16)) return {};
    const Value high =
        onBytes(builder_.map(input, [](Scalar x) { return x >> 8; }), weights, shape);
    const Value low =
        onBytes(builder_.map(input, [](Scalar x) { return x & 255; }), weights, shape);
    return builder_.map(high, low, [](Scalar h, Scalar l) { return h * 256 + l; });
  }

  Value onBytes(Value input, Value weights, ArrayRef<Expr> shape) {
    return ByteProduct{input, weights, shape, strides_, dilations_}.build(
        builder_, [&](Value a, Value b) { return inSlices(a, b, shape); });
  }

  /// Split-K: slices of the channels are a batch of products, which a second kernel adds up.
  Value inSlices(Value input, Value weights, ArrayRef<Expr> shape) {
    const Expr channels = shapeOf(input).back();
    const int64_t slices =
        chooseSlices(target_, sizesOf(weights, shape), channels, elementOf(input));
    if (slices == 1) return gemm(input, weights, shape, accumulator_);

    const auto sliced = [&](Value tensor, int64_t axis) {
      return partsFirst(builder_, builder_.padAxis(tensor, axis, 0, mod(-channels, slices)), axis,
                        slices);
    };
    Extents partial(shape);
    partial.insert(partial.begin(), slices);
    input = sliced(input, rankOf(input) - 1);
    const Value parts = gemm(input, sliced(weights, rankOf(weights) - 2), partial,
                             accumulator_.isFloat() ? builder_.getF32Type() : accumulator_);
    return builder_.convert(builder_.reshape(builder_.reduce(parts, Combiner::Add, {0}), shape),
                            accumulator_);
  }

  Value gemm(Value input, Value weights, ArrayRef<Expr> shape, Type result) {
    const int64_t batchRank = batchRankOf(weights);
    const Extents filter = shapeOf(weights);
    const Expr depth = product(ArrayRef(filter).drop_front(batchRank).drop_back());
    Extents matrix(ArrayRef(filter).take_front(batchRank));
    matrix.append({depth, filter.back()});
    auto order = llvm::to_vector(llvm::seq<int64_t>(matrix.size()));
    std::swap(order[batchRank], order.back());
    weights = builder_.transpose(builder_.reshape(weights, matrix), order);
    if (constants_.isFolded(weights)) {
      weights = builder_.padAxis(weights, batchRank + 1, 0,
                                 mod(-depth, kCopyBytes / bytesOf(elementOf(weights))));
    }
    return GemmOp::create(builder_, tensorType(shape, result), input, weights, window_, strides_,
                          dilations_);
  }

  const GpuTarget& target_;
  graph::Builder builder_;
  ConstantAnalysis constants_;
  Type accumulator_;
  SmallVector<int64_t> window_;
  ArrayRef<int64_t> strides_, dilations_;
};

struct PrepareProductsPass : NamedPass<PrepareProductsPass> {
  static constexpr StringRef kName = "gpu-prepare-products";
  static constexpr StringRef kSummary = "Rewrite products for tensor cores";

  explicit PrepareProductsPass(const GpuTarget& target) : target(target) {}
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<CudaDialect>();
  }

  void runOnOperation() override {
    getOperation().walk([&](AttentionOp op) {
      graph::Builder builder(op.getLoc(), op.getOperation());
      const Type element = elementOf(op.getQueries());
      for (OpOperand& operand : op->getOpOperands().take_front(3))
        operand.set(
            narrowFloats(builder, builder.convert(operand.get(), element), target.precision));
    });
    replaceProducts(getOperation(), [&](Operation* op) {
      ProductWriter writer(target, op);
      return isa<ConvOp>(op) ? writer.rewrite(cast<ConvOp>(op))
                             : writer.rewrite(cast<ContractOp>(op));
    });
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createPrepareProductsPass(const GpuTarget& target) {
  return std::make_unique<PrepareProductsPass>(target);
}

}  // namespace heddle::gpu
