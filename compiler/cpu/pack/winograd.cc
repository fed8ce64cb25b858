#include "compiler/cpu/pack/winograd.h"

#include "compiler/constants/constants.h"
#include "compiler/cpu/pack/winograd_guard.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/value_range.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// For the cost model: bytes of weights that memory delivers in a cycle, and cycles to transform,
// store and reload one vector of a tile.
constexpr double kMemoryBytesPerCycle = 5;
constexpr double kTransformCycles = 7;
// A longer filter is cut into segments.
constexpr int64_t kMostTaps = 5;

/// Row-major matrices: outputs = `output` * ((`filter` * taps) . (`input` * inputs)).
struct ToomCook {
  int64_t size;  ///< Inputs in a tile, along one axis.
  int64_t taps;
  std::vector<double> input, filter, output;
  /// How many times too large the outputs come out, along one axis.
  int64_t scale = 1;

  int64_t outputs() const { return size - taps + 1; }
};

/// From evaluating polynomials at `points` and at infinity. The divisions that interpolation needs
/// go into the filter's matrix, or, to keep all entries `whole`, into a common scale.
ToomCook toomCook(ArrayRef<double> points, int64_t taps, bool whole) {
  ToomCook result{std::ssize(points) + 1, taps};
  SmallVector<double> divisors;
  for (int64_t row = 0; row < result.size; ++row) {
    const bool isFinite = row < std::ssize(points);
    // The polynomial that vanishes at all the other points, and its value at this one.
    std::vector<double> coefficients(result.size);
    coefficients[0] = 1;
    double value = 1;
    for (auto [index, point] : llvm::enumerate(points)) {
      if (std::cmp_equal(index, row)) continue;
      for (int64_t power = result.size - 1; power >= 0; --power) {
        coefficients[power] =
            (power > 0 ? coefficients[power - 1] : 0) - point * coefficients[power];
      }
      if (isFinite) value *= points[row] - point;
    }
    llvm::append_range(result.input, coefficients);
    divisors.push_back(whole ? value : 1);
    result.scale = std::lcm(result.scale, std::llround(divisors.back()));
    for (int64_t tap = 0; tap < taps; ++tap)
      result.filter.push_back(isFinite ? std::pow(points[row], tap) / (whole ? 1 : value)
                                       : tap == taps - 1);
  }
  for (int64_t row = 0; row < result.outputs(); ++row) {
    for (auto [point, divisor] : llvm::zip(points, divisors))
      result.output.push_back(std::pow(point, row) * result.scale / divisor);
    result.output.push_back(row == result.outputs() - 1 ? result.scale : 0);
  }
  return result;
}

/// How much applying `matrix` from both sides can grow a value.
double growthOf(ArrayRef<double> matrix, size_t columns) {
  double most = 0;
  for (; !matrix.empty(); matrix = matrix.drop_front(columns)) {
    double sum = 0;
    for (const double entry : matrix.take_front(columns)) sum += std::abs(entry);
    most = std::max(most, sum);
  }
  return most * most;
}

/// Both sides must fit 16 bits after their transforms. Sums may wrap: modulo 2^32 the scale's odd
/// part divides out, and only its factors of two cost bits of the result.
bool isExactOnIntegers(ConvOp op, const ToomCook& matrices) {
  if (growthOf(matrices.input, matrices.size) * magnitudeOf(op.getInput()) > INT16_MAX ||
      growthOf(matrices.filter, matrices.taps) * magnitudeOf(op.getFilter()) > INT16_MAX) {
    return false;
  }
  const int64_t limit = INT32_MAX >> 2 * std::countr_zero<uint64_t>(matrices.scale);
  const int64_t depth = product(ArrayRef<Expr>(shapeOf(op.getFilter())).drop_back()).constant();
  return 1.0 * depth * magnitudeOf(op.getInput()) * magnitudeOf(op.getFilter()) <= limit ||
         magnitudeOfSums(rangeOf(op.getInput()), op.getFilter()) <= limit;
}

Scalar divideExactly(Scalar multiple, int64_t divisor) {
  const int twos = std::countr_zero<uint64_t>(divisor);
  return multiple * APInt(32, divisor >> twos).multiplicativeInverse().getSExtValue() >> twos;
}

/// A dense convolution with strides of 1, as one of [N, H, W, C] with no dilation: either with 3 x
/// 3 taps, or with all taps along H. Those of a dilated filter's phases lie along W.
struct Form {
  static std::optional<Form> of(ConvOp op) {
    const auto filter = toSizes(shapeOf(op.getFilter()));
    if (!filter || op.getGroups() != 1 || !llvm::all_equal(op.getStrides()) ||
        op.getStrides().empty() || op.getStrides().front() != 1) {
      return std::nullopt;
    }
    const ArrayRef<int64_t> taps = ArrayRef(*filter).drop_back(2);
    const Extents shape = shapeOf(op.getType());
    if (taps == ArrayRef<int64_t>{3, 3} && op.getDilations() == ArrayRef<int64_t>{1, 1})
      return Form{op, true, 3, shape};
    const int64_t axis = llvm::max_element(taps) - taps.begin() + 1;
    if (llvm::count(taps, 1) + 1 != std::ssize(taps) || !elementOf(op).isF32()) return std::nullopt;
    const int64_t dilation = op.getDilations()[axis - 1];
    return Form{
        op,
        false,
        taps[axis - 1],
        {product(ArrayRef(shape).take_front(axis)), ceilDiv(shape[axis], dilation),
         dilation * product(ArrayRef(shape).drop_front(axis + 1).drop_back()), shape.back()},
        axis,
        dilation};
  }

  Type accumulator() const { return elementOf(op->getResult(0)); }
  int64_t channels() const { return shapeOf(op->getOperand(1)).end()[-2].constant(); }
  /// How many of these there are in a tile that has `side` along H.
  int64_t area(int64_t side) const { return isSquare ? side * side : side; }

  Value filter(graph::Builder& builder) const {
    return builder.reshape(op->getOperand(1),
                           {taps, isSquare ? taps : 1, channels(), shape.back()});
  }
  /// Padded to `rows` along H, and if it is square to `columns` along W.
  Value input(graph::Builder& builder, Value x, const Expr& rows, const Expr& columns) const {
    const Extents from = shapeOf(x);
    if (isSquare) return builder.pad(x, Extents(4), {0, rows - from[1], columns - from[2], 0});
    x = builder.padAxis(x, axis, 0, rows * dilation - from[axis]);
    return builder.reshape(x, {shape[0], rows, shape[2], from.back()});
  }
  /// The convolution's own result, from one that overhangs it.
  Value result(graph::Builder& builder, Value x) const {
    const Extents wanted = shapeOf(op->getResult(0));
    Extents whole = wanted;
    whole[axis] = shapeOf(x)[1] * dilation;
    return builder.slice(isSquare ? x : builder.reshape(x, whole), Extents(wanted.size()), wanted);
  }

  ConvOp op;
  bool isSquare;
  int64_t taps;   ///< Along H.
  Extents shape;  ///< Of the result.
  int64_t axis = 1;
  int64_t dilation = 1;
};

/// If `matrices` take fewer taps than there are, they take as many as they give outputs. Each
/// segment of the filter then meets the next tile, and all share the transforms.
int64_t segmentsOf(const Form& form, const ToomCook& matrices) {
  return llvm::divideCeil(form.taps, matrices.taps);
}

/// Of the plain convolution, if `matrices` is null.
double estimateCycles(const Form& form, const ToomCook* matrices, const Target& target) {
  ConvOp op = form.op;
  const Extents& shape = form.shape;
  const int64_t outputs = matrices ? matrices->outputs() : 1;
  const double channels = form.channels();
  const double features = llvm::alignTo(shape.back().constant(), target.lanes());
  const double products = form.area(matrices ? matrices->size : form.taps);
  const double tiles = shape[0].asConstant().value_or(1) * likelySize(ceilDiv(shape[1], outputs)) *
                       likelySize(ceilDiv(shape[2], form.isSquare ? outputs : 1));
  const double weights =
      products * (matrices ? segmentsOf(form, *matrices) : 1) * channels * features;
  // Products for each lane in a cycle. A tile's sides outgrow bytes.
  const double rate =
      (matrices ? DotInstruction::choose(target, elementOf(op), 16)
                : DotInstruction::choose(target, elementOf(op), op.getInput(), op.getFilter()))
          .rate;
  const double multiplying = tiles * weights / (target.lanes() * rate);
  const double fetching = weights *
                          (!elementOf(op).isInteger() ? 4
                           : matrices                 ? 2
                                                      : 1) /
                          kMemoryBytesPerCycle;
  const double transforming =
      matrices ? tiles * products * (channels + features) / target.lanes() * kTransformCycles : 0;
  return std::max(multiplying, fetching) + transforming;
}

/// Gives [products, segments, C, F].
Value transformFilter(graph::Builder& builder, const Form& form, const ToomCook& matrices) {
  const int64_t size = matrices.size, taps = matrices.taps, segments = segmentsOf(form, matrices);
  std::vector<double> entries;
  for (int64_t product = 0; product < form.area(size); ++product) {
    for (int64_t tap = 0; tap < form.area(taps); ++tap) {
      entries.push_back((form.isSquare ? matrices.filter[product / size * taps + tap / taps] : 1) *
                        matrices.filter[product % size * taps + tap % taps]);
    }
  }
  const Type element = form.accumulator().isInteger() ? builder.getI16Type() : form.accumulator();
  const Value matrix =
      builder.constantOf<double>({form.area(size), form.area(taps)}, builder.getF64Type(), entries);
  const Expr pairs = form.channels() * form.shape.back();
  Value weights = builder.padAxis(builder.convert(form.filter(builder), element), 0, 0,
                                  segments * taps - form.taps);
  weights =
      builder.transpose(builder.reshape(weights, {segments, form.area(taps), pairs}), {1, 0, 2});
  weights = builder.reshape(weights, {form.area(taps), segments * pairs});
  return builder.reshape(builder.contract(builder.convert(matrix, element), weights, element),
                         {form.area(size), segments, form.channels(), form.shape.back()});
}

/// From [N, down, across, p, q, C] to [N, down, across, p * q, F], with a product for each of p *
/// q.
Value multiplyTiles(graph::Builder& builder, Value tiles, Value weights, Type accumulator) {
  const Extents shape = shapeOf(tiles), filter = shapeOf(weights);
  const Expr& count = filter[0];
  if (filter[1] == 1) {
    const Value sums = builder.contract(
        builder.transpose(tiles, {3, 4, 0, 1, 2, 5}),
        builder.reshape(weights, {shape[3], shape[4], filter[2], filter[3]}), accumulator);
    return builder.transpose(sums, {2, 3, 0, 4, 1, 5});
  }
  const Value grouped = builder.reshape(builder.transpose(weights, {1, 2, 0, 3}),
                                        {filter[1], 1, filter[2], count * filter[3]});
  const Value sums =
      builder.conv(builder.reshape(tiles, {shape[0], shape[1], shape[2], count * shape[5]}),
                   grouped, {1, 1}, {1, 1}, count.constant(), accumulator);
  return builder.transpose(
      builder.reshape(sums, {shape[0], shapeOf(sums)[1], shape[2], count, 1, filter[3]}),
      {0, 1, 3, 2, 4, 5});
}

Value convolve(const Form& form, const ToomCook& matrices,
               const std::optional<WinogradGuard>& guard) {
  ConvOp op = form.op;
  graph::Builder builder(op.getLoc(), op.getOperation());
  const Extents& shape = form.shape;
  const Type accumulator = elementOf(op);
  const int64_t outputs = matrices.outputs(), size = matrices.size;
  const auto sideways = [&](int64_t side) { return form.isSquare ? side : 1; };
  const Expr down = ceilDiv(shape[1], outputs), across = ceilDiv(shape[2], sideways(outputs));
  const auto transform = [&](Value image, const Expr& count, ArrayRef<double> matrix,
                             int64_t stride, ValueRange direct = {}) -> Value {
    const int64_t rows = std::ssize(matrix) / size;
    return TileTransformOp::create(
        builder,
        tensorType({shape[0], count, across, rows, sideways(rows), shapeOf(image).back()},
                   elementOf(image)),
        image, direct, matrix, stride);
  };

  const int64_t later = segmentsOf(form, matrices) - 1, overlap = matrices.taps - 1;
  Value x =
      builder.convert(op.getInput(), accumulator.isInteger() ? builder.getI16Type() : accumulator);
  x = form.input(builder, x, (down + later) * outputs + overlap, across * outputs + overlap);
  SmallVector<Value> direct;
  if (guard) {
    const WinogradGuard::Tiles tiles = {{outputs, sideways(outputs)},
                                        {form.taps, sideways(form.taps)},
                                        {size + later * outputs, sideways(size)}};
    direct = {guard->findWideTiles(builder, x, shape, tiles), x, form.filter(builder)};
  }
  x = multiplyTiles(builder, transform(x, down + later, matrices.input, outputs),
                    transformFilter(builder, form, matrices), accumulator);
  x = builder.reshape(x, {shape[0], down * size, across * sideways(size), shape[3]});
  x = builder.transpose(transform(x, down, matrices.output, size, direct), {0, 1, 3, 2, 4, 5});
  x = builder.reshape(x, {shape[0], down * outputs, across * sideways(outputs), shape[3]});
  if (accumulator.isInteger())
    x = builder.map(
        x, [&](Scalar sum) { return divideExactly(sum, matrices.scale * matrices.scale); });
  return form.result(builder, x);
}

/// The larger tiles come first.
std::vector<ToomCook> candidatesFor(const Form& form) {
  if (form.accumulator().isInteger())
    return {toomCook({0, 1, -1, 2, -2}, 3, true), toomCook({0, 1, -1}, 3, true)};
  // On floats, these points lose far fewer digits than whole ones do.
  const std::vector<std::vector<double>> sets = {{0, 1, -1, 0.5, -0.5, 2, -2},
                                                 {0.25, -0.25, 0.875, -0.875, 2, -2},
                                                 {0, 0.625, -0.625, 1.5, -1.5},
                                                 {0, 1, -1}};
  if (form.taps > kMostTaps) return {toomCook(sets[1], 4, false)};
  std::vector<ToomCook> candidates;
  for (const std::vector<double>& points : ArrayRef(sets).drop_front(form.isSquare ? 2 : 0)) {
    if (std::ssize(points) >= form.taps) candidates.push_back(toomCook(points, form.taps, false));
  }
  return candidates;
}

}  // namespace

void rewriteAsWinograd(ConvOp op, const Target& target) {
  const std::optional<Form> form = Form::of(op);
  if (!form || !form->shape.back().isConstant() ||
      form->shape.back().constant() < 2 * target.lanes() ||
      !shapeOf(op.getInput()).back().isConstant() || !ConstantAnalysis().isFolded(op.getFilter()) ||
      !(elementOf(op).isF32() || elementOf(op).isInteger(32))) {
    return;
  }
  const bool isInteger = elementOf(op).isInteger();
  // A margin, for what the model leaves out.
  double least = 0.85 * estimateCycles(*form, nullptr, target);
  std::optional<ToomCook> best;
  for (const ToomCook& candidate : candidatesFor(*form)) {
    const double cycles = estimateCycles(*form, &candidate, target);
    if (cycles < least && (!isInteger || isExactOnIntegers(op, candidate)))
      std::tie(least, best) = std::pair(cycles, candidate);
  }
  if (!best) return;
  graph::Builder builder(op.getLoc(), op.getOperation());
  const std::optional<WinogradGuard> guard =
      isInteger ? std::nullopt : WinogradGuard::of(builder, form->filter(builder));
  if (!isInteger && !guard) return;
  op.replaceAllUsesWith(convolve(*form, *best, guard));
  op.erase();
}

}  // namespace heddle::cpu
