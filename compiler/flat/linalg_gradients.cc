#include "compiler/flat/linalg_gradients.h"

#include "core/flat/complex.h"
#include "core/flat/linalg.h"

namespace heddle::flat {
namespace {

using enum LinalgRoutine;

Value dot(Value a, Value b) { return a.builder().contract(a, b); }
Value dot(Value a, Value b, Value c) { return dot(dot(a, b), c); }
Value solve(Value a, Value b) { return factorize(kSolve, {a, b})[0]; }
/// `x` times the inverse of the adjoint of `a`.
Value overAdjoint(Value x, Value a) { return adjoint(solve(a, adjoint(x))); }

Value diagonalsOf(Value x) { return flat::diagonalsOf(x.builder(), x.extent(-2), x.extent(-1)); }
Value keep(Value condition, Value x) { return select(condition, x, x.like(0)); }
Value realOf(Value x) { return realPart(x).to(x.element()); }

/// With a new axis, `fromEnd` axes before the end.
Value expanded(Value x, int64_t fromEnd) {
  Shape shape = x.shape();
  shape.insert(shape.end() - fromEnd, 1);
  return x.builder().reshape(x, shape);
}
Value asRow(Value vector) { return expanded(vector, 1); }
Value asColumn(Value vector) { return expanded(vector, 0); }

Value diagonalMatrix(Value vector) {
  const int64_t n = vector.extent(-1);
  return keep(equal(flat::diagonalsOf(vector.builder(), n, n), 0), asRow(vector));
}

/// The Hermitian matrix that has the triangle of `x` where `inside` holds.
Value mirrored(Value x, Value inside) {
  const Value half = keep(inside, x);
  return half + adjoint(half) + keep(equal(diagonalsOf(x), 0), realOf(x));
}

/// A row that tells which columns have no cotangent.
Value isUnused(Value cotangent) {
  return cotangent.builder().reduce(equal(cotangent, 0), Combiner::kMin, {cotangent.rank() - 2});
}

/// Divides each element off the diagonal by its column's value less its row's. Vectors of equal
/// values have no derivative, which does no harm if they are `unused`.
Value overGaps(Value x, Value values, Value unused) {
  const Value gaps = asRow(values) - asColumn(values);
  const Value counts = notEqual(diagonalsOf(x), 0) & ~(equal(gaps, 0) & unused & adjoint(unused));
  return keep(notEqual(diagonalsOf(x), 0), x) / select(counts, gaps, gaps.like(1));
}

Value cholesky(Value l, Value g) {
  const Value inner = 0.5 * mirrored(dot(adjoint(l), g), diagonalsOf(l) < 0);
  return adjoint(solve(adjoint(l), adjoint(solve(adjoint(l), inner))));
}

Value determinant(Value a, const Values& y, const Values& g) {
  const Value turn = conjugate(y[0]) * g[0];
  const Value factor = (turn - realOf(turn)) + realOf(g[1]) + conjugate(y[2]) * g[2];
  return asColumn(asColumn(factor)) * adjoint(inverse(a));
}

/// For a matrix that is not wide.
Value tallQr(Value q, Value r, Value gq, Value gr) {
  const Value inner = mirrored(dot(gr, adjoint(r)) - dot(adjoint(q), gq), diagonalsOf(r) > 0);
  return overAdjoint(dot(q, inner) + gq, r);
}

Value qr(Value a, const Values& y, const Values& g) {
  const int64_t m = a.extent(-2);
  const int64_t n = a.extent(-1);
  if (m >= n) return tallQr(y[0], y[1], g[0], g[1]);
  // The square on the left decides Q, and the rest is only turned by it.
  Builder& b = a.builder();
  const auto left = [&](Value x) { return b.sliceAxis(x, x.rank() - 1, 0, m); };
  const auto right = [&](Value x) { return b.sliceAxis(x, x.rank() - 1, m, n - m); };
  const Value gq = g[0] + dot(right(a), adjoint(right(g[1])));
  return b.concat({tallQr(y[0], left(y[1]), gq, left(g[1])), dot(y[0], right(g[1]))}, a.rank() - 1);
}

Value eigh(const Values& y, const Values& g) {
  const Value v = y[1];
  Value inner = diagonalMatrix(realOf(g[0]));
  if (g.size() > 1) {
    const Value turn = dot(adjoint(v), g[1]);
    inner = inner + overGaps(0.5 * (turn - adjoint(turn)), y[0], isUnused(g[1]));
  }
  return dot(v, inner, adjoint(v));
}

Value eig(const Values& y, const Values& g) {
  const Value v = y[1];
  Value inner = diagonalMatrix(g[0]);
  if (g.size() > 1) {
    // The vectors keep their length.
    const Value along =
        v.builder().reduce(realOf(conjugate(v) * g[1]), Combiner::kAdd, {v.rank() - 2});
    inner = inner + overGaps(dot(adjoint(v), g[1] - v * along), conjugate(y[0]), isUnused(g[1]));
  }
  return solve(adjoint(v), dot(inner, adjoint(v)));
}

Value svd(const Values& y, const Values& g) {
  const Value s = y[0];
  const Value u = y[1];
  const Value v = adjoint(y[2]);
  Value inner = diagonalMatrix(realOf(g[0]));
  if (g.size() == 1) return dot(u, inner, y[2]);
  const Value gu = g[1];
  const Value gv = adjoint(g[2]);
  const Value unused = isUnused(gu) & isUnused(gv);
  const Value divisor = select(equal(asRow(s), 0) & unused, s.like(1), asRow(s));
  const Value alongU = dot(adjoint(u), gu);
  const Value alongV = dot(y[2], gv);
  const Value left = alongU - adjoint(alongU);
  inner =
      inner + overGaps(left * asRow(s) + asColumn(s) * (alongV - adjoint(alongV)), s * s, unused);
  if (isComplex(s.element()))
    inner = inner + keep(equal(diagonalsOf(left), 0), left) / (2 * divisor);
  const Value within = dot(u, inner, y[2]);
  if (u.extent(-2) > v.extent(-2)) return within + dot((gu - dot(u, alongU)) / divisor, y[2]);
  if (u.extent(-2) < v.extent(-2)) return within + dot(u, adjoint((gv - dot(v, alongV)) / divisor));
  return within;
}

/// For changes that keep the rank.
Value pseudoinverse(Value a, Value p, Value g) {
  const Value first = dot(adjoint(g), p, adjoint(p));
  const Value second = dot(adjoint(p), p, adjoint(g));
  return first - dot(a, dot(p, first)) + second - dot(second, p, a) -
         dot(adjoint(p), g, adjoint(p));
}

Result<Values> cotangentsOf(LinalgRoutine routine, const Values& x, const Values& y,
                            const Values& g) {
  const Value a = x[0];
  if (routine == kCompleteQr && a.extent(-2) > a.extent(-1))
    return unsupported("the complete qr of a tall matrix has no gradient: use the reduced one");
  if (routine == kFullSvd && a.extent(-2) != a.extent(-1)) {
    return unsupported(
        "the full svd of a matrix that is not square has no gradient: use svdvals, or "
        "full_matrices=False");
  }
  switch (routine) {
      // clang-format off
    case kCholesky: return Values{cholesky(y[0], g[0])};
    case kDeterminant: return Values{determinant(a, y, g)};
    case kQr: case kCompleteQr: return Values{qr(a, y, g)};
    case kEigh: return Values{eigh(y, g)};
    case kEigvalsh: return Values{eigh(factorize(kEigh, x), g)};
    case kEig: return Values{eig(y, g)};
    case kEigvals: return Values{eig(factorize(kEig, x), g)};
    case kSvd: case kFullSvd: return Values{svd(y, g)};
    case kSvdvals: return Values{svd(factorize(kSvd, x), g)};
    case kPseudoinverse: return Values{pseudoinverse(a, y[0], g[0]), a.like(0)};
    case kSolve: break;
      // clang-format on
  }
  const Value sides = solve(adjoint(a), g[0]);
  return Values{-dot(sides, adjoint(y[0])), sides};
}

}  // namespace

Result<Function> linalgPullback(LinalgRoutine routine, std::span<const Type> types) {
  Builder b;
  Values arguments;
  for (const Type& type : types) arguments.push_back(b.argument(type));
  Values x(arguments.begin(), arguments.end() - 2);
  for (Value& operand : x) operand = fromParts(operand);
  const Values y = resultsIn(arguments.end()[-2], routine, x);
  HEDDLE_ASSIGN(const Values cotangents,
                cotangentsOf(routine, x, y, resultsIn(arguments.back(), routine, x)));
  for (size_t i = 0; i < x.size(); ++i) {
    const Value own = isComplex(x[i].element()) ? cotangents[i] : realPart(cotangents[i]);
    b.result(withParts(b.broadcast(own, x[i].shape())));
  }
  return b.finish();
}

}  // namespace heddle::flat
