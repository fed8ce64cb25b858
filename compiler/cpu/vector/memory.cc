#include "compiler/cpu/vector/memory.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

// Lanes that spread over at most this many times their number are loaded whole and shuffled.
constexpr int64_t kMaxSpread = 4;
constexpr double kDivisionCost = 1;

/// Lanes at fixed distances from a common start.
struct LanePattern {
  Expr start;
  SmallVector<int64_t> distances;
  int64_t span;
};

std::optional<LanePattern> fixedPattern(const Expr& offset, int64_t lanes) {
  const Expr first = offset.with(kLane, 0);
  const Expr relative = offset - first;
  SmallVector<int64_t> distances;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const std::optional<int64_t> distance = relative.with(kLane, lane).asConstant();
    if (!distance) return std::nullopt;
    distances.push_back(*distance);
  }
  const auto [low, high] = std::ranges::minmax(distances);
  for (int64_t& distance : distances) distance -= low;
  return LanePattern{first + low, distances, high - low + 1};
}

bool isContiguous(const Expr& offset) { return offset.slope(kLane) == Expr(1); }

Type storedType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8) : element;
}

/// Built from the outermost term inwards, so that each partial address can leave the loops inside
/// it. The constant goes last, where it becomes the instruction's displacement.
Value addressOf(CodeBuilder& code, Value pointer, Type element, const Expr& offset) {
  if (offset == 0) return pointer;
  return code.cached(
      pointer.getAsOpaquePointer(), offset * graph::bytesOf(element), [&]() -> Value {
        const Expr last = offset.constant() != 0 ? offset.constant() : graph::innermostPart(offset);
        const Value base = addressOf(code, pointer, element, offset - last);
        return LLVM::GEPOp::create(code, pointer.getType(), element, base,
                                   ValueRange(code.index(last).value()));
      });
}

Scalar loadRun(CodeBuilder& code, const Buffer& buffer, const Expr& start, int64_t count) {
  const Type element = storedType(buffer.element);
  const Type type = count == 1 ? element : VectorType::get({count}, element);
  const Value address = addressOf(code, buffer.pointer, element, start);
  return code.wrap(LLVM::LoadOp::create(code, type, address, graph::bytesOf(element)))
      .to(buffer.element);
}

void storeRun(CodeBuilder& code, const Buffer& buffer, const Expr& start, Scalar value) {
  const Type element = storedType(buffer.element);
  const Value stored = value.to(element);
  LLVM::StoreOp::create(code, stored, addressOf(code, buffer.pointer, element, start),
                        graph::bytesOf(element));
}

/// Covers a span with two loads that may overlap, since a load of odd length splits into many.
Scalar loadAndShuffle(CodeBuilder& code, const Buffer& buffer, LanePattern pattern) {
  const auto half = static_cast<int64_t>(std::bit_floor<uint64_t>(pattern.span));
  const Scalar low = loadRun(code, buffer, pattern.start, half);
  if (half == pattern.span) return code.shuffle(low, low, pattern.distances);
  const Scalar high = loadRun(code, buffer, pattern.start + pattern.span - half, half);
  for (int64_t& distance : pattern.distances) {
    if (distance >= half) distance += 2 * half - pattern.span;
  }
  return code.shuffle(low, high, pattern.distances);
}

/// Where the lanes come from a few equal runs of elements, as when planes are interleaved into
/// pixels: the distances at which those start. Otherwise none.
SmallVector<int64_t> runStarts(const LanePattern& pattern) {
  constexpr int64_t kMinRun = 4;
  const int64_t lanes = std::ssize(pattern.distances);
  const auto starts = llvm::filter_to_vector(pattern.distances, [&](int64_t distance) {
    return !llvm::is_contained(pattern.distances, distance - 1);
  });
  const int64_t length = lanes / std::ssize(starts);
  const auto isCovered = [&](int64_t distance) {
    return llvm::any_of(starts,
                        [&](int64_t at) { return distance >= at && distance < at + length; });
  };
  const auto isWhole = [&](int64_t at) {
    return llvm::is_contained(pattern.distances, at + length - 1);
  };
  const bool fits = length >= kMinRun && llvm::all_of(pattern.distances, isCovered) &&
                    llvm::all_of(starts, isWhole);
  return fits ? SmallVector<int64_t>(starts) : SmallVector<int64_t>();
}

Scalar loadRuns(CodeBuilder& code, const Buffer& buffer, const LanePattern& pattern,
                ArrayRef<int64_t> starts) {
  const int64_t length = std::ssize(pattern.distances) / std::ssize(starts);
  CodeBuilder::Values runs;
  for (const int64_t start : starts)
    runs.push_back(loadRun(code, buffer, pattern.start + start, length));
  runs.resize(std::max<size_t>(std::bit_ceil(runs.size()), 2), runs.back());
  for (; runs.size() > 2; runs.truncate(runs.size() / 2)) {
    const auto both = llvm::to_vector(llvm::seq(2 * laneCount(runs.front())));
    for (size_t i = 0; i < runs.size() / 2; ++i)
      runs[i] = code.shuffle(runs[2 * i], runs[2 * i + 1], both);
  }
  return code.shuffle(
      runs[0], runs[1], llvm::map_to_vector(pattern.distances, [&](int64_t distance) {
        const auto* start = llvm::find_if(
            starts, [&](int64_t at) { return distance >= at && distance < at + length; });
        return (start - starts.begin()) * length + distance - *start;
      }));
}

double movingCost(const Target& target, const Expr& offset, int64_t lanes, bool isStore) {
  if (!offset.usesVariable(kLane)) return 1;
  const int64_t pieces = lanes / target.lanes() + std::popcount<uint64_t>(lanes % target.lanes());
  if (isContiguous(offset)) return pieces;
  const std::optional<LanePattern> pattern = fixedPattern(offset, lanes);
  if (!pattern) return (offset.slope(kLane) ? 3 : 6) * lanes;
  if (isStore) return 2 * lanes;
  if (pattern->span > kMaxSpread * lanes) {
    const int64_t runs = std::ssize(runStarts(*pattern));
    return runs == 0 ? 2 * lanes : runs * (1 + pieces);
  }
  return 2.5 * llvm::divideCeil(std::max(pattern->span, lanes), target.lanes());
}

}  // namespace

Expr Buffer::offsetOf(ArrayRef<Expr> position) const {
  if (ringRows == 0) return linearize(position, shape);
  Coordinates inRing(position.drop_front(kRowAxis));
  inRing.front() = mod(inRing.front(), ringRows);
  return linearize(inRing, ArrayRef(shape).drop_front(kRowAxis));
}

Buffer allocate(CodeBuilder& code, const Extents& shape, Type element) {
  return {code.reserveScratch(product(shape).constant() * graph::bytesOf(element)), shape, element};
}

Scalar inOrder(Scalar loaded) {
  loaded.value().getDefiningOp<LLVM::LoadOp>().setVolatile_(true);
  return loaded;
}

Scalar load(CodeBuilder& code, const Buffer& buffer, const Expr& offset, int64_t lanes) {
  if (!offset.usesVariable(kLane)) return loadRun(code, buffer, offset, 1);
  if (isContiguous(offset)) return loadRun(code, buffer, offset.with(kLane, 0), lanes);
  if (const std::optional<LanePattern> pattern = fixedPattern(offset, lanes)) {
    if (pattern->span == 1) return loadRun(code, buffer, pattern->start, 1);
    if (pattern->span <= kMaxSpread * lanes) return loadAndShuffle(code, buffer, *pattern);
    if (const SmallVector<int64_t> starts = runStarts(*pattern); !starts.empty())
      return loadRuns(code, buffer, *pattern, starts);
  }
  CodeBuilder::Values elements;
  for (int64_t lane = 0; lane < lanes; ++lane)
    elements.push_back(loadRun(code, buffer, offset.with(kLane, lane), 1));
  return code.wrap(
      vector::FromElementsOp::create(code, VectorType::get({lanes}, buffer.element), elements));
}

void store(CodeBuilder& code, const Buffer& buffer, const Expr& offset, int64_t lanes,
           Value value) {
  if (lanes == 1 || isContiguous(offset))
    return storeRun(code, buffer, offset.with(kLane, 0), code.spread(value, lanes));
  for (int64_t lane = 0; lane < lanes; ++lane)
    storeRun(code, buffer, offset.with(kLane, lane), code.extract(value, lane));
}

void fill(CodeBuilder& code, const Buffer& buffer, const Expr& offset, const Expr& count,
          TypedAttr element) {
  const int64_t lanes = code.lanesOf(buffer.element) * 2;
  const Expr whole = floorDiv(count, lanes);
  code.loop(0, whole, [&](const Expr& i) {
    storeRun(code, buffer, offset + i * lanes, code.constant(element, lanes));
  });
  const Expr rest = count - whole * lanes;
  if (!rest.isConstant()) {
    code.loop(whole * lanes, count,
              [&](const Expr& i) { storeRun(code, buffer, offset + i, code.constant(element)); });
  } else if (rest != 0) {
    storeRun(code, buffer, offset + whole * lanes, code.constant(element, rest.constant()));
  }
}

void prefetch(CodeBuilder& code, const Buffer& buffer, const Expr& bytes) {
  constexpr int kRead = 0;
  constexpr int kSecondLevel = 2;
  constexpr int kData = 1;
  LLVM::Prefetch::create(code, addressOf(code, buffer.pointer, code.getI8Type(), bytes), kRead,
                         kSecondLevel, kData);
}

double accessCost(const Target& target, const Expr& offset, int64_t lanes, bool isStore) {
  // A division by the innermost loop's variable cannot leave that loop.
  int innermost = kLane;
  offset.forEachLeaf([&](const Atom& leaf) { innermost = std::max(innermost, leaf.id); });
  const auto divisions = llvm::count_if(
      offset.terms(), [&](const Term& term) { return !Expr::of(term).slope(innermost); });
  return movingCost(target, offset, lanes, isStore) + divisions * kDivisionCost;
}

}  // namespace heddle::cpu
