// Rewrites products for tensor cores. The weights' layout is written as views and pads, so it is
// folded where they are constant, and read in place where they are not.

#include "compiler/constants/constants.h"
#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/attention.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/narrow_weights.h"
#include "compiler/gpu/kernels/operand_types.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/gpu/kernels/planes.h"
#include "compiler/nests/byte_products.h"
#include "compiler/nests/index_builder.h"
#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// A thinner product waits for memory alone, and tensor cores gain nothing.
constexpr int64_t kMinSide = 4;
// Up to this many rows, neither do they repay the larger weights that they need.
constexpr int64_t kRowsWorthPlanes = 8;
constexpr int64_t kRowsWorthWidening = 16;
// Cutting weights into planes at run time takes a kernel of its own.
constexpr int64_t kRowsWorthCutting = 32;
// A product of one step has no loop to specialize.
constexpr int64_t kDepthWorthPlanes = 32;
// With fewer channels, as in an image, rounding errors do not average out.
constexpr int64_t kChannelsWorthCodes = 16;
// The longest vector of `cuda.gemv`, and the shortest step of `cuda.gemm`.
constexpr int64_t kMinScaledBlock = 16;
// Whole numbers up to this one are exact in bf16.
constexpr int64_t kLargestCode = 256;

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
    if (sizeOf(weights) == 0 || accumulator_.isF64()) return {};
    const GemmSizes sizes = sizesOf(weights, shape);
    const bool isFolded = constants_.isFolded(weights);
    if (isFolded && sizes.depth >= kMinSide) {
      if (const Value result = onStoredWeights(input, weights, shape, sizes)) return result;
    }
    if (std::min({sizes.rows, sizes.columns, sizes.depth}) < kMinSide) return {};
    if (accumulator_.isFloat()) {
      if (target_.precision == Precision::kFp8 && target_.hasTma() &&
          likelySize(shapeOf(input).back()) >= kChannelsWorthCodes)
        return onCodes(input, weights, shape);
      usesPlanes_ = wantsPlanes(sizes) && (isFolded || sizes.rows >= kRowsWorthCutting);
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

  bool wantsPlanes(const GemmSizes& sizes) const {
    return target_.hasTma() && target_.precision == Precision::kF32 && accumulator_.isF32() &&
           sizes.depth > kDepthWorthPlanes;
  }

  /// The ways that read constant weights in fewer bytes than the others do; null if none suits.
  Value onStoredWeights(Value input, Value weights, ArrayRef<Expr> shape, const GemmSizes& sizes) {
    if (ArrayRef<Expr>(shapeOf(input)).drop_back() != shape.drop_back() ||
        llvm::any_of(window_, [](int64_t taps) { return taps != 1; }) ||
        llvm::any_of(strides_, [](int64_t stride) { return stride != 1; }))
      return {};
    const Value matrix = asMatrix(weights);
    const Type result = tensorType(shape, accumulator_);
    if (!accumulator_.isFloat()) {
      return sizes.rows < kMinSide && accumulator_.isInteger(32) && fitsBytes(weights)
                 ? buildGemv(builder_, input, matrix, {}, result)
                 : Value();
    }
    if (const auto narrow = NarrowWeights::of(builder_, matrix, kMinScaledBlock)) {
      if (sizes.rows <= kRowsWorthWidening) {
        return narrow->scaleColumns(
            builder_, buildGemv(builder_, input, narrow->codes, narrow->blockScales, result));
      }
      if (wantsPlanes(sizes) && sizes.columns >= kMinSide &&
          magnitudeOf(narrow->codes) <= kLargestCode) {
        const Value codes =
            builder_.convert(depthLast(builder_, narrow->codes), builder_.getBF16Type());
        const ArrayRef<int64_t> none;
        return narrow->scaleColumns(
            builder_, GemmOp::create(builder_, result, input, alignRows(builder_, codes),
                                     narrow->blockScales, none, none, none));
      }
    }
    const bool keepsFloats = accumulator_.isF32() && target_.precision == Precision::kF32;
    if (sizes.rows >= kMinSide && !(keepsFloats && sizes.rows <= kRowsWorthPlanes)) return {};
    const Value stored = beforeWidening(builder_, matrix);
    return buildGemv(builder_, input, narrowFloats(builder_, stored, target_.precision), {},
                     result);
  }

  /// [batch..., depth, N]
  Value asMatrix(Value weights) {
    const int64_t batchRank = batchRankOf(weights);
    const Extents filter = shapeOf(weights);
    Extents matrix(ArrayRef(filter).take_front(batchRank));
    matrix.append({product(ArrayRef(filter).drop_front(batchRank).drop_back()), filter.back()});
    return builder_.reshape(weights, matrix);
  }

  /// Each column has a scale, and each row; or each image, if its rows share their elements.
  Value onCodes(Value input, Value weights, ArrayRef<Expr> shape) {
    const int64_t rank = rankOf(input);
    const int64_t batchRank = batchRankOf(weights);
    const bool hasOwnRows = ArrayRef<Expr>(shapeOf(input)).drop_back() == shape.drop_back() &&
                            llvm::all_of(window_, [](int64_t taps) { return taps == 1; });
    const auto rows =
        ScaledCodes::of(builder_, input,
                        llvm::to_vector(llvm::seq<int64_t>(
                            rank - 1 - (hasOwnRows ? 0 : std::ssize(window_)), rank)));
    const auto columns = ScaledCodes::of(
        builder_, weights, llvm::to_vector(llvm::seq<int64_t>(batchRank, rankOf(weights) - 1)));
    Extents alongColumns(shape);
    std::fill(alongColumns.begin() + batchRank, alongColumns.end() - 1, 1);
    const Type result = std::exchange(accumulator_, builder_.getF32Type());
    const Value sums = inSlices(rows.codes, columns.codes, shape);
    accumulator_ = result;
    return builder_.map({sums, rows.scales, builder_.reshape(columns.scales, alongColumns)},
                        [&](ArrayRef<Scalar> x) {
                          // In this order nothing overflows, unless the result does.
                          return (x[0] * minimum(x[1], x[2]) * maximum(x[1], x[2])).to(result);
                        });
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
    weights = depthLast(builder_, asMatrix(weights));
    if (usesPlanes_) {
      const auto planes = llvm::map_to_vector(llvm::seq(kPlanes), [&](int64_t plane) {
        return builder_.map(weights, [&](Scalar x) { return planesOf(x)[plane]; });
      });
      weights = builder_.concat(planes, rankOf(weights) - 2);
    }
    if (usesPlanes_ || constants_.isFolded(weights)) weights = alignRows(builder_, weights);
    return GemmOp::create(builder_, tensorType(shape, result), input, weights, Value(), window_,
                          strides_, dilations_);
  }

  const GpuTarget& target_;
  graph::Builder builder_;
  ConstantAnalysis constants_;
  Type accumulator_;
  bool usesPlanes_ = false;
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
    getOperation().walk([&](AttentionOp op) { prepareAttention(op, target); });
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
