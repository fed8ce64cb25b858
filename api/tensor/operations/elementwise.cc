// Functions of single elements, and the creation of tensors from their coordinates.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/state.h"
#include "api/tensor/operations.h"
#include "core/flat/complex.h"
#include "core/flat/linalg.h"

namespace heddle::tensor {
namespace {

using flat::Builder;
using flat::Scalar;
using flat::Value;
using flat::Values;
using internal::Composed;
using internal::Types;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Unary = FunctionRef<Value(Value)>;
using Binary = FunctionRef<Value(Value, Value)>;

Tensor unary(std::string_view name, Types types, const Tensor& x, Unary function) {
  return internal::apply({.name = name, .operands = {x}, .types = types},
                         [&](Builder&, const Values& in) { return function(in[0]); });
}

Tensor unary(std::string_view name, Types types, const Tensor& x, Scalar function) {
  return unary(name, types, x, [=](Value v) { return flat::apply(function, v); });
}

Tensor binary(std::string_view name, Types types, const Tensor& a, const Tensor& b,
              Binary function) {
  return internal::apply({.name = name, .operands = {a, b}, .types = types},
                         [&](Builder&, const Values& in) { return function(in[0], in[1]); });
}

Tensor binary(std::string_view name, Types types, const Tensor& a, const Tensor& b,
              Scalar function) {
  return binary(name, types, a, b, [=](Value u, Value v) { return flat::apply(function, u, v); });
}

/// Integers are whole already.
Tensor rounding(std::string_view name, const Tensor& x, Scalar function) {
  return unary(name, Types::kAsGiven, x, [=](Value v) {
    if (!flat::isComplex(v.element()) || function != Scalar::kRound)
      return flat::isInexact(v.element()) ? flat::apply(function, v) : v;
    const Value real = flat::apply(function, flat::realPart(v));
    return flat::complexOf(real, flat::apply(function, flat::imaginaryPart(v)));
  });
}

Value truthOf(Value x) { return x.element() == ElementType::kBool ? x : flat::notEqual(x, 0); }

Tensor logical(std::string_view name, const Tensor& a, const Tensor& b, Scalar function) {
  return binary(name, Types::kAsGiven, a, b,
                [=](Value u, Value v) { return flat::apply(function, truthOf(u), truthOf(v)); });
}

Value nanIn(Value x) { return flat::notEqual(x, x); }
Value infinityIn(Value x) {
  if (flat::isComplex(x.element()))
    return infinityIn(flat::realPart(x)) | infinityIn(flat::imaginaryPart(x));
  return flat::isFloat(x.element()) ? flat::equal(flat::magnitude(x), kInfinity) : nanIn(x);
}

Value signOf(Value x) {
  if (!flat::isComplex(x.element())) return flat::apply(Scalar::kSign, x);
  // Scaled first, since the magnitude may overflow.
  const Value re = flat::realPart(x);
  const Value im = flat::imaginaryPart(x);
  const Value isZero = flat::equal(x, 0);
  const Value scale =
      select(isZero, re.like(1),
             x.builder().stopGradient(flat::maximum(flat::magnitude(re), flat::magnitude(im))));
  const Value length = flat::hypot(re / scale, im / scale);
  return select(isZero, x.like(0), flat::complexOf(re / scale / length, im / scale / length));
}

/// A float's bits, as a signed integer.
Value bitsIn(Value x) {
  const int bits = bitsOf(x.element());
  return x.builder().bitcast(x, bits == 16   ? ElementType::kInt16
                                : bits == 32 ? ElementType::kInt32
                                             : ElementType::kInt64);
}

Value hypotOf(Value a, Value b) {
  return flat::hypot(internal::widened(a), internal::widened(b)).to(a.element());
}

/// Orders its operands by a selection, for the reason that flat::hypot() does.
Value logAddExpOf(Value a, Value b) {
  const Value x = internal::widened(a);
  const Value y = internal::widened(b);
  const Value larger = select(x >= y, x, y);
  // Equal infinities have no difference.
  const Value gap =
      select(flat::equal(x, y) & infinityIn(x), x.like(0), select(x >= y, y, x) - larger);
  return (larger + flat::apply(Scalar::kLog1p, flat::apply(Scalar::kExp, gap))).to(a.element());
}

/// Counts in integers that are ordered as the floats are, since kernels flush subnormal numbers.
Value nextAfterOf(Value from, Value toward) {
  Builder& b = from.builder();
  const Value bits = bitsIn(from);
  const Value sign = b.integer(bits.element(), INT64_MIN >> (64 - bitsOf(bits.element())));
  const auto placeOf = [&](Value x) { return select(x < 0, -(x & ~sign), x); };
  const Value here = placeOf(bits);
  const Value there = placeOf(bitsIn(toward));
  const Value next = select(here < there, here + 1, here - 1);
  const Value isNegative = (next < 0) | (flat::equal(next, 0) & (here < 0));
  const Value stepped =
      select(flat::equal(here, there), bitsIn(toward), select(isNegative, -next | sign, next));
  return b.callOperator("straight_through",
                        {from, select(nanIn(from) | nanIn(toward), from + toward,
                                      b.bitcast(stepped, from.element()))});
}

/// `x` as `type`. An integer that an integer type cannot hold becomes the nearest one that it can.
Value saturated(Value x, ElementType type) {
  const ElementType from = x.element();
  if (!flat::isInteger(from) || !flat::isInteger(type)) return x.to(type);
  const auto digitsOf = [](ElementType t) { return bitsOf(t) - (flat::isSigned(t) ? 1 : 0); };
  Builder& b = x.builder();
  if (flat::isSigned(from) && flat::isUnsigned(type)) x = flat::maximum(x, 0);
  if (digitsOf(from) <= digitsOf(type)) return x.to(type);
  const int64_t largest = INT64_MAX >> (63 - digitsOf(type));
  if (flat::isSigned(from)) x = flat::maximum(x, b.integer(from, -largest - 1));
  return flat::minimum(x, b.integer(from, largest)).to(type);
}

/// The type that a value gives to a tensor made from it.
ElementType suggestedType(const Tensors& values) {
  const Result<ElementType> type = resultType(values);
  return type.ok() ? *type : internal::kDefaultFloat;
}

Tensor filled(const Shape& shape, const Tensors& operands, ElementType type,
              const std::optional<Layout>& layout) {
  HEDDLE_TRY(internal::checkFits(operands[0], type).within("full"));
  return internal::create({.name = "full",
                           .operands = operands,
                           .attributes = {static_cast<int64_t>(type)},
                           .exempt = 1,
                           .layout = layout},
                          shape, [&](Builder& b, const Values& in) -> Composed {
                            if (in[0].rank() != 0) return invalidArgument("the value is no scalar");
                            return b.broadcast(in[0].to(type), shape);
                          });
}

double clampedDiagonal(int64_t diagonal) {
  return static_cast<double>(std::clamp<int64_t>(diagonal, -INT32_MAX, INT32_MAX));
}

Tensor triangle(std::string_view name, const Tensor& x, int64_t diagonal, Scalar keeps) {
  return internal::apply(
      {.name = name, .operands = {x}, .attributes = {diagonal}},
      [&](Builder& b, const Values& in) -> Composed {
        if (in[0].rank() < 2) return invalidArgument("the operand is no matrix");
        const Value diagonals = diagonalsOf(b, in[0].extent(-2), in[0].extent(-1));
        return select(flat::apply(keeps, diagonals, diagonals.like(clampedDiagonal(diagonal))),
                      in[0], in[0].like(0));
      });
}

Result<__int128> exactInteger(const Tensor& number) {
  if (number.type() != ElementType::kUInt64) {
    HEDDLE_ASSIGN(const Integers values, internal::knownIntegers(number));
    return __int128{values[0]};
  }
  HEDDLE_ASSIGN(const Array array, toHost(number));
  HEDDLE_ASSIGN(const std::vector<uint64_t> values, array.toVector<uint64_t>());
  return __int128{values[0]};
}

Result<int64_t> rangeLength(const Tensor& start, const Tensor& stop, const Tensor& step) {
  const std::array numbers = {internal::literalOf(start), internal::literalOf(stop),
                              internal::literalOf(step)};
  if (!numbers[0] || !numbers[1] || !numbers[2]) {
    return invalidArgument("the start, stop and step decide the shape, so they must be numbers");
  }
  if (*numbers[2] == 0) return invalidArgument("the step is 0");
  double length = std::ceil((*numbers[1] - *numbers[0]) / *numbers[2]);
  if (suggestedType({start, stop, step}) == internal::kDefaultInteger) {
    // Doubles would lose the low bits of large integers.
    HEDDLE_ASSIGN(const __int128 first, exactInteger(start));
    HEDDLE_ASSIGN(const __int128 last, exactInteger(stop));
    length = std::ceil(static_cast<double>(last - first) / *numbers[2]);
  }
  if (!(length <= INT32_MAX)) return invalidArgument("the range has {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

bool borrows(const Tensor& x) {
  const auto& storage = internal::stateOf(x).storage;
  return storage && storage->isBorrowed;
}

}  // namespace

Tensor astype(const Tensor& x, ElementType type) {
  if (x.layout() && x.type() == type) return x;
  HEDDLE_TRY(internal::checkFits(x, type).within("astype"));
  return internal::apply(
      {.name = "astype", .operands = {x}, .attributes = {static_cast<int64_t>(type)}, .exempt = 1},
      [&](Builder&, const Values& in) { return in[0].to(type); });
}

Tensor copyOf(const Tensor& x) {
  Tensor copy = internal::apply({.name = "copy", .operands = {x}, .layout = x.layout()},
                                [](Builder& b, const Values& in) { return b.identity(in[0]); });
  if (borrows(x) && !copy.isSymbolic()) HEDDLE_TRY(copy.wait());
  return copy;
}

Tensor owned(const Tensor& x) { return borrows(x) ? copyOf(x) : x; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HEDDLE_UNARY(name, text, types, function) \
  Tensor name(const Tensor& x) { return unary(text, Types::types, x, function); }
#define HEDDLE_BINARY(name, text, types, function)     \
  Tensor name(const Tensor& a, const Tensor& b) {      \
    return binary(text, Types::types, a, b, function); \
  }
// NOLINTEND(bugprone-macro-parentheses)

HEDDLE_UNARY(abs, "abs", kAsGiven, &flat::magnitude)
HEDDLE_UNARY(acos, "acos", kFloating, Scalar::kAcos)
HEDDLE_UNARY(acosh, "acosh", kFloating, Scalar::kAcosh)
HEDDLE_UNARY(asin, "asin", kFloating, Scalar::kAsin)
HEDDLE_UNARY(asinh, "asinh", kFloating, Scalar::kAsinh)
HEDDLE_UNARY(atan, "atan", kFloating, Scalar::kAtan)
HEDDLE_UNARY(atanh, "atanh", kFloating, Scalar::kAtanh)
HEDDLE_UNARY(bitwiseInvert, "bitwise_invert", kAsGiven, Scalar::kNot)
HEDDLE_UNARY(conj, "conj", kAsGiven, &flat::conjugate)
HEDDLE_UNARY(cos, "cos", kFloating, Scalar::kCos)
HEDDLE_UNARY(cosh, "cosh", kFloating, Scalar::kCosh)
HEDDLE_UNARY(erf, "erf", kFloating, Scalar::kErf)
HEDDLE_UNARY(exp, "exp", kFloating, Scalar::kExp)
HEDDLE_UNARY(expm1, "expm1", kFloating, Scalar::kExpm1)
HEDDLE_UNARY(imag, "imag", kAsGiven, &flat::imaginaryPart)
HEDDLE_UNARY(isFinite, "isfinite", kAsGiven, [](Value v) { return ~(nanIn(v) | infinityIn(v)); })
HEDDLE_UNARY(isInf, "isinf", kAsGiven, [](Value v) { return infinityIn(v); })
HEDDLE_UNARY(isNan, "isnan", kAsGiven, [](Value v) { return nanIn(v); })
HEDDLE_UNARY(log, "log", kFloating, Scalar::kLog)
HEDDLE_UNARY(log10, "log10", kFloating, Scalar::kLog10)
HEDDLE_UNARY(log1p, "log1p", kFloating, Scalar::kLog1p)
HEDDLE_UNARY(log2, "log2", kFloating, Scalar::kLog2)
HEDDLE_UNARY(logicalNot, "logical_not", kAsGiven, [](Value v) { return ~truthOf(v); })
HEDDLE_UNARY(negative, "negative", kAsGiven, Scalar::kNegate)
HEDDLE_UNARY(positive, "positive", kAsGiven, [](Value v) { return v; })
HEDDLE_UNARY(real, "real", kAsGiven, &flat::realPart)
HEDDLE_UNARY(reciprocal, "reciprocal", kFloating, [](Value v) { return 1 / v; })
HEDDLE_UNARY(rsqrt, "rsqrt", kFloating, Scalar::kRsqrt)
HEDDLE_UNARY(sign, "sign", kAsGiven, &signOf)
HEDDLE_UNARY(signBit, "signbit", kFloating, [](Value v) { return bitsIn(v) < 0; })
HEDDLE_UNARY(sin, "sin", kFloating, Scalar::kSin)
HEDDLE_UNARY(sinh, "sinh", kFloating, Scalar::kSinh)
HEDDLE_UNARY(sqrt, "sqrt", kFloating, Scalar::kSqrt)
HEDDLE_UNARY(square, "square", kAsGiven, [](Value v) { return v * v; })
HEDDLE_UNARY(tan, "tan", kFloating, Scalar::kTan)
HEDDLE_UNARY(tanh, "tanh", kFloating, Scalar::kTanh)

HEDDLE_BINARY(add, "add", kExact, Scalar::kAdd)
HEDDLE_BINARY(atan2, "atan2", kFloating, Scalar::kAtan2)
HEDDLE_BINARY(bitwiseAnd, "bitwise_and", kCommon, Scalar::kAnd)
HEDDLE_BINARY(bitwiseLeftShift, "bitwise_left_shift", kCommon, Scalar::kShiftLeft)
HEDDLE_BINARY(bitwiseOr, "bitwise_or", kCommon, Scalar::kOr)
HEDDLE_BINARY(bitwiseRightShift, "bitwise_right_shift", kCommon, Scalar::kShiftRight)
HEDDLE_BINARY(bitwiseXor, "bitwise_xor", kCommon, Scalar::kXor)
HEDDLE_BINARY(copySign, "copysign", kFloating, Scalar::kCopySign)
HEDDLE_BINARY(divide, "divide", kFloating, Scalar::kDivide)
HEDDLE_BINARY(equal, "equal", kExact, Scalar::kEqual)
HEDDLE_BINARY(floorDivide, "floor_divide", kExact, Scalar::kFloorDivide)
HEDDLE_BINARY(greater, "greater", kExact, Scalar::kGreater)
HEDDLE_BINARY(greaterEqual, "greater_equal", kExact, Scalar::kGreaterEqual)
HEDDLE_BINARY(hypot, "hypot", kFloating, &hypotOf)
HEDDLE_BINARY(less, "less", kExact, Scalar::kLess)
HEDDLE_BINARY(lessEqual, "less_equal", kExact, Scalar::kLessEqual)
HEDDLE_BINARY(logAddExp, "logaddexp", kFloating, &logAddExpOf)
HEDDLE_BINARY(maximum, "maximum", kCommon, Scalar::kMaximum)
HEDDLE_BINARY(minimum, "minimum", kCommon, Scalar::kMinimum)
HEDDLE_BINARY(multiply, "multiply", kCommon, Scalar::kMultiply)
HEDDLE_BINARY(nextAfter, "nextafter", kFloating, &nextAfterOf)
HEDDLE_BINARY(notEqual, "not_equal", kExact, Scalar::kNotEqual)
HEDDLE_BINARY(remainder, "remainder", kExact, Scalar::kRemainder)
HEDDLE_BINARY(subtract, "subtract", kExact, Scalar::kSubtract)

#undef HEDDLE_UNARY
#undef HEDDLE_BINARY

Tensor ceil(const Tensor& x) { return rounding("ceil", x, Scalar::kCeil); }
Tensor floor(const Tensor& x) { return rounding("floor", x, Scalar::kFloor); }
Tensor round(const Tensor& x) { return rounding("round", x, Scalar::kRound); }
Tensor trunc(const Tensor& x) { return rounding("trunc", x, Scalar::kTrunc); }

Tensor logicalAnd(const Tensor& a, const Tensor& b) {
  return logical("logical_and", a, b, Scalar::kAnd);
}
Tensor logicalOr(const Tensor& a, const Tensor& b) {
  return logical("logical_or", a, b, Scalar::kOr);
}
Tensor logicalXor(const Tensor& a, const Tensor& b) {
  return logical("logical_xor", a, b, Scalar::kXor);
}

Tensor pow(const Tensor& a, const Tensor& b) {
  const bool squares = internal::literalOf(b) == 2.0;
  return internal::apply(
      {.name = "pow", .operands = {a, b}, .attributes = {squares}, .types = Types::kCommon},
      [&](Builder&, const Values& in) {
        return squares ? in[0] * in[0] : flat::apply(Scalar::kPower, in[0], in[1]);
      });
}

Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high) {
  Tensors operands = {x};
  for (const std::optional<Tensor>& bound : {low, high}) {
    if (!bound) continue;
    HEDDLE_TRY(internal::checkFits(*bound, x.type()).within("clip"));
    operands.push_back(*bound);
  }
  return internal::apply(
      {.name = "clip", .operands = operands, .attributes = {low.has_value()}, .exempt = 0b110},
      [&](Builder&, const Values& in) -> Composed {
        Value result = in[0];
        for (size_t i = 1; i < in.size(); ++i) {
          if (flat::isFloat(in[i].element()) && !flat::isInexact(result.element())) {
            return invalidArgument("a float cannot bound {}", nameOf(result.element()));
          }
          result = flat::apply(i == 1 && low ? Scalar::kMaximum : Scalar::kMinimum, result,
                               saturated(in[i], result.element()));
        }
        return result;
      });
}

Tensor where(const Tensor& condition, const Tensor& ifTrue, const Tensor& ifFalse) {
  return internal::apply(
      {.name = "where",
       .operands = {condition, ifTrue, ifFalse},
       .types = Types::kCommon,
       .exempt = 1},
      [](Builder&, const Values& in) { return select(truthOf(in[0]), in[1], in[2]); });
}

Tensor full(const Shape& shape, const Tensor& value, const CreateOptions& options) {
  return filled(shape, {value}, options.type.value_or(suggestedType({value})), options.layout);
}

Tensor zeros(const Shape& shape, const CreateOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const CreateOptions& options) { return full(shape, 1.0, options); }

Tensor fullLike(const Tensor& model, const Tensor& value, const CreateOptions& options) {
  HEDDLE_TRY(model.status());
  const std::optional<Layout> layout = options.layout ? options.layout : model.layout();
  Tensors operands = {value};
  // A model whose layout is still open at least gives its mesh.
  if (!layout && model.mesh()) operands.push_back(model);
  return filled(model.shape(), operands, options.type.value_or(suggestedType({model})), layout);
}

Tensor zerosLike(const Tensor& model, const CreateOptions& options) {
  return fullLike(model, 0.0, options);
}

Tensor onesLike(const Tensor& model, const CreateOptions& options) {
  return fullLike(model, 1.0, options);
}

Tensor arange(const Tensor& start, const Tensor& stop, const Tensor& step,
              const CreateOptions& options) {
  const Result<int64_t> length = rangeLength(start, stop, step);
  if (!length.ok()) return internal::refuse("arange", {start, stop, step}, length.status());
  const ElementType suggested = suggestedType({start, stop, step});
  const ElementType wide = flat::isFloat(suggested) ? ElementType::kFloat64 : ElementType::kInt64;
  const ElementType type = options.type.value_or(suggested);
  return internal::create(
      {.name = "arange",
       .operands = {start, step},
       .attributes = {static_cast<int64_t>(wide), static_cast<int64_t>(type)},
       .exempt = 0b11,
       .layout = options.layout},
      {*length}, [&](Builder& b, const Values& in) {
        return (in[0].to(wide) + b.iota({*length}, 0).to(wide) * in[1].to(wide)).to(type);
      });
}

Tensor linspace(const Tensor& start, const Tensor& stop, int64_t count, bool endpoint,
                const CreateOptions& options) {
  const bool isComplex = flat::isComplex(start.type()) || flat::isComplex(stop.type());
  const ElementType wide = isComplex ? ElementType::kComplex128 : ElementType::kFloat64;
  const ElementType type =
      options.type.value_or(isComplex ? ElementType::kComplex64 : internal::kDefaultFloat);
  return internal::create({.name = "linspace",
                           .operands = {start, stop},
                           .attributes = {endpoint, static_cast<int64_t>(type)},
                           .exempt = 0b11,
                           .layout = options.layout},
                          {count}, [&](Builder& b, const Values& in) -> Composed {
                            if (in[0].rank() != 0 || in[1].rank() != 0) {
                              return invalidArgument("the start and stop must be scalars");
                            }
                            const Value first = in[0].to(wide);
                            const Value last = in[1].to(wide);
                            const Value place = b.iota({count}, 0).to(wide);
                            const double steps = std::max<int64_t>(count - (endpoint ? 1 : 0), 1);
                            const Value between = first + place * ((last - first) / steps);
                            return select(flat::equal(place, steps), last, between).to(type);
                          });
}

Tensor eye(int64_t rows, int64_t columns, int64_t diagonal, const CreateOptions& options) {
  const ElementType type = options.type.value_or(internal::kDefaultFloat);
  return internal::create(
      {.name = "eye",
       .attributes = {diagonal, static_cast<int64_t>(type)},
       .layout = options.layout},
      {rows, columns}, [&](Builder& b, const Values&) {
        return flat::equal(diagonalsOf(b, rows, columns), clampedDiagonal(diagonal)).to(type);
      });
}

Tensor tril(const Tensor& x, int64_t diagonal) {
  return triangle("tril", x, diagonal, Scalar::kLessEqual);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  return triangle("triu", x, diagonal, Scalar::kGreaterEqual);
}

Result<Tensors> meshgrid(const Tensors& vectors, bool cartesian) {
  if (vectors.empty()) return Tensors();
  return internal::applySeveral(
      {.name = "meshgrid", .operands = vectors, .attributes = {cartesian}},
      [&](Builder& b, const Values& in) -> Result<Values> {
        const auto dimOf = [&](size_t i) {
          return cartesian && in.size() > 1 && i < 2 ? 1 - i : i;
        };
        Shape shape(in.size());
        for (size_t i = 0; i < in.size(); ++i) {
          if (in[i].rank() != 1) return invalidArgument("operand {} is no vector", i);
          shape[dimOf(i)] = in[i].extent(0);
        }
        Values grids;
        for (size_t i = 0; i < in.size(); ++i) {
          Shape line(in.size(), 1);
          line[dimOf(i)] = in[i].extent(0);
          grids.push_back(b.broadcast(b.reshape(in[i], line), shape));
        }
        return grids;
      });
}

}  // namespace heddle::tensor
