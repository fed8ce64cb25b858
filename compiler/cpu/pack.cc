// Lays products out for their kernels. Packing is written as pads, reshapes and transposes, so it
// is folded where the weights are constant, and is an ordinary kernel where they are not.

#include "compiler/constants/constants.h"
#include "compiler/cpu/absent_taps.h"
#include "compiler/cpu/conv_rewrites.h"
#include "compiler/cpu/gemm_tile.h"
#include "compiler/cpu/loop_nest.h"
#include "compiler/cpu/map_emitter.h"
#include "compiler/cpu/passes.h"
#include "compiler/cpu/winograd.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/byte_products.h"
#include "compiler/nests/products.h"
#include "compiler/nests/value_range.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// With fewer rows than this to share them, fetching weights costs more than widening them.
constexpr int64_t kRowsWorthWideWeights = 256;
constexpr int64_t kRowsWorthWideFloats = 16;
// Packing at run time, as of a KV cache, costs about as much as multiplying this many rows.
constexpr int64_t kRowsWorthPacking = 8;
// From these sizes on, copying a transposed left side costs less than its cache misses.
constexpr int64_t kDepthWorthRowPanels = 128;
constexpr int64_t kColumnsWorthRowPanels = 64;
// A single column is better summed along K once a vector fills.
constexpr int64_t kMinDepthForDot = 8;

/// Whether every element is an f16 that was widened, so that narrowing it again loses nothing.
bool holdsHalves(Value tensor) {
  while (auto view = tensor.getDefiningOp<View>()) tensor = view->getOperand(0);
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || map.getNumOperands() != 1 || !elementOf(map.getOperand(0)).isF16()) return false;
  Block& body = map.getBody().front();
  return body.getOperations().size() == 2 && isa<arith::ExtFOp>(body.front());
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
  Coordinates position = indexVariables(shape);
  for (; auto view = input.getDefiningOp<View>(); input = view->getOperand(0))
    position = view.getIndexing().positionIn(0, position);
  const Expr offset = linearize(position, shapeOf(input));
  const std::optional<Expr> step = offset.slope(batchRank + 1);
  return offset.slope(batchRank) == Expr(1) && step && likelySize(*step) * bytes > kLineBytes;
}

class Packer {
 public:
  Packer(const Target& target, Operation* op)
      : target_(target),
        builder_(op->getLoc(), op),
        shape_(shapeOf(op->getResult(0))),
        accumulator_(elementOf(op->getResult(0))) {}

  /// These give the replacement, or null to leave the operation to the general lowering.
  Value rewrite(ContractOp op) { return gemm(op.getLhs(), op.getRhs(), shape_, {}, {}); }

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
    if (rows < kRowsWorthPacking && !constants_.isFolded(weights)) return {};
    const Layout layout{shape,     strides, dilations,
                        batchRank, rows,    productGroup(target_, input, weights, accumulator_)};
    if (layout.group != kBytesInWord) return onPanels(input, weights, layout);
    return ByteProduct{input, weights, shape, strides, dilations, target_.isX86()}.build(
        builder_, [&](Value a, Value b) { return onPanels(a, b, layout); });
  }

  struct Layout {
    ArrayRef<Expr> shape;
    ArrayRef<int64_t> strides, dilations;
    int64_t batchRank, rows, group;
  };

  Value onPanels(Value input, Value weights, const Layout& layout) {
    const auto& [shape, strides, dilations, batchRank, rows, group] = layout;
    Extents packed = shapeOf(weights);
    const auto rank = std::ssize(packed);
    const Expr columns = packed.pop_back_val();
    const int64_t width = GemmTiling(target_, accumulator_).chooseWidth(rows, likelySize(columns));
    const bool inPairs = group == 2;
    const bool asHalves = rows < kRowsWorthWideFloats && target_.convertsHalves() &&
                          accumulator_.isF32() && holdsHalves(weights);
    const Expr channels = packed.pop_back_val();
    const Expr spare = mod(-channels, group);
    if (inPairs) input = builder_.convert(input, builder_.getI16Type());
    input = builder_.padAxis(input, rankOf(input) - 1, 0, spare);

    weights = builder_.padAxis(builder_.padAxis(weights, rank - 2, 0, spare), rank - 1, 0,
                               mod(-columns, width));
    packed.append({floorDiv(channels + spare, group), group, ceilDiv(columns, width), width});
    auto order = llvm::to_vector(llvm::seq(rank - 1));
    order.insert(order.begin() + batchRank, rank);
    order.append({rank + 1, rank - 1});
    Value panels = builder_.transpose(builder_.reshape(weights, packed), order);
    if (inPairs && rows >= kRowsWorthWideWeights)
      panels = builder_.convert(panels, builder_.getI16Type());
    if (asHalves) panels = builder_.convert(panels, builder_.getF16Type());
    if (strides.empty() && group == 1 && needsRowPanels(input, batchRank, likelySize(columns)))
      return gemmOnRowPanels(input, panels, shape);
    return GemmOp::create(builder_, tensorType(shape, accumulator_), input, panels, strides,
                          dilations, /*channels_first=*/false,
                          /*unsigned_input=*/group == kBytesInWord && target_.isX86());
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
                       noWindow, noWindow, /*channels_first=*/true),
        shape);
  }

  const Target& target_;
  graph::Builder builder_;
  ConstantAnalysis constants_;
  Extents shape_;
  Type accumulator_;
};

struct PackPass : NamedPass<PackPass> {
  static constexpr StringRef kName = "cpu-pack";
  static constexpr StringRef kSummary = "Pack the weights of products for the target";

  explicit PackPass(const Target& target) : target(target) {}
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<CpuDialect>();
  }

  void runOnOperation() override {
    getOperation().walk(hoistUniformChannels);
    getOperation().walk([&](ConvOp op) { rewriteAsWinograd(op, target); });
    getOperation().walk([&](ConvOp op) { mergeNeighbours(op, target); });
    getOperation().walk([&](ConvOp op) { pairPixels(op, target); });
    replaceProducts(getOperation(), [&](Operation* op) {
      Packer packer(target, op);
      return isa<ConvOp>(op) ? packer.rewrite(cast<ConvOp>(op))
                             : packer.rewrite(cast<ContractOp>(op));
    });
  }

  Target target;
};

}  // namespace

std::unique_ptr<Pass> createPackPass(const Target& target) {
  return std::make_unique<PackPass>(target);
}

}  // namespace heddle::cpu
