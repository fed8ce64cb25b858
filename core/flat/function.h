// A function as a flat list of primitives: what the tensor API sends to the compiler. Shapes are
// global. builder.h makes one, and says what each primitive does.
//
// Sizes may be symbolic. Each symbol is a whole dimension of some argument, and the caller must
// give it only values for which the function is well-formed: generalization.h sees to both.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/sharding/layout.h"
#include "core/symbolic/expr.h"
#include "core/types/shape.h"

namespace heddle::flat {

/// `element` is bool, an integer of 8 to 64 bits, a float of 16 to 64 bits, or complex.
struct Type {
  ElementType element = ElementType::kFloat32;
  Shape shape;

  friend bool operator==(const Type&, const Type&) = default;
};

using Integers = std::vector<int64_t>;
using Sizes = std::vector<Expr>;

inline Sizes sizesOf(ShapeView numbers) { return {numbers.begin(), numbers.end()}; }
/// Of sizes that have no symbols.
Shape constantsOf(const Sizes& sizes);

/// The type of a value, whose extents may have symbols.
struct SymbolicType {
  ElementType element = ElementType::kFloat32;
  Sizes shape;

  /// For one that has none.
  Type constant() const { return {element, constantsOf(shape)}; }
  friend bool operator==(const SymbolicType&, const SymbolicType&) = default;
};

inline constexpr size_t kMaxRank = 32;

/// Such as "float32[2, 3]".
std::string toString(const Type& type);
std::string toString(const SymbolicType& type);
std::string formatSizes(std::span<const Expr> sizes);

bool isFloat(ElementType type);  ///< A real one.
inline bool isComplex(ElementType type) {
  return type == ElementType::kComplex64 || type == ElementType::kComplex128;
}
/// These are the types that have gradients.
inline bool isInexact(ElementType type) { return isFloat(type) || isComplex(type); }
bool isSigned(ElementType type);    ///< A signed integer.
bool isUnsigned(ElementType type);  ///< An unsigned integer, which bool is not.
inline bool isInteger(ElementType type) { return isSigned(type) || isUnsigned(type); }

/// Functions of single elements, with NumPy's meaning. Operands have one type, and none traps.
/// Complex numbers have arithmetic, powers, equality, and the functions from kSqrt to kAtanh.
// clang-format off
enum class Scalar : uint8_t {
  // Of a number.
  kNegate, kAbs, kSign,
  // Of a float. kRound goes to the even neighbour on a tie.
  kFloor, kCeil, kTrunc, kRound, kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kLog2, kLog10,
  kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh, kErf,
  // Of an integer or a bool.
  kNot,
  // Of two numbers. Integers wrap, and dividing one by zero gives 0. kDivide truncates integers;
  // kRemainder has the divisor's sign. An integer to a negative power is truncated.
  kAdd, kSubtract, kMultiply, kDivide, kFloorDivide, kRemainder, kPower,
  // Of two of anything. NaN wins, and a tie shares the gradient equally.
  kMaximum, kMinimum,
  // Of two floats.
  kAtan2, kCopySign,
  // Of two integers or bools.
  kAnd, kOr, kXor,
  // Of two integers. A count outside the width shifts every bit out.
  kShiftLeft, kShiftRight,
  // Of a key and a counter, both uint64: Threefry-2x32 in 20 rounds, with first words high.
  kThreefry,
  // Of a complex number, giving a float; and of two floats of 32 or 64 bits, giving one.
  kReal, kImaginary, kComplex,
  // Of two of anything, giving a bool.
  kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual,
  // Of a bool and two of anything.
  kSelect,
};
// clang-format on

/// How two elements become one. On bools, add and max mean "or", and multiply and min mean "and".
/// NaN wins a max and a min.
enum class Combiner : uint8_t { kAdd, kMultiply, kMax, kMin };

/// What is done with a region. Each has an extent and a detail, which are 0 unless named here.
enum class Transform : uint8_t {
  /// Runs it for each index of the operands' first dimension, which has the extent, and stacks the
  /// results. The detail is the number by which collectives name that dimension.
  kBatch,
  /// Runs it `extent` times, on the carried operands and an int32 index, which falls if the detail
  /// is 1. The results after the carried ones are stacked.
  kScan,
  /// Runs it. A gradient runs it again, and so keeps none of its values.
  kRecompute,
  /// Runs it. The operands get their gradients from the kPullback that ends it.
  kCustom,
  /// Is given a kCustom's results, and takes their cotangents. It runs only for gradients.
  kPullback,
};

/// The comments give each node's operands, its sizes and its lists.
enum class Op : uint8_t {
  kArgument,   ///< ; shape; {element}. A text names the port.
  kConstant,   ///< ; shape; {element}. The text holds the elements.
  kNumber,     ///< ; ; {element}. The text holds a double.
  kIota,       ///< ; shape; {axis}
  kMap,        ///< inputs; ; {scalar}
  kConvert,    ///< input; ; {element}
  kBitcast,    ///< input; ; {element}
  kReshape,    ///< input; shape
  kTranspose,  ///< input; ; permutation
  kBroadcast,  ///< input; shape
  kSlice,      ///< input; starts, shape; strides
  kPad,        ///< input; low, high; {the bits of a double}
  kConcat,     ///< inputs; ; {axis}
  kGather,     ///< source, indices; ; axes
  kScatter,    ///< base, updates, indices; ; axes, {combiner} or {}
  kReduce,     ///< input; ; {combiner}, axes
  kContract,   ///< lhs, rhs
  kScan,       ///< input; ; {combiner}, {axis}
  kSort,       ///< input; {count}; {descending}
  kOperator,   ///< As operators.h says. The text is the name.
  kReshard,    ///< input
  kCheck,      ///< condition. The text is the message.
  kIdentity,   ///< input; ; {passes gradients}. A text names the port that it is.
  kGradients,  ///< output, cotangent, inputs; ; {} if they are to be transposed
  kKernel,     ///< inputs, updates; ; {how many updates}. The text is a tile kernel.
  kModel,      ///< As model_call.h says. The text is a hash of the file.
  // A region runs from one of these nodes to the next, and gets that node's values.
  kIf,         ///< condition
  kElse,       ///< the first branch's results
  kWhile,      ///< initial values; ; {most iterations}
  kDo,         ///< condition
  kTransform,  ///< operands; {extent}; {transform, detail}
  kEnd,        ///< the region's results
};

struct Node {
  Op op = Op::kArgument;
  std::vector<int32_t> operands;  ///< Positions in Function::types.
  std::vector<Sizes> sizes;
  std::vector<Integers> lists;
  std::string text;
  int32_t layout = -1;  ///< Of an argument or a reshard, in Function::layouts.
  int32_t label = -1;   ///< In Function::labels.
  /// The values that it defines. They follow from the rest, and are not serialized.
  int32_t firstValue = 0;
  int32_t valueCount = 0;
  std::function<Result<Bytes>()> file;  ///< Of a model.

  /// Whether the first of a region's bounds.
  bool begins() const { return op == Op::kIf || op == Op::kWhile || op == Op::kTransform; }
  bool is(Transform transform) const {
    return op == Op::kTransform && lists[0][0] == static_cast<int64_t>(transform);
  }
  /// Whether it may run for long, whatever its sizes are.
  bool mayLoop() const { return op == Op::kWhile || op == Op::kModel || is(Transform::kScan); }
};

/// An argument or a result.
struct Port {
  int32_t value = 0;
  int32_t layout = -1;  ///< In Function::layouts; -1 leaves it to the compiler.
};

struct Function {
  std::vector<Node> nodes;
  std::vector<SymbolicType> types;  ///< Of every value.
  std::vector<Port> arguments;
  std::vector<Port> results;
  std::vector<Layout> layouts;
  std::vector<std::string> labels;  ///< The operations that users called, for messages.
};

/// The source of a compile request. Equal functions give equal bytes. Only a compiler of the same
/// build reads them, so they are never stored.
std::string encode(const Function& function);
/// The same, followed by the files of its models, as decode() needs them.
Result<std::string> encodeWithFiles(const Function& function);
/// Applies every shape rule again, so any bytes give a well-formed function or an error.
Result<Function> decode(Bytes bytes);

}  // namespace heddle::flat
