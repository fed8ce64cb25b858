// Multiplies each tile of an image by a small constant matrix from one side or both, in registers.

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/nests/summation.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

using Line = SmallVector<Scalar>;

/// Of the terms that `wanted` picks; nothing if all those have weight 0.
std::optional<Scalar> weightedSum(ArrayRef<double> weights, const Line& terms,
                                  function_ref<bool(size_t)> wanted) {
  std::optional<Scalar> sum;
  // Starting from a weight of 1 saves a multiplication.
  for (const bool unit : {true, false}) {
    for (auto [index, weight, term] : llvm::enumerate(weights, terms)) {
      if (weight == 0 || !wanted(index) || (weight == 1) != unit) continue;
      if (!sum) {
        sum = unit ? term : term * weight;
      } else {
        sum = unit           ? *sum + term
              : weight == -1 ? *sum - term
                             : multiplyAdd(term, term.like(weight), *sum);
      }
    }
  }
  return sum;
}

/// Points come in pairs of opposite sign, so either columns or rows of these matrices differ only
/// in signs. Such a pair shares its sum and its difference.
Line multiply(std::vector<double> matrix, Line x) {
  const size_t columns = x.size();
  const auto rows = llvm::seq(matrix.size() / columns);
  const auto at = [&](size_t row, size_t column) -> double& {
    return matrix[row * columns + column];
  };
  for (size_t left = 0; left + 1 < columns; ++left) {
    if (!llvm::all_of(rows, [&](size_t row) {
          return std::abs(at(row, left)) == std::abs(at(row, left + 1));
        }))
      continue;
    std::tie(x[left], x[left + 1]) = std::pair(x[left] + x[left + 1], x[left] - x[left + 1]);
    for (const size_t row : rows) {
      at(row, left + 1) = at(row, left) == at(row, left + 1) ? 0 : std::exchange(at(row, left), 0);
    }
    ++left;
  }

  Line y;
  while (y.size() < rows.size()) {
    const size_t row = y.size();
    const ArrayRef<double> weights(&at(row, 0), columns);
    const std::optional<Scalar> even = weightedSum(weights, x, [](size_t i) { return i % 2 == 0; });
    const std::optional<Scalar> odd = weightedSum(weights, x, [](size_t i) { return i % 2 == 1; });
    const bool mirrored =
        even && odd && row + 1 < rows.size() && llvm::all_of(llvm::seq(columns), [&](size_t i) {
          return at(row + 1, i) == (i % 2 == 0 ? weights[i] : -weights[i]);
        });
    if (mirrored) {
      y.append({*even + *odd, *even - *odd});
    } else {
      y.push_back(weightedSum(weights, x, [](size_t) { return true; }).value_or(x[0].like(0)));
    }
  }
  return y;
}

/// Finishes a tile again, a row at a time, as a plain convolution.
void convolveDirectly(StageEmitter& stage, TileTransformOp op, ArrayRef<Expr> tile,
                      const Expr& feature, int64_t lanes) {
  CodeBuilder& code = stage.code();
  const Value image = op.getDirect()[1];
  const Value filter = op.getDirect()[2];
  const int64_t height = op.getType().getDimSize(3), width = op.getType().getDimSize(4);
  // The sums of a row, or of a tile that is one column, are independent, and hide each other's
  // latency.
  const int64_t rows = width == 1 ? height : 1;
  Extents taps = shapeOf(filter);
  taps.pop_back();
  code.loop(0, height / rows, [&](const Expr& first) {
    CodeBuilder::Values sums(rows * width, code.constant(code.getZeroAttr(elementOf(op)), lanes));
    reductionLoops(code, Combiner::Add, kGemmBlocks, taps, 1, sums, [&](ArrayRef<Expr> tap) {
      const Scalar weight =
          code.spread(stage.read(filter, {tap[0], tap[1], tap[2], feature}, lanes), lanes);
      for (auto [i, sum] : llvm::enumerate(sums)) {
        const Expr y = first + i / width, x = i % width;
        const Scalar pixel = stage.read(
            image, {tile[0], tile[1] * height + y + tap[0], tile[2] * width + x + tap[1], tap[2]},
            1);
        sum = multiplyAdd(code.spread(pixel, lanes), weight, code.wrap(sum));
      }
    });
    for (auto [i, sum] : llvm::enumerate(sums))
      stage.finish({tile[0], tile[1], tile[2], first + i / width, i % width, feature}, lanes, sum);
  });
}

}  // namespace

Nest planTileTransform(StageEmitter& stage) {
  auto op = cast<TileTransformOp>(stage.stage().anchor());
  const Extents shape = shapeOf(op.getType());
  LoopNest loops;
  for (const Expr& extent : ArrayRef(shape).take_front(3)) loops.addEach(extent);
  loops.add(Blocks::fixed(shape.back(), stage.code().lanesOf(elementOf(op))));

  auto body = [op, &stage](ArrayRef<Span> at) mutable {
    const int64_t lanes = at[3].size;
    const Expr channel = at[3].start + laneOf(lanes);
    const auto stride = static_cast<int64_t>(op.getStride());
    SmallVector<Line> columns;
    for (int64_t x = 0; x < (op.isSquare() ? op.getTileSize() : 1); ++x) {
      Line column;
      for (int64_t y = 0; y < op.getTileSize(); ++y) {
        const Scalar pixel = stage.read(op.getInput(),
                                        {at[0].start, at[1].start * stride + y,
                                         at[2].start * (op.isSquare() ? stride : 1) + x, channel},
                                        lanes);
        column.push_back(stage.code().spread(pixel, lanes));
      }
      columns.push_back(multiply(op.getMatrix(), column));
    }
    for (int64_t y = 0; y < std::ssize(columns.front()); ++y) {
      Line row = llvm::map_to_vector(columns, [&](const Line& column) { return column[y]; });
      if (op.isSquare()) row = multiply(op.getMatrix(), row);
      for (auto [x, value] : llvm::enumerate(row))
        stage.finish({at[0].start, at[1].start, at[2].start, y, x, channel}, lanes, value);
    }
    if (op.getDirect().empty()) return;
    const Coordinates tile = {at[0].start, at[1].start, at[2].start, 0};
    stage.code().when(stage.read(op.getDirect().front(), tile, 1),
                      [&] { convolveDirectly(stage, op, tile, channel, lanes); });
  };
  return {loops.units(), [=, &stage](const Expr& begin, const Expr& end) mutable {
            loops.emit(stage.code(), begin, end, body);
          }};
}

}  // namespace heddle::cpu
