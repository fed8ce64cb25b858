// Chooses how each product runs: its instruction, and the form in which its weights are stored.

#include "compiler/constants/constants.h"
#include "compiler/cpu/nests/absent_taps.h"
#include "compiler/cpu/nests/attention.h"
#include "compiler/cpu/pack/conv_rewrites.h"
#include "compiler/cpu/pack/passes.h"
#include "compiler/cpu/pack/shared_weights.h"
#include "compiler/cpu/pack/winograd.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/map_emitter.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/nests/byte_products.h"
#include "compiler/nests/encoding.h"
#include "compiler/nests/products.h"
#include "compiler/nests/row_invariance.h"
#include "compiler/nests/summation.h"
#include "compiler/nests/value_range.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// With fewer rows than this to share them, fetching weights costs more than widening them.
constexpr int64_t kRowsWorthWideWeights = 256;
constexpr int64_t kRowsWorthWideFloats = 16;
// Large weights do not stay cached either way, and are most of a module.
constexpr int64_t kElementsSeldomWide = 1 << 15;
constexpr int64_t kElementsNeverWide = 1 << 18;
// A block's sum is converted and scaled, which fewer products than this do not repay.
constexpr int64_t kMinBlock = 16;
// Sums of this many products of bytes fit 32 bits.
constexpr int64_t kMaxIntegerBlock = 1 << 16;
// Packing at run time, as of a KV cache, costs about as much as multiplying this many rows.
constexpr int64_t kRowsWorthPacking = 8;
// A kernel that packs for itself spares large weights a trip through memory, but does so again for
// each strip of rows.
constexpr int64_t kElementsWorthPackingLate = 1 << 16;
constexpr int64_t kRowsWorthPackingOnce = 1024;
// So few rows cannot repay a copy of large weights. They take narrower panels that the kernel can
// pack, or else are packed themselves.
constexpr Interval kFewRows = {4, 32};
constexpr int64_t kColumnsWorthExchanging = 256;
// From these sizes on, copying a transposed left side costs less than its cache misses.
constexpr int64_t kDepthWorthRowPanels = 128;
constexpr int64_t kColumnsWorthRowPanels = 64;
// A single column is better summed along K once a vector fills.
constexpr int64_t kMinDepthForDot = 8;

/// Whether weights are better widened as they are read than stored wide.
bool staysNarrow(Value weights, int64_t rows, Type accumulator) {
  const int64_t elements = likelySize(sizeOf(weights));
  return rows < kRowsWorthWideFloats || elements >= kElementsNeverWide ||
         (rows < kRowsWorthWideWeights &&
          (accumulator.isInteger() || elements >= kElementsSeldomWide));
}

/// Whether the left side is a transposed matrix, as for the gradient of a weight, whose steps along
/// K lie so far apart that they evict each other from the caches.
bool needsRowPanels(Value input, int64_t batchRank, int64_t columns) {
  const Extents shape = shapeOf(input);
  const int64_t bytes = bytesOf(elementOf(input));
  if (std::ssize(shape) != batchRank + 2 || columns < kColumnsWorthRowPanels ||
      likelySize(shape.back()) < kDepthWorthRowPanels ||
      mod(shape[batchRank] * bytes, kLineBytes) != 0) {
    return false;
  }
  const Expr offset = offsetBeneathViews(input, indexVariables(shape));
  const std::optional<Expr> step = offset.slope(batchRank + 1);
  return offset.slope(batchRank) == Expr(1) && step && likelySize(*step) * bytes > kLineBytes;
}

class Packer {
 public:
  Packer(const Target& target, SharedWeights& shared, Operation* op)
      : target_(target),
        shared_(shared),
        builder_(op->getLoc(), op),
        shape_(shapeOf(op->getResult(0))),
        accumulator_(elementOf(op->getResult(0))),
        isRowInvariant_(isRowInvariant(op)) {}

  /// These give the replacement, or null to leave the operation to the general lowering.
  Value rewrite(ContractOp op) {
    const Expr rows = product(ArrayRef(shape_).drop_back());
    if (!isWorthExchanging(op.getRhs(), rows))
      return gemm(op.getLhs(), op.getRhs(), shape_, {}, {});
    const auto turned = [&](Value matrix) { return builder_.transpose(matrix, {1, 0}); };
    const Value few = builder_.reshape(op.getLhs(), {rows, shapeOf(op.getRhs()).front()});
    const Value sums = gemm(turned(op.getRhs()), turned(few), {shape_.back(), rows}, {}, {});
    return builder_.reshape(turned(sums), shape_);
  }

  Value rewrite(ConvOp op) {
    const Extents filter = shapeOf(op.getFilter());
    const size_t spatial = op.getStrides().size();
    if (op.getGroups() != 1 && filter[spatial] == 1)
      return depthwiseOnFloats(op, product(ArrayRef(filter).take_front(spatial)));
    return convolveByGroups(builder_, op, [&](Value input, Value weights, ArrayRef<Expr> shape) {
      const Value sums = gemm(input, weights, shape, op.getStrides(), op.getDilations());
      if (const Attribute mark = op->getAttr(kAbsentTaps))
        sums.getDefiningOp()->setAttr(kAbsentTaps, mark);
      return sums;
    });
  }

 private:
  /// Floats hold small integer sums exactly, and multiply them twice as fast as 32-bit lanes do.
  Value depthwiseOnFloats(ConvOp op, const Expr& taps) {
    constexpr double kExactInFloat = 1 << 24;
    if (!accumulator_.isInteger(32) || !taps.isConstant() ||
        1.0 * magnitudeOf(op.getInput()) * magnitudeOf(op.getFilter()) * taps.constant() >
            kExactInFloat) {
      return {};
    }
    const Type real = builder_.getF32Type();
    const Value input = builder_.convert(op.getInput(), real);
    const Value sums = ConvOp::create(builder_, tensorType(shape_, real), input,
                                      builder_.convert(op.getFilter(), real), op.getStrides(),
                                      op.getDilations(), op.getGroups());
    return builder_.map(sums, [&](Scalar sum) {
      const Scalar whole = sum.to(accumulator_);
      whole.value().getDefiningOp()->setAttr(kExactConversion, builder_.getUnitAttr());
      return whole;
    });
  }

  /// `weights` is [batch..., taps..., C, N].
  Value gemm(Value input, Value weights, ArrayRef<Expr> shape, ArrayRef<int64_t> strides,
             ArrayRef<int64_t> dilations) {
    const Extents filter = shapeOf(weights);
    const int64_t batchRank = std::ssize(filter) - 2 - std::ssize(strides);
    const bool isDot =
        filter.back() == 1 &&
        likelySize(product(ArrayRef(filter).drop_front(batchRank))) >= kMinDepthForDot;
    if (isDot || sizeOf(weights) == 0 ||
        !(accumulator_.isF32() || accumulator_.isF64() || accumulator_.isInteger(32) ||
          accumulator_.isInteger(64)))
      return {};

    const int64_t rows = likelySize(product(shape.drop_front(batchRank).drop_back()));
    const bool isFolded = constants_.isFolded(weights);
    if (rows < kRowsWorthPacking && !isFolded) return {};
    Layout layout{shape, strides, dilations, batchRank, shared_.rowsOf(weights, rows)};
    if (isRowInvariant_ && isFolded) layout.rows.low = 1;
    if (isFolded &&
        (staysNarrow(weights, layout.rows.low, accumulator_) || Encoding::of(builder_, input))) {
      if (const Value result = onCodes(input, weights, layout)) return result;
    }
    const DotInstruction& dot =
        DotInstruction::choose(target_, accumulator_, input, weights, layout.rows.high);
    if (dot.kind == DotInstruction::kBfloat)
      return onPanels(rounded(input), rounded(weights), {}, dot, layout);
    if (dot.operandBits != 8) return onPanels(input, weights, {}, dot, layout);
    return ByteProduct{input,   weights,   shape,
                       strides, dilations, dot.kind == DotInstruction::kUnsigned}
        .build(builder_, [&](Value a, Value b) { return onPanels(a, b, {}, dot, layout); });
  }

  struct Layout {
    ArrayRef<Expr> shape;
    ArrayRef<int64_t> strides, dilations;
    int64_t batchRank;
    /// Over all the products that share the weights.
    Interval rows;
  };

  Value rounded(Value tensor) {
    const Type narrow = builder_.getBF16Type();
    return convertUnderViews(
        builder_, tensor, [&](Value wide) { return builder_.convert(wide, narrow); },
        [&](TypedAttr fill) {
          return builder_.getFloatAttr(narrow, cast<FloatAttr>(fill).getValueAsDouble());
        });
  }

  /// The first element of each column of weights, shaped to broadcast against the result.
  Value perColumn(Value weights, const Layout& layout) {
    Extents first = shapeOf(weights);
    std::fill(first.begin() + layout.batchRank, first.end() - 1, 1);
    Extents columns(layout.shape);
    std::fill(columns.begin() + layout.batchRank, columns.end() - 1, 1);
    return builder_.reshape(builder_.slice(weights, Extents(first.size()), first), columns);
  }

  /// A product of floats that multiplies the codes of its weights, and scales the sums.
  Value onCodes(Value input, Value weights, const Layout& layout) {
    std::optional<Encoding> encoding = Encoding::of(builder_, weights);
    if (!encoding || !encoding->center(builder_)) return {};
    const DotInstruction& plain = DotInstruction::named("fma");
    const int64_t channelAxis = rankOf(weights) - 2;
    if (llvm::none_of(llvm::seq(layout.batchRank, channelAxis + 1),
                      [&](int64_t axis) { return variesAlong(encoding->scales, axis); })) {
      return builder_.map(onPanels(input, encoding->codes, {}, plain, layout),
                          perColumn(encoding->scales, layout), std::multiplies<Scalar>());
    }
    const int64_t block = repeatAlong(encoding->scales, channelAxis);
    if (!layout.strides.empty() || block % kMinBlock != 0) return {};
    const Value scales =
        builder_.sliceAxis(beforeWidening(builder_, encoding->scales), channelAxis, 0,
                           floorDiv(shapeOf(weights)[channelAxis], block), block);

    const int64_t last = rankOf(input) - 1;
    const std::optional<Encoding> left = Encoding::of(builder_, input);
    const bool hasBlocks = left && variesAlong(left->scales, last);
    if (!left || !fitsSignedBytes(left->codes) || !fitsSignedBytes(encoding->codes) ||
        block > kMaxIntegerBlock ||
        (hasBlocks && (left->zeros || repeatAlong(left->scales, last) != block)) ||
        (left->zeros && variesAlong(left->zeros, last)))
      return onPanels(input, encoding->codes, scales, plain, layout);

    // Both sides are integers. The input's zero point comes out as a multiple of each column's sum.
    // The instruction sets where the sums are rounded.
    const int64_t rows = isRowInvariant_ ? INT64_MAX : layout.rows.high;
    const DotInstruction& dot =
        DotInstruction::choose(target_, builder_.getI32Type(), left->codes, encoding->codes,
                               block % (2 * kMinBlock) == 0 ? rows : 1);
    const int64_t shift = dot.kind == DotInstruction::kUnsigned ? -INT8_MIN : 0;
    const auto bytes = [&](Value codes) {
      return builder_.map(codes, [&](Scalar x) { return x.to(builder_.getI8Type()) ^ -shift; });
    };
    const Expr blocks = shapeOf(scales)[channelAxis];
    const Value inputScales =
        hasBlocks ? builder_.sliceAxis(left->scales, last, 0, blocks, block) : Value();
    const Value sums =
        onPanels(replayViews(builder_, left->codes, bytes(beneathViews(left->codes))),
                 encoding->codes, scales, dot, layout, inputScales);
    if (hasBlocks) {
      if (shift == 0) return sums;
      // The shift comes out block by block, as a product that is that much shallower.
      Extents split = shapeOf(weights);
      split[channelAxis] = blocks;
      split.insert(split.end() - 1, block);
      const Value totals = builder_.reshape(
          builder_.reduce(builder_.reshape(weights, split), Combiner::Add, channelAxis + 1),
          shapeOf(scales));
      const Value shifts = onPanels(inputScales, totals, {}, plain, layout);
      return builder_.map(sums, shifts,
                          [&](Scalar sum, Scalar part) { return sum - part * shift; });
    }
    const auto perRow = [&](Value tensor) { return builder_.sliceAxis(tensor, last, 0, 1); };
    const Value zeros =
        left->zeros ? perRow(left->zeros) : builder_.splat({}, builder_.getF32FloatAttr(0));
    const Value columns = perColumn(builder_.reduce(weights, Combiner::Add, channelAxis), layout);
    return builder_.map({sums, zeros, columns, perRow(left->scales)},
                        [&](ArrayRef<Scalar> x) { return (x[0] - (x[1] + shift) * x[2]) * x[3]; });
  }

  Value onPanels(Value input, Value weights, Value scales, const DotInstruction& dot,
                 const Layout& layout, Value inputScales = {}) {
    const auto& [shape, strides, dilations, batchRank, rows] = layout;
    const Expr channels = shapeOf(weights).end()[-2];
    const int64_t columns = likelySize(shape.back());
    const bool isNarrow = staysNarrow(weights, rows.low, accumulator_);
    if (const Value halves = beforeWidening(builder_, weights);
        isNarrow && (target_.convertsHalves() || !elementOf(halves).isF16()))
      weights = halves;
    // Two levels of sums take twice the registers. One row reads several narrow panels at once.
    int64_t vectors = GemmTiling::kMaxVectors / (scales || dot.safeSteps() != 0 ? 2 : 1);
    if (rows.high == 1 && likelySize(sizeOf(weights)) >= kElementsNeverWide &&
        mod(shape.back(), GemmTiling::kMaxVectors * target_.lanes()) == 0)
      vectors = 2;
    PanelFormat format{
        GemmTiling(target_, accumulator_, dot).chooseWidth(rows.high, columns, vectors), dot.depth,
        elementOf(weights)};
    if (rows.high <= kFewRows.high && !scales && dot.depth == 1 && !isRowInvariant_ &&
        isWorthPackingLate(weights, target_.lanes())) {
      while (!isWorthPackingLate(weights, format.width) && format.width > target_.lanes())
        format.width -= target_.lanes();
    }
    const bool isHalves = dot.operandBits == 16 && dot.kind != DotInstruction::kBfloat;
    if (isHalves) input = builder_.convert(input, builder_.getI16Type());
    if (isHalves && !isNarrow && !scales) {
      format.element = builder_.getI16Type();
    } else if (isNarrow && format.element.isInteger() && !format.element.isInteger(1) &&
               constants_.isFolded(weights)) {
      format.narrowTo(weights, channels.constant());
    }
    shared_.notePacked(weights, format);
    const Value panels = format.pack(builder_, weights, batchRank);
    input = builder_.padAxis(input, rankOf(input) - 1, 0, mod(-channels, dot.depth));
    if (strides.empty() && dot.depth == 1 && format.bits == 0 && !scales &&
        needsRowPanels(input, batchRank, columns))
      return gemmOnRowPanels(input, panels, shape);
    SmallVector<Value> allScales;
    if (scales) {
      const bool converts = target_.convertsHalves() || !elementOf(scales).isF16();
      scales = PanelFormat{format.width, 1, converts ? elementOf(scales) : accumulator_}.pack(
          builder_, scales, batchRank);
      allScales = {builder_.reshape(scales, ArrayRef<Expr>(shapeOf(scales)).drop_back())};
      if (inputScales) allScales.push_back(inputScales);
    }
    auto product =
        GemmOp::create(builder_, tensorType(shape, accumulator_), input, panels, allScales, strides,
                       dilations, dot.name, /*channels_first=*/false, format.bits, format.offset);
    if (!scales && dot.depth == 1 && rows.high <= kRowsWorthPackingOnce &&
        isWorthPackingLate(weights, format.width))
      product->setAttr(kPacksPanels, builder_.getUnitAttr());
    return product;
  }

  /// Whether `x @ w.T` is better as `(w @ x.T).T`, which reads `w` as it lies.
  bool isWorthExchanging(Value weights, const Expr& rows) {
    const auto shape = toSizes(shapeOf(weights));
    return shape && shape->size() == 2 && (accumulator_.isF32() || accumulator_.isF64()) &&
           !isRowInvariant_ && !constants_.isFolded(weights) &&
           !beneathViews(weights).getDefiningOp<Primitive>() &&
           provablyAtMost(kFewRows.low, rows) && provablyAtMost(rows, kFewRows.high) &&
           (likelySize(rows) < kRowsWorthPacking ||
            !isWorthPackingLate(weights, target_.lanes())) &&
           (*shape)[1] >= kColumnsWorthExchanging &&
           (*shape)[0] * (*shape)[1] >= kElementsWorthPackingLate &&
           offsetBeneathViews(weights, indexVariables(shapeOf(weights))).slope(0) == Expr(1);
  }

  /// For a large matrix of floats that the program is given, and that is whole panels.
  bool isWorthPackingLate(Value weights, int64_t width) {
    const auto shape = toSizes(shapeOf(weights));
    return shape && shape->size() == 2 && accumulator_.isFloat() && elementOf(weights).isFloat() &&
           !beneathViews(weights).getDefiningOp<Primitive>() && !constants_.isFolded(weights) &&
           (*shape)[0] * (*shape)[1] >= kElementsWorthPackingLate &&
           (*shape)[0] <= kGemmBlocks.longest && (*shape)[0] % target_.lanes() == 0 &&
           (*shape)[1] % width == 0;
  }

  /// Copies a transposed left side into panels whose every step along K is the next cache line.
  Value gemmOnRowPanels(Value input, Value panels, ArrayRef<Expr> shape) {
    const int64_t height = kLineBytes / bytesOf(elementOf(input));
    const auto split = [&](Extents extents) {
      extents.insert(extents.end() - 1, height);
      extents.end()[-3] = floorDiv(extents.end()[-3], height);
      return extents;
    };
    auto order = llvm::to_vector(llvm::seq(rankOf(input) + 1));
    std::swap(order.back(), order.end()[-2]);
    const Value rows = builder_.transpose(builder_.reshape(input, split(shapeOf(input))), order);
    const ArrayRef<int64_t> noWindow;
    return builder_.reshape(
        GemmOp::create(builder_, tensorType(split(Extents(shape)), accumulator_), rows, panels,
                       ValueRange(), noWindow, noWindow, "fma", /*channels_first=*/true),
        shape);
  }

  const Target& target_;
  SharedWeights& shared_;
  graph::Builder builder_;
  ConstantAnalysis constants_;
  Extents shape_;
  Type accumulator_;
  bool isRowInvariant_;
};

struct PackPass : NamedPass<PackPass, ModuleOp> {
  static constexpr StringRef kName = "cpu-pack";
  static constexpr StringRef kSummary = "Pack the weights of products for the target";

  explicit PackPass(const Target& target) : target(target) {}
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<CpuDialect>();
  }

  void runOnOperation() override {
    getOperation().walk(hoistUniformChannels);
    for (const auto rewrite : {rewriteAsWinograd, mergeNeighbours}) {
      getOperation().walk([&](ConvOp op) {
        // These count on all the digits of a float.
        if (target.precision == Precision::kF32 || elementOf(op).isInteger()) rewrite(op, target);
      });
    }
    getOperation().walk([&](ConvOp op) { pairPixels(op, target); });
    getOperation().walk([&](AttentionOp op) { prepareAttention(op, target); });
    SharedWeights shared(getOperation());
    replaceProducts(getOperation(), [&](Operation* op) {
      Packer packer(target, shared, op);
      return isa<ConvOp>(op) ? packer.rewrite(cast<ConvOp>(op))
                             : packer.rewrite(cast<ContractOp>(op));
    });
    shared.redirectLookups(getOperation());
  }

  Target target;
};

}  // namespace

std::unique_ptr<Pass> createPackPass(const Target& target) {
  return std::make_unique<PackPass>(target);
}

}  // namespace heddle::cpu
