#include "api/tensor/linalg.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "api/tensor/internal/operation.h"
#include "core/flat/complex.h"
#include "core/flat/linalg.h"

namespace heddle::tensor::linalg {
namespace {

using flat::Builder;
using flat::factorize;
using flat::realPart;
using flat::Value;
using flat::Values;
using internal::Composed;
using internal::Types;
using enum flat::LinalgRoutine;

enum class Form : uint8_t { kAny, kSquare };

Status checkMatrix(const Tensor& x, Form form) {
  if (x.rank() < 2) return invalidArgument("{} is no matrix", formatShape(x.shape()));
  if (form == Form::kAny || x.shape().back() == x.shape().end()[-2]) return {};
  return invalidArgument("{} is not square", formatShape(x.shape()));
}

Shape batchOf(Value x) {
  Shape shape = x.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

Shape withMatrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// The first operand is a matrix. `compose` sees no float of 16 bits.
Result<Tensors> onMatrices(internal::Operation operation, Form form,
                           FunctionRef<Result<Values>(const Values&)> compose) {
  operation.types = Types::kFloating;
  return internal::applySeveral(operation, [&](Builder&, Values in) -> Result<Values> {
    HEDDLE_TRY(checkMatrix(operation.operands[0], form));
    const ElementType type = in[0].element();
    for (Value& x : in) x = internal::widened(x);
    HEDDLE_ASSIGN(Values results, compose(in));
    for (Value& result : results) {
      if (flat::isFloat(type) && flat::isFloat(result.element())) result = result.to(type);
    }
    return results;
  });
}

Tensor onMatrix(internal::Operation operation, Form form,
                FunctionRef<Composed(const Values&)> compose) {
  HEDDLE_ASSIGN(const Tensors results,
                onMatrices(std::move(operation), form, [&](const Values& in) -> Result<Values> {
                  HEDDLE_ASSIGN(const Value result, compose(in));
                  return Values{result};
                }));
  return results[0];
}

internal::Operation withTolerance(std::string_view name, const Tensor& x,
                                  const std::optional<Tensor>& tolerance) {
  return {
      .name = name, .operands = tolerance ? Tensors{x, *tolerance} : Tensors{x}, .exempt = 0b10};
}

/// One for each matrix.
Value toleranceIn(const Values& in) {
  Builder& b = in[0].builder();
  const ElementType type = flat::realTypeOf(in[0].element());
  const double epsilon = type == ElementType::kFloat32 ? std::numeric_limits<float>::epsilon()
                                                       : std::numeric_limits<double>::epsilon();
  const auto side = static_cast<double>(std::max(in[0].extent(-2), in[0].extent(-1)));
  return b.broadcast(in.size() > 1 ? in[1].to(type) : b.scalar(type, side * epsilon),
                     batchOf(in[0]));
}

/// The largest or smallest of magnitudes, and 0 if there is none.
Tensor extreme(const Tensor& magnitudes, const Along& along, bool largest) {
  if (magnitudes.size() == 0 && largest) return sum(magnitudes, along);
  return largest ? max(magnitudes, along) : min(magnitudes, along);
}

}  // namespace

Tensor cholesky(const Tensor& x, bool upper) {
  return onMatrix({.name = "cholesky", .operands = {x}, .attributes = {upper}}, Form::kSquare,
                  [&](const Values& in) {
                    const auto turned = [&](Value m) { return upper ? flat::adjoint(m) : m; };
                    return turned(factorize(kCholesky, {turned(in[0])})[0]);
                  });
}

Result<Tensors> qr(const Tensor& x, bool complete) {
  return onMatrices({.name = "qr", .operands = {x}, .attributes = {complete}}, Form::kAny,
                    [&](const Values& in) { return factorize(complete ? kCompleteQr : kQr, in); });
}

Result<Tensors> svd(const Tensor& x, bool fullMatrices) {
  return onMatrices({.name = "svd", .operands = {x}, .attributes = {fullMatrices}}, Form::kAny,
                    [&](const Values& in) {
                      const Values parts = factorize(fullMatrices ? kFullSvd : kSvd, in);
                      return Values{parts[1], realPart(parts[0]), parts[2]};
                    });
}

Tensor svdvals(const Tensor& x) {
  return onMatrix({.name = "svdvals", .operands = {x}}, Form::kAny,
                  [](const Values& in) { return realPart(factorize(kSvdvals, in)[0]); });
}

Result<Tensors> eigh(const Tensor& x) {
  return onMatrices({.name = "eigh", .operands = {x}}, Form::kSquare, [](const Values& in) {
    const Values parts = factorize(kEigh, in);
    return Values{realPart(parts[0]), parts[1]};
  });
}

Tensor eigvalsh(const Tensor& x) {
  return onMatrix({.name = "eigvalsh", .operands = {x}}, Form::kSquare,
                  [](const Values& in) { return realPart(factorize(kEigvalsh, in)[0]); });
}

Result<Tensors> eig(const Tensor& x) {
  return onMatrices({.name = "eig", .operands = {x}}, Form::kSquare,
                    [](const Values& in) { return factorize(kEig, in); });
}

Tensor eigvals(const Tensor& x) {
  return onMatrix({.name = "eigvals", .operands = {x}}, Form::kSquare,
                  [](const Values& in) { return factorize(kEigvals, in)[0]; });
}

Tensor det(const Tensor& x) {
  return onMatrix({.name = "det", .operands = {x}}, Form::kSquare,
                  [](const Values& in) { return factorize(kDeterminant, in)[2]; });
}

Result<Tensors> slogdet(const Tensor& x) {
  return onMatrices({.name = "slogdet", .operands = {x}}, Form::kSquare, [](const Values& in) {
    const Values parts = factorize(kDeterminant, in);
    return Values{parts[0], realPart(parts[1])};
  });
}

Tensor inv(const Tensor& x) {
  return onMatrix({.name = "inv", .operands = {x}}, Form::kSquare,
                  [](const Values& in) { return flat::inverse(in[0]); });
}

Tensor solve(const Tensor& a, const Tensor& b) {
  return onMatrix(
      {.name = "solve", .operands = {a, b}}, Form::kSquare, [&](const Values& in) -> Composed {
        Builder& builder = in[0].builder();
        const int64_t n = a.shape().back();
        const Value sides = b.rank() == 1 ? builder.reshape(in[1], {b.size(), 1}) : in[1];
        if (b.rank() == 0 || sides.extent(-2) != n) {
          return invalidArgument("the right-hand side {} does not fit {}", formatShape(b.shape()),
                                 formatShape(a.shape()));
        }
        HEDDLE_ASSIGN(const Shape batch, flat::broadcastShapes(batchOf(in[0]), batchOf(sides)));
        Shape shape = withMatrix(batch, n, sides.extent(-1));
        const Value solution = factorize(kSolve, {builder.broadcast(in[0], withMatrix(batch, n, n)),
                                                  builder.broadcast(sides, shape)})[0];
        if (b.rank() == 1) shape.pop_back();
        return builder.reshape(solution, shape);
      });
}

Tensor pinv(const Tensor& x, const std::optional<Tensor>& tolerance) {
  return onMatrix(withTolerance("pinv", x, tolerance), Form::kAny, [](const Values& in) {
    const Value limit = in[0].builder().reshape(toleranceIn(in), withMatrix(batchOf(in[0]), 1, 1));
    return factorize(kPseudoinverse, {in[0], limit.to(in[0].element())})[0];
  });
}

Tensor matrixRank(const Tensor& x, const std::optional<Tensor>& tolerance) {
  return onMatrix(withTolerance("matrix_rank", x, tolerance), Form::kAny, [](const Values& in) {
    Builder& b = in[0].builder();
    const Value values = realPart(factorize(kSvdvals, {b.stopGradient(in[0])})[0]);
    const Integers last = {in[0].rank() - 2};
    const Value largest = b.reduce(values, flat::Combiner::kMax, last);
    const Value counts = values > largest * b.reshape(toleranceIn(in), largest.shape());
    return b.reshape(b.reduce(counts.to(internal::kDefaultInteger), flat::Combiner::kAdd, last),
                     batchOf(in[0]));
  });
}

Tensor matrixPower(const Tensor& x, int64_t exponent) {
  if (const Status status = checkMatrix(x, Form::kSquare); !status.ok())
    return internal::refuse("matrix_power", {x}, status);
  return internal::apply(
      {.name = "matrix_power", .operands = {exponent < 0 ? inv(x) : x}, .attributes = {exponent}},
      [&](Builder& b, const Values& in) {
        const int64_t n = x.shape().back();
        std::optional<Value> result;
        Value square = in[0];
        for (int64_t rest = exponent; rest != 0; rest /= 2) {
          if (rest % 2 != 0) result = result ? b.contract(*result, square) : square;
          if (rest / 2 != 0) square = b.contract(square, square);
        }
        return result ? *result
                      : b.broadcast(flat::equal(flat::diagonalsOf(b, n, n), 0).to(square.element()),
                                    x.shape());
      });
}

Tensor diagonal(const Tensor& x, int64_t offset) {
  return internal::apply(
      {.name = "diagonal", .operands = {x}, .attributes = {offset}},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_TRY(checkMatrix(x, Form::kAny));
        const int64_t shift = std::clamp(offset, -in[0].extent(-2), in[0].extent(-1));
        const int64_t row = std::max<int64_t>(-shift, 0);
        const int64_t column = std::max<int64_t>(shift, 0);
        const int64_t count = std::min(in[0].extent(-2) - row, in[0].extent(-1) - column);
        Shape shape = batchOf(in[0]);
        shape.push_back(count);
        if (x.size() == 0 || count == 0) return b.broadcast(in[0].like(0), shape);
        const Value places = b.iota(withMatrix(Shape(x.rank() - 2, 1), count, 1), x.rank() - 2);
        return b.reshape(b.gather(b.sliceAxis(in[0], x.rank() - 2, row, count),
                                  {places + static_cast<double>(column)}, {x.rank() - 1}),
                         shape);
      });
}

Tensor trace(const Tensor& x, int64_t offset, std::optional<ElementType> type) {
  return sum(diagonal(x, offset), {Integers{-1}}, type);
}

Tensor cross(const Tensor& a, const Tensor& b, int64_t axis) {
  return internal::apply(
      {.name = "cross", .operands = {a, b}, .attributes = {axis}, .types = Types::kCommon},
      [&](Builder& builder, const Values& in) -> Composed {
        const int64_t rank = std::max(a.rank(), b.rank());
        HEDDLE_ASSIGN(const int64_t along, internal::checkedAxis(axis, rank));
        if (in[0].extent(along - rank) != 3 || in[1].extent(along - rank) != 3) {
          return invalidArgument("{} and {} need three elements along axis {}",
                                 formatShape(a.shape()), formatShape(b.shape()), axis);
        }
        const auto at = [&](Value x, int64_t i) {
          return builder.sliceAxis(internal::widened(x), along - rank + x.rank(), i % 3, 1);
        };
        Values parts;
        for (int64_t i = 1; i <= 3; ++i)
          parts.push_back(at(in[0], i) * at(in[1], i + 1) - at(in[0], i + 1) * at(in[1], i));
        return builder.concat(parts, along).to(in[0].element());
      });
}

Tensor outer(const Tensor& a, const Tensor& b) {
  return internal::apply({.name = "outer", .operands = {a, b}, .types = Types::kCommon},
                         [&](Builder& builder, const Values& in) -> Composed {
                           if (a.rank() != 1 || b.rank() != 1)
                             return invalidArgument("an operand is no vector");
                           return builder.reshape(in[0], {a.size(), 1}) * in[1];
                         });
}

Tensor matrixNorm(const Tensor& x, const MatrixOrder& order, bool keepDims) {
  if (const Status status = checkMatrix(x, Form::kAny); !status.ok())
    return internal::refuse("matrix_norm", {x}, status);
  const Along both = {Integers{-2, -1}, keepDims};
  if (std::holds_alternative<Frobenius>(order)) return vectorNorm(x, both);
  if (std::holds_alternative<Nuclear>(order)) return sum(expandDims(svdvals(x), {-1}), both);
  const double number = std::get<double>(order);
  if (std::abs(number) == 2) return extreme(expandDims(svdvals(x), {-1}), both, number > 0);
  if (std::abs(number) != 1 && !std::isinf(number))
    return internal::refuse("matrix_norm", {x}, invalidArgument("{} is no order", number));
  return extreme(vectorNorm(x, {Integers{std::isinf(number) ? -1 : -2}, true}, 1), both,
                 number > 0);
}

}  // namespace heddle::tensor::linalg
