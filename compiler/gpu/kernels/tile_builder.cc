#include "compiler/gpu/kernels/tile_builder.h"

#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/planes.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Combiner;

namespace {

constexpr Interval kBlockNumbers = {0, INT32_MAX - 1};

template <typename Op>
Value combineAlong(TileBuilder& code, Scalar input, TileAxis axis, Combiner combiner) {
  auto op = Op::create(code, ValueRange(input.value()), int64_t{axis});
  const OpBuilder::InsertionGuard guard(code);
  Block& body = op.getBody().front();
  code.setInsertionPointToEnd(&body);
  const Scalar a = code.wrap(body.getArgument(0));
  const Scalar b = code.wrap(body.getArgument(1));
  // These take one instruction, and pass over a NaN whichever side it is on.
  const Scalar result = a.isFloat() && combiner == Combiner::Max   ? a.apply<arith::MaxNumFOp>(b)
                        : a.isFloat() && combiner == Combiner::Min ? a.apply<arith::MinNumFOp>(b)
                                                                   : graph::combine(combiner, a, b);
  tile::YieldOp::create(code, ValueRange(result.value()));
  return op.getResult(0);
}

Interval unitRange(const Expr& units) {
  return {0, std::min(units.range().high - 1, kBlockNumbers.high)};
}

}  // namespace

TileBuilder::TileBuilder(MLIRContext* context, Block* entry, unsigned indexBits)
    : IndexBuilder(context, entry, indexBits) {}

Value TileBuilder::fetchSymbol(int32_t position) {
  return entry()->addArgument(getI64Type(), getLoc());
}

Expr TileBuilder::blockUnit(const Expr& units) {
  return bind(tile::BlockIdOp::create(*this), unitRange(units));
}

Operation* TileBuilder::gridLoop(const Expr& units, function_ref<void(const Expr&)> body) {
  const Scalar first = wrap(tile::BlockIdOp::create(*this)).to(indexType());
  const Scalar step = wrap(tile::BlockCountOp::create(*this)).to(indexType());
  auto loop = scf::ForOp::create(*this, first.value(), index(units).value(), step.value());
  const InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scoped([&] { body(bind(loop.getInductionVar(), unitRange(units))); });
  return loop;
}

Expr TileBuilder::span(TileAxis axis, const Expr& start, int64_t count, const Expr& limit) {
  if (count == 1) return start;
  TileShape shape = {1, 1};
  shape[axis] = count;
  const Scalar lanes =
      wrap(tile::RangeOp::create(*this, RankedTensorType::get(shape, indexType()), uint64_t{axis}));
  const bool isWhole =
      provablyAtMost(start + count, limit) || (mod(start, count) == 0 && mod(limit, count) == 0);
  // Comparing with a distance from the start keeps the lanes' own part the same in every step.
  return start + bindWhere(lanes, {0, count - 1},
                           isWhole ? Value() : lanes < spread(index(limit - start), shape));
}

Expr TileBuilder::bindWhere(Value indices, Interval range, Value mask) {
  const Expr variable = bind(indices, range);
  if (mask && variable.asAtom() != nullptr) masks_[variable.asAtom()->id] = mask;
  return variable;
}

Value TileBuilder::maskOf(const Expr& expr) {
  std::map<int, Value> masks;
  expr.forEachLeaf([&](const Atom& leaf) {
    if (leaf.kind == Atom::Kind::kVariable) masks[leaf.id] = masks_.lookup(leaf.id);
  });
  Value all;
  for (const auto& [variable, mask] : masks) all = both(all, mask);
  return all;
}

Value TileBuilder::both(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  const auto [left, right] = align(wrap(a), wrap(b));
  return left & right;
}

void TileBuilder::guarded(Value mask, function_ref<void()> build) {
  if (!mask) return build();
  const Value outer = std::exchange(guard_, both(guard_, mask));
  scoped(build);
  guard_ = outer;
}

Scalar TileBuilder::constant(TypedAttr element) {
  return wrap(arith::ConstantOp::create(*this, element));
}

Scalar TileBuilder::constant(TypedAttr element, TileShape shape) {
  return constant(
      DenseElementsAttr::get(RankedTensorType::get(shape, element.getType()), Attribute(element)));
}

Scalar TileBuilder::spread(Value value, TileShape shape) {
  const auto type = RankedTensorType::get(shape, getElementTypeOrSelf(value));
  if (value.getType() == type) return wrap(value);
  if (isa<TensorType>(value.getType())) return wrap(createOrFold<tile::BroadcastOp>(type, value));
  return wrap(createOrFold<tile::SplatOp>(type, value));
}

SmallVector<Scalar> TileBuilder::alignAll(ArrayRef<Value> values) {
  std::optional<TileShape> shape;
  for (const Value value : values) {
    if (!isa<TensorType>(value.getType())) continue;
    const TileShape own = shapeOfTile(value);
    shape = shape ? TileShape{std::max(own[kRows], (*shape)[kRows]),
                              std::max(own[kColumns], (*shape)[kColumns])}
                  : own;
  }
  return llvm::map_to_vector(
      values, [&](Value value) { return shape ? spread(value, *shape) : wrap(value); });
}

std::pair<Scalar, Scalar> TileBuilder::align(Scalar a, Scalar b) {
  const SmallVector<Scalar> aligned = alignAll({a, b});
  return {aligned[0], aligned[1]};
}

Scalar TileBuilder::where(Value mask, Scalar value, Scalar other) {
  if (!mask) return value;
  const SmallVector<Scalar> aligned = alignAll({mask, value, other});
  return select(aligned[0], aligned[1], aligned[2]);
}

Scalar TileBuilder::combine(Combiner combiner, Scalar a, Scalar b) {
  const auto [left, right] = align(a, b);
  return graph::combine(combiner, left, right);
}

Scalar TileBuilder::multiplyAdd(Scalar a, Scalar b, Scalar c) {
  const SmallVector<Scalar> x = alignAll({a, b, c});
  return a.isFloat() ? x[0].apply<math::FmaOp>(x[1], x[2]) : x[0] * x[1] + x[2];
}

Scalar TileBuilder::load(Value pointer, const Expr& offset) {
  Value offsets = index(offset);
  Value mask = both(guard_, maskOf(offset));
  if (mask) std::tie(offsets, mask) = align(wrap(offsets), wrap(mask));
  return wrap(tile::LoadOp::create(*this, pointer, offsets, mask));
}

void TileBuilder::store(Value pointer, const Expr& offset, Scalar value, Value mask) {
  Values operands = {value, index(offset)};
  if (mask) operands.push_back(mask);
  const SmallVector<Scalar> aligned = alignAll(operands);
  tile::StoreOp::create(*this, aligned[0].value(), pointer, aligned[1].value(),
                        mask ? aligned[2].value() : Value());
}

Scalar TileBuilder::reduce(Scalar tile, TileAxis axis, Combiner combiner) {
  TileShape shape = shapeOfTile(tile);
  if (std::exchange(shape[axis], 1) == 1) return tile;
  const Value line = combineAlong<tile::ReduceOp>(*this, tile, axis, combiner);
  return wrap(tile::ReshapeOp::create(*this, line, ArrayRef<int64_t>(shape)));
}

Scalar TileBuilder::sumRuns(Scalar tile, int64_t length) {
  const auto [rows, columns] = shapeOfTile(tile);
  const Value runs = tile::ReshapeOp::create(*this, tile.value(),
                                             ArrayRef<int64_t>{rows * columns / length, length});
  const Value sums = combineAlong<tile::ReduceOp>(*this, wrap(runs), kColumns, Combiner::Add);
  // The products that give the terms may then join the additions.
  sums.getDefiningOp()->walk(
      [](arith::AddFOp op) { op.setFastmath(arith::FastMathFlags::contract); });
  if (auto product = tile.value().getDefiningOp<arith::MulFOp>())
    product.setFastmath(arith::FastMathFlags::contract);
  return wrap(tile::ReshapeOp::create(*this, sums, ArrayRef<int64_t>{rows, columns / length}));
}

Scalar TileBuilder::any(Scalar mask) {
  const auto [rows, columns] = shapeOfTile(mask);
  const Value line = tile::ReshapeOp::create(*this, mask.to(getI32Type()).value(),
                                             ArrayRef<int64_t>{rows * columns});
  return wrap(combineAlong<tile::ReduceOp>(*this, wrap(line), kRows, Combiner::Max)) != 0;
}

Scalar TileBuilder::scan(Scalar tile, TileAxis axis, Combiner combiner) {
  return wrap(combineAlong<tile::ScanOp>(*this, tile, axis, combiner));
}

Scalar TileBuilder::transpose(Scalar tile) {
  return wrap(tile::TransposeOp::create(*this, tile.value(), ArrayRef<int64_t>{kColumns, kRows}));
}

Scalar TileBuilder::dot(Scalar a, Scalar b, Scalar accumulator, bool allowTf32) {
  auto product = tile::DotOp::create(*this, a.value(), b.value(), accumulator.value(),
                                     allowTf32 && a.element().isF32());
  if (accumulator.isFloat() && !a.isFloat())
    product.setFormatsAttr(getStrArrayAttr({"e4m3", "e4m3"}));
  return wrap(product);
}

Scalar TileBuilder::dotOfPlanes(ArrayRef<Scalar> a, ArrayRef<Scalar> b) {
  Scalar sums =
      constant(getF32FloatAttr(0), {shapeOfTile(a[0])[kRows], shapeOfTile(b[0])[kColumns]});
  for (const auto& [left, right] : planeProducts(std::ssize(b)))
    sums = dot(a[left], b[right], sums, false);
  return sums;
}

TileShape shapeOfTile(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type ? TileShape{type.getDimSize(kRows), type.getDimSize(kColumns)} : TileShape{1, 1};
}

int64_t coveringSize(const Expr& extent, int64_t most) {
  return std::bit_ceil<uint64_t>(std::clamp<int64_t>(extent.range().high, 1, most));
}

}  // namespace heddle::gpu
