// Arithmetic written as C++ expressions, for map bodies and for kernels.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"

namespace heddle::graph {

/// A scalar (or, in a kernel, a vector of them) with the builder that extends it. Operators choose
/// the float or the signed integer operation by type, and a number takes the other side's type.
class Scalar {
 public:
  Scalar(mlir::ImplicitLocOpBuilder& builder, mlir::Value value)
      : builder_(&builder), value_(value) {}

  operator mlir::Value() const { return value_; }
  mlir::Value value() const { return value_; }
  mlir::ImplicitLocOpBuilder& builder() const { return *builder_; }
  mlir::Type element() const;
  bool isFloat() const { return llvm::isa<mlir::FloatType>(element()); }

  /// A constant of this value's type.
  template <typename Number>
  Scalar like(Number number) const {
    if (isFloat()) return constant(builder_->getFloatAttr(element(), static_cast<double>(number)));
    return integer(static_cast<int64_t>(number));
  }
  /// A constant with as many lanes as this value.
  Scalar constant(mlir::TypedAttr element) const;

  /// Builds `Op` on this value and others: `x.apply<mlir::math::ExpOp>()`.
  template <typename Op, typename... Others>
  Scalar apply(Others... others) const {
    return {*builder_, builder_->createOrFold<Op>(value_, mlir::Value(others)...)};
  }

  /// Converts as C++ does, reading and writing integers as signed. `i1` counts as 0 or 1.
  Scalar to(mlir::Type element) const { return convert(element, false); }
  /// The same, with integers on either side unsigned.
  Scalar toUnsigned(mlir::Type element) const { return convert(element, true); }
  Scalar bitcast(mlir::Type element) const;
  /// See `graph.quantize`.
  Scalar quantize(mlir::Type element, int32_t zeroPoint, int32_t low, int32_t high) const;

 private:
  Scalar integer(int64_t number) const;
  Scalar convert(mlir::Type element, bool isUnsigned) const;
  mlir::Type withElement(mlir::Type element) const;

  mlir::ImplicitLocOpBuilder* builder_;
  mlir::Value value_;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HEDDLE_SCALAR_BINARY(name)        \
  Scalar name(Scalar a, Scalar b);        \
  template <typename Number>              \
    requires std::is_arithmetic_v<Number> \
  Scalar name(Scalar a, Number b) {       \
    return name(a, a.like(b));            \
  }                                       \
  template <typename Number>              \
    requires std::is_arithmetic_v<Number> \
  Scalar name(Number a, Scalar b) {       \
    return name(b.like(a), b);            \
  }
// NOLINTEND(bugprone-macro-parentheses)

HEDDLE_SCALAR_BINARY(operator+)
HEDDLE_SCALAR_BINARY(operator-)
HEDDLE_SCALAR_BINARY(operator*)
HEDDLE_SCALAR_BINARY(operator/)
HEDDLE_SCALAR_BINARY(operator%)
HEDDLE_SCALAR_BINARY(operator&)
HEDDLE_SCALAR_BINARY(operator|)
HEDDLE_SCALAR_BINARY(operator^)
HEDDLE_SCALAR_BINARY(operator<<)
HEDDLE_SCALAR_BINARY(operator>>)
HEDDLE_SCALAR_BINARY(operator<)
HEDDLE_SCALAR_BINARY(operator<=)
HEDDLE_SCALAR_BINARY(operator>)
HEDDLE_SCALAR_BINARY(operator>=)
HEDDLE_SCALAR_BINARY(operator==)
HEDDLE_SCALAR_BINARY(operator!=)
/// As std::min and std::max: `a` wins a tie, or when either is NaN. One instruction on floats.
HEDDLE_SCALAR_BINARY(minimum)
HEDDLE_SCALAR_BINARY(maximum)
#undef HEDDLE_SCALAR_BINARY

Scalar operator-(Scalar a);
/// Flips every bit; on `i1`, "not".
Scalar operator~(Scalar a);
Scalar select(Scalar condition, Scalar ifTrue, Scalar ifFalse);
Scalar combine(Combiner combiner, Scalar accumulated, Scalar next);

}  // namespace heddle::graph
