// Sorts and scatters whose work grows no faster than their size. A radix sort takes the same number
// of passes for any length, so it serves symbolic ones too.

#include "compiler/gpu/kernels/orders.h"

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/nests/products.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// Up to these sizes, one kernel that compares all pairs is done before a radix sort has started.
constexpr int64_t kLongestRanking = 1024;
constexpr int64_t kMostComparedUpdates = 128;

// Picking one entry takes a block about as long as the GPU takes to compare this many pairs for
// each entry of the row. Beyond `kRowsThatFill`, blocks wait for each other.
constexpr int64_t kPairsForEachPick = 2500;
constexpr int64_t kRowsThatFill = 512;
// It is about a hundredth of a radix sort's work, but only one block does it.
constexpr int64_t kMostPicks = 64;
constexpr int64_t kPicksWorthOneBlock = 2;
constexpr int64_t kElementsWorthOneBlock = 64 << 10;

constexpr int64_t kHalfBits = 32;

/// The stable order of each row of a matrix, by the low `bits` of its elements as unsigned numbers.
Value radixOrder(graph::Builder& b, Value keys, int64_t bits) {
  const Extents shape = shapeOf(keys);
  const Type item = b.getI64Type();
  const Expr chunks = ceilDiv(shape[1], CountDigitsOp::kChunk);
  Value order = b.iota(shape, 1);
  for (int64_t done = 0; done < bits; done += kHalfBits) {
    Value items = b.map(
        done == 0 ? keys : b.gather(keys, order, 1), order,
        [&](Scalar key, Scalar at) { return ((key.to(item) >> done) << kHalfBits) | at.to(item); });
    // The padding has the largest key, and so stays last.
    items =
        b.padAxis(items, 1, 0, chunks * CountDigitsOp::kChunk - shape[1], b.getI64IntegerAttr(-1));
    for (int64_t bit = done; bit < std::min(bits, done + kHalfBits);
         bit += CountDigitsOp::kDigitBits) {
      const Value counts = CountDigitsOp::create(
          b, tensorType({shape[0], chunks * CountDigitsOp::kDigits}, b.getI32Type()), items);
      items = SortDigitsOp::create(b, items.getType(), items, b.scan(counts, Combiner::Add, 1));
    }
    order = b.convert(b.sliceAxis(items, 1, 0, shape[1]), b.getI32Type());
  }
  return order;
}

void prepareSort(SortOp op) {
  Extents rows = shapeOf(op.getInput());
  const Expr length = rows.pop_back_val();
  if (provablyAtMost(length, kLongestRanking) || picksEntries(op) || sizeOf(op) == 0) return;
  graph::Builder b(op.getLoc(), op);
  const Type element = elementOf(op.getInput());
  const int64_t bits = 8 * std::max<int64_t>(bytesOf(element), element.isFloat() ? 4 : 1);
  const Value keys = b.map(b.reshape(op.getInput(), {product(rows), length}), [&](Scalar x) {
    return sortKey(x, op.getDescending()) ^ llvm::minIntN(bits);
  });
  const Extents kept = shapeOf(op.getType());
  op.replaceAllUsesWith(b.reshape(b.sliceAxis(radixOrder(b, keys, bits), 1, 0, kept.back()), kept));
  op.erase();
}

/// Whether `indices` holds `coordinate`, plus something that is the same along all of `axes`, as
/// when a slice is updated.
bool countsAlong(Value indices, Coordinates position, const Expr& coordinate,
                 ArrayRef<int64_t> axes) {
  for (; auto view = indices.getDefiningOp<View>(); indices = view->getOperand(0))
    position = view.getIndexing().positionIn(0, position);
  if (auto iota = indices.getDefiningOp<IotaOp>()) return position[iota.getAxis()] == coordinate;
  auto map = indices.getDefiningOp<MapOp>();
  auto sum =
      map ? map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::AddIOp>()
          : nullptr;
  if (!sum) return false;
  bool counts = false;
  for (auto [operand, argument] : llvm::zip_equal(map.getInputs(), map.getBody().getArguments())) {
    const Expr offset = offsetBeneathViews(operand, position);
    if (llvm::none_of(axes, [&](int64_t any) { return offset.usesVariable(any); })) continue;
    if (std::exchange(counts, true) || !argument.hasOneUse() || *argument.user_begin() != sum ||
        !countsAlong(operand, position, coordinate, axes))
      return false;
  }
  return counts;
}

bool hasDistinctPlaces(ScatterOp op) {
  const Extents shape = shapeOf(op.getUpdates());
  const Coordinates position = indexVariables(shape);
  return llvm::all_of_zip(op.getAxes(), op.getIndices(), [&](int64_t axis, Value indices) {
    return shape[axis] == 1 || countsAlong(indices, position, position[axis], op.getAxes());
  });
}

/// The permutation that moves `axes` to the end, in ascending order.
SmallVector<int64_t> withAxesLast(int64_t rank, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> order;
  for (const bool isLast : {false, true}) {
    llvm::copy_if(llvm::seq(rank), std::back_inserter(order),
                  [&](int64_t axis) { return llvm::is_contained(axes, axis) == isLast; });
  }
  return order;
}

/// The stable order of the places that rows of `indices` name. Those outside the base come last.
Value orderOfPlaces(graph::Builder& b, ValueRange indices, ArrayRef<Expr> extents) {
  int64_t bits = 0;
  for (const Expr& extent : extents) bits += std::bit_width<uint64_t>(extent.range().high);
  const Type key = b.getIntegerType(bits < kHalfBits ? kHalfBits : 2 * kHalfBits);
  Extents shape = shapeOf(indices.front());
  const auto numberOf = [&](const Expr& size) { return b.sizes(size, key); };
  const Value outside = numberOf(product(extents));
  Value places = b.splat(shape, b.getZeroAttr(key));
  for (auto [index, extent] : llvm::zip_equal(indices, extents)) {
    places = b.map({places, index, numberOf(extent), outside}, [&](ArrayRef<Scalar> x) {
      const Scalar at = x[1].to(key);
      return select((x[0] < x[3]) & (at >= 0) & (at < x[2]), x[0] * x[2] + at, x[3]);
    });
  }
  const Expr& count = shape.back();
  if (provablyAtMost(count, kLongestRanking)) return b.sort(places, false, count);
  const Value rows = b.reshape(places, {product(ArrayRef(shape).drop_back()), count});
  return b.reshape(radixOrder(b, rows, std::min<int64_t>(bits, 2 * kHalfBits)), shape);
}

void prepareScatter(ScatterOp op) {
  graph::Builder b(op.getLoc(), op);
  if (hasDistinctPlaces(op)) return op->setAttr(kDistinct, b.getUnitAttr());
  const ArrayRef<int64_t> axes = op.getAxes();
  const auto along = [&](Value tensor) {
    const Extents shape = shapeOf(tensor);
    return llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; });
  };
  const Expr count = product(along(op.getUpdates()));
  if (provablyAtMost(count, kMostComparedUpdates) || sizeOf(op) == 0 ||
      sizeOf(op.getUpdates()) == 0)
    return;

  // Each row of these is the updates that may collide.
  const int64_t rank = rankOf(op);
  const SmallVector<int64_t> permutation = withAxesLast(rank, axes);
  const int64_t last = rank - std::ssize(axes);
  const auto inRows = [&](Value tensor) {
    tensor = b.transpose(tensor, permutation);
    Extents shape = shapeOf(tensor);
    shape.truncate(last);
    shape.push_back(count);
    return b.reshape(tensor, shape);
  };
  SmallVector<Value> indices = op.getIndices();
  for (const int64_t axis : ArrayRef(permutation).take_front(last)) {
    if (provablyAtMost(shapeOf(op.getUpdates())[axis], 1)) continue;
    if (llvm::any_of(indices, [&](Value index) { return variesAlong(index, axis); })) continue;
    for (Value& index : indices) index = b.sliceAxis(index, axis, 0, 1);
  }
  for (Value& index : indices) index = inRows(index);
  const Value order = orderOfPlaces(b, indices, along(op.getBase()));

  const auto sorted = [&](Value rows) {
    rows = b.gather(rows, order, last);
    Extents shape = shapeOf(rows);
    shape.resize(rank, 1);
    return b.transpose(b.reshape(rows, shape), invertPermutationVector(permutation));
  };
  const Value updates = sorted(inRows(op.getUpdates()));
  for (Value& index : indices) index = sorted(index);
  const Value result = b.scatter(op.getBase(), updates, indices, axes, op.getCombiner());
  result.getDefiningOp()->setAttr(kSorted, b.getUnitAttr());
  op.replaceAllUsesWith(result);
  op.erase();
}

struct PrepareOrdersPass : NamedPass<PrepareOrdersPass> {
  static constexpr StringRef kName = "gpu-prepare-orders";
  static constexpr StringRef kSummary = "Sort long rows by radix, and many updates by their places";

  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<CudaDialect>();
  }

  void runOnOperation() override {
    getOperation().walk(prepareSort);
    getOperation().walk(prepareScatter);
  }
};

}  // namespace

Scalar sortKey(Scalar element, bool descending) {
  ImplicitLocOpBuilder& builder = element.builder();
  const bool isLong = bytesOf(element.element()) > 4;
  const Type type = builder.getIntegerType(isLong ? 64 : 32);
  if (element.isFloat()) {
    // Adding zero makes -0 equal to +0.
    const Scalar real = (isLong ? element : element.to(builder.getF32Type())) + 0.0;
    const Scalar bits = real.bitcast(type);
    element = select(bits < 0, bits ^ bits.constant(identityOf(Combiner::Min, type)), bits);
  }
  return descending ? ~element.to(type) : element.to(type);
}

bool picksEntries(SortOp op) {
  Extents shape = shapeOf(op.getInput());
  const Expr length = shape.pop_back_val();
  const int64_t rows = likelySize(product(shape));
  const int64_t kept = shapeOf(op.getType()).back().range().high;
  if (provablyAtMost(length, kLongestRanking))
    return kept * kPairsForEachPick < std::min(rows, kRowsThatFill) * likelySize(length);
  return kept <= kPicksWorthOneBlock ||
         (kept <= kMostPicks &&
          (kept * likelySize(length) <= kElementsWorthOneBlock || rows >= kRowsThatFill));
}

std::unique_ptr<Pass> createPrepareOrdersPass() { return std::make_unique<PrepareOrdersPass>(); }

}  // namespace heddle::gpu
