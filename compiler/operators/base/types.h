// How element types are held in the graph dialect.
#pragma once

#include <initializer_list>
#include <string>

#include "compiler/dialects/graph/builder.h"
#include "core/operators/window.h"
#include "core/types/element_type.h"

namespace heddle::ops {

using graph::Builder;
using graph::Combiner;
using graph::elementOf;
using graph::rankOf;
using graph::Scalar;
using graph::shapeOf;
using graph::sizeOf;
using llvm::ArrayRef;
using llvm::function_ref;
using mlir::Value;
using Values = llvm::SmallVector<Value>;

class TypeSet {
 public:
  constexpr TypeSet(ElementType type) : bits_(1U << static_cast<int>(type)) {}
  constexpr TypeSet(std::initializer_list<TypeSet> sets) {
    for (const TypeSet set : sets) bits_ |= set.bits_;
  }

  constexpr bool contains(ElementType type) const { return (bits_ & TypeSet(type).bits_) != 0; }
  /// Such as "int8, float32".
  std::string str() const;

 private:
  uint32_t bits_ = 0;
};

using enum ElementType;

inline constexpr TypeSet kFloats = {kFloat16, kBFloat16, kFloat32, kFloat64};
inline constexpr TypeSet kSigned = {kInt8, kInt16, kInt32, kInt64};
inline constexpr TypeSet kUnsigned = {kUInt8, kUInt16, kUInt32, kUInt64};
inline constexpr TypeSet kIntegers = {kSigned, kUnsigned};
inline constexpr TypeSet kIndices = {kInt32, kInt64};
inline constexpr TypeSet kComplex = {kComplex64, kComplex128};
/// The types of quantized activations.
inline constexpr TypeSet kQuantized = {kInt8, kUInt8, kInt16};
/// Several to a byte in files, but one to an `i8` in the IR.
inline constexpr TypeSet kPacked = {kInt2, kInt4, kUInt4};
inline constexpr TypeSet kFloat8s = {kFloat8E4M3, kFloat8E5M2};
inline constexpr TypeSet kNumbers = {kFloats, kIntegers};
/// The types whose every element is one element in the IR, so that primitives move them as is.
inline constexpr TypeSet kPlain = {kBool, kNumbers, kPacked, kFloat8s};
inline constexpr TypeSet kAnyType = {kPlain, kComplex, kString, kResource};

/// The element type in the IR. Integers lose their signedness, a complex number is a last dimension
/// of 2, an 8-bit float is its bits, and a string or a resource is an `i32` that identifies it.
mlir::Type storageType(mlir::MLIRContext* context, ElementType type);

/// Converts an element of type `from` as C++ would, minding its signedness.
Scalar convert(Scalar stored, ElementType from, mlir::Type to);

/// Widens a 16-bit float to f32, in which operators compute. Leaves other types as they are.
Scalar widenFloat(Scalar stored);
Value widened(Builder& b, Value tensor);

/// Flips the top bit of an unsigned tensor, so that signed comparisons order it. Undoes itself.
Value flipUnsigned(Builder& b, Value tensor, ElementType type);

/// The least and greatest value of an integer type, as far as they fit.
Interval rangeOf(ElementType type);

}  // namespace heddle::ops
