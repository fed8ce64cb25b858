#include "core/flat/linalg.h"

#include <algorithm>
#include <numeric>

#include "core/flat/complex.h"
#include "core/flat/rules.h"

namespace heddle::flat {
namespace {

using enum LinalgRoutine;

/// For one matrix of [m, n], and a second operand of `width` columns.
std::vector<Sizes> resultShapes(LinalgRoutine routine, const Expr& m, const Expr& n,
                                const Expr& width) {
  const Expr k = min(m, n);
  switch (routine) {
      // clang-format off
    case kCholesky: return {Sizes{n, n}};
    case kDeterminant: return std::vector<Sizes>(3);
    case kQr: return {Sizes{m, k}, Sizes{k, n}};
    case kCompleteQr: return {Sizes{m, m}, Sizes{m, n}};
    case kEigh: case kEig: return {Sizes{n}, Sizes{n, n}};
    case kEigvalsh: case kEigvals: case kSvdvals: return {Sizes{k}};
    case kSvd: return {Sizes{k}, Sizes{m, k}, Sizes{k, n}};
    case kFullSvd: return {Sizes{k}, Sizes{m, m}, Sizes{n, n}};
    case kSolve: return {Sizes{n, width}};
    case kPseudoinverse: return {Sizes{n, m}};
      // clang-format on
  }
  return {};
}

std::vector<Shape> resultShapes(LinalgRoutine routine, const Values& operands) {
  std::vector<Shape> shapes;
  for (const Sizes& own : resultShapes(routine, operands[0].extent(-2), operands[0].extent(-1),
                                       operands.back().extent(-1))) {
    Shape& shape = shapes.emplace_back(operands[0].shape());
    shape.resize(std::max<size_t>(shape.size(), 2) - 2);
    for (const Expr& extent : own) shape.push_back(extent.constant());
  }
  return shapes;
}

bool isAlwaysComplex(LinalgRoutine routine) { return routine == kEig || routine == kEigvals; }

Value identity(Builder& b, ElementType type, const Shape& shape) {
  return b.broadcast(equal(diagonalsOf(b, shape.end()[-2], shape.back()), 0).to(type), shape);
}

/// A determinant is 1, and the only other results with elements are orthogonal matrices.
Values resultsForEmpty(LinalgRoutine routine, const Values& operands) {
  Builder& b = operands[0].builder();
  const ElementType given = operands[0].element();
  const ElementType type = isAlwaysComplex(routine) ? complexTypeOf(given) : given;
  Values results;
  for (const Shape& shape : resultShapes(routine, operands)) {
    results.push_back(std::ssize(shape) == operands[0].rank()
                          ? identity(b, type, shape)
                          : b.broadcast(b.scalar(type, results.size() == 1 ? 0 : 1), shape));
  }
  return results;
}

}  // namespace

Value adjoint(Value matrices) {
  if (matrices.rank() < 2) return matrices;
  Integers order(matrices.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.back());
  return conjugate(matrices.builder().transpose(matrices, std::move(order)));
}

Value diagonalsOf(Builder& b, int64_t rows, int64_t columns) {
  const Value column = b.iota({1, columns}, 1);
  return column - b.iota({rows, 1}, 0);
}

Values factorize(LinalgRoutine routine, const Values& operands) {
  if (std::ranges::any_of(operands, [](Value x) { return *elementCount(x.shape()) == 0; }))
    return resultsForEmpty(routine, operands);
  Values parts;
  for (const Value x : operands) parts.push_back(withParts(x));
  return resultsIn(
      parts[0].builder().callOperator("linalg", parts, {Integers{static_cast<int64_t>(routine)}}),
      routine, operands);
}

Value inverse(Value matrices) {
  return factorize(
      kSolve, {matrices, identity(matrices.builder(), matrices.element(), matrices.shape())})[0];
}

Values resultsIn(Value packed, LinalgRoutine routine, const Values& operands) {
  Builder& b = packed.builder();
  const Value all = fromParts(packed);
  const int64_t axis = all.rank() - 1;
  Values results;
  int64_t start = 0;
  for (const Shape& shape : resultShapes(routine, operands)) {
    const int64_t count = axis < 0 ? 0 : *elementCount(ShapeView(shape).subspan(axis));
    results.push_back(b.reshape(b.sliceAxis(all, axis, start, count), shape));
    start += count;
  }
  return results;
}

Result<SymbolicType> linalgType(const Node& node, std::span<const SymbolicType> operands) {
  const auto routine = static_cast<LinalgRoutine>(node.lists[0][0]);
  const Sizes& first = operands.front().shape;
  const Sizes& second = operands.back().shape;
  const auto misfit = [&] {
    return invalidArgument("routine {} does not take {} and {}", node.lists[0][0],
                           toString(operands.front()), toString(operands.back()));
  };
  HEDDLE_TRY(checkSameElement(operands.front(), operands.back()));
  if (node.lists[0][0] < 0 || node.lists[0][0] > static_cast<int64_t>(kPseudoinverse) ||
      operands.size() != (routine >= kSolve ? 2 : 1) || bitsOf(operands[0].element) < 32 ||
      first.size() < 3 || second.size() != first.size() ||
      !std::equal(first.begin(), first.end() - 3, second.begin()) ||
      (first.back() != 1 && first.back() != 2) || second.back() != first.back()) {
    return misfit();
  }
  const Expr& m = first.end()[-3];
  const Expr& n = first.end()[-2];
  const bool needsSquare =
      routine <= kDeterminant || (routine >= kEigh && routine <= kEigvals) || routine == kSolve;
  if (m == 0 || n == 0 || (needsSquare && m != n) || (routine == kSolve && second.end()[-3] != n) ||
      (routine == kPseudoinverse && second.end()[-3] * second.end()[-2] != 1)) {
    return misfit();
  }
  Expr count = 0;
  for (const Sizes& shape : resultShapes(routine, m, n, second.end()[-2])) count += product(shape);
  Sizes shape(first.begin(), first.end() - 3);
  shape.insert(shape.end(), {count, isAlwaysComplex(routine) ? Expr(2) : first.back()});
  return SymbolicType{operands[0].element, std::move(shape)};
}

}  // namespace heddle::flat
