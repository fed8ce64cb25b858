// Public. The operations of the Python array API standard, under C++ names.
//
// Operands are broadcast and promoted as docs/guide/tensors.md describes. Negative axes count from
// the end. A refusal comes back as a failed Tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "api/tensor/tensor.h"

namespace heddle::tensor {

using Integers = std::vector<int64_t>;

// Types.

/// The type that operands of these two types are promoted to.
Result<ElementType> promoteTypes(ElementType a, ElementType b);
/// The same for any operands, among which numbers yield to tensors.
Result<ElementType> resultType(const Tensors& operands);
/// Floats saturate when they become integers, and NaN becomes 0. Complex numbers become no reals.
Tensor astype(const Tensor& x, ElementType type);

// Copies. Borrowed memory has been read when these return.

/// The same values and layout, in new memory.
Tensor copyOf(const Tensor& x);
/// A copy if `x` borrows its memory, and otherwise `x`, which can never change.
Tensor owned(const Tensor& x);

// Creation.

struct CreateOptions {
  /// Unset: that of the model tensor, or else bool, int64 or float32 as the values suggest.
  std::optional<ElementType> type;
  /// Unset: that of the model tensor, or else what Defaults choose.
  std::optional<Layout> layout;
};

/// `value` is a scalar. Another number does not compile the operation again.
Tensor full(const Shape& shape, const Tensor& value, const CreateOptions& options = {});
Tensor zeros(const Shape& shape, const CreateOptions& options = {});
Tensor ones(const Shape& shape, const CreateOptions& options = {});
Tensor fullLike(const Tensor& model, const Tensor& value, const CreateOptions& options = {});
Tensor zerosLike(const Tensor& model, const CreateOptions& options = {});
Tensor onesLike(const Tensor& model, const CreateOptions& options = {});
/// The three are numbers.
Tensor arange(const Tensor& start, const Tensor& stop, const Tensor& step = 1,
              const CreateOptions& options = {});
Tensor linspace(const Tensor& start, const Tensor& stop, int64_t count, bool endpoint = true,
                const CreateOptions& options = {});
Tensor eye(int64_t rows, int64_t columns, int64_t diagonal = 0, const CreateOptions& options = {});
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);
/// `cartesian` swaps the first two dimensions, as NumPy's "xy" indexing does.
Result<Tensors> meshgrid(const Tensors& vectors, bool cartesian = true);

// Element-wise functions. Each list gives the C++ name and the standard's.

// clang-format off
#define HEDDLE_TENSOR_UNARY_FUNCTIONS(X)                                                           \
  X(abs, abs) X(acos, acos) X(acosh, acosh) X(asin, asin) X(asinh, asinh) X(atan, atan)            \
  X(conj, conj) X(imag, imag) X(real, real)                                                        \
  X(atanh, atanh) X(bitwiseInvert, bitwise_invert) X(ceil, ceil) X(cos, cos) X(cosh, cosh)         \
  X(erf, erf) X(exp, exp) X(expm1, expm1) X(floor, floor) X(isFinite, isfinite) X(isInf, isinf)    \
  X(isNan, isnan) X(log, log) X(log10, log10) X(log1p, log1p) X(log2, log2)                        \
  X(logicalNot, logical_not) X(negative, negative) X(positive, positive)                           \
  X(reciprocal, reciprocal) X(round, round) X(rsqrt, rsqrt) X(sign, sign) X(signBit, signbit)      \
  X(sin, sin) X(sinh, sinh) X(sqrt, sqrt) X(square, square) X(tan, tan) X(tanh, tanh)              \
  X(trunc, trunc)

#define HEDDLE_TENSOR_BINARY_FUNCTIONS(X)                                                          \
  X(add, add) X(atan2, atan2) X(bitwiseAnd, bitwise_and) X(bitwiseLeftShift, bitwise_left_shift)   \
  X(bitwiseOr, bitwise_or) X(bitwiseRightShift, bitwise_right_shift) X(bitwiseXor, bitwise_xor)    \
  X(copySign, copysign) X(divide, divide) X(equal, equal) X(floorDivide, floor_divide)             \
  X(greater, greater) X(greaterEqual, greater_equal) X(hypot, hypot) X(less, less)                 \
  X(lessEqual, less_equal) X(logAddExp, logaddexp) X(logicalAnd, logical_and)                      \
  X(logicalOr, logical_or) X(logicalXor, logical_xor) X(maximum, maximum) X(minimum, minimum)      \
  X(multiply, multiply) X(nextAfter, nextafter) X(notEqual, not_equal) X(pow, pow)                 \
  X(remainder, remainder) X(subtract, subtract)
// clang-format on

#define HEDDLE_DECLARE(name, standardName) Tensor name(const Tensor& x);
HEDDLE_TENSOR_UNARY_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
#define HEDDLE_DECLARE(name, standardName) Tensor name(const Tensor& a, const Tensor& b);
HEDDLE_TENSOR_BINARY_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE

/// The result has the type of `x`.
Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high);
Tensor where(const Tensor& condition, const Tensor& ifTrue, const Tensor& ifFalse);

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwiseInvert(x); }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return subtract(a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return multiply(a, b); }
/// True division, also of integers.
inline Tensor operator/(const Tensor& a, const Tensor& b) { return divide(a, b); }
inline Tensor operator&(const Tensor& a, const Tensor& b) { return bitwiseAnd(a, b); }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return bitwiseOr(a, b); }
inline Tensor operator^(const Tensor& a, const Tensor& b) { return bitwiseXor(a, b); }
inline Tensor operator<(const Tensor& a, const Tensor& b) { return less(a, b); }
inline Tensor operator<=(const Tensor& a, const Tensor& b) { return lessEqual(a, b); }
inline Tensor operator>(const Tensor& a, const Tensor& b) { return greater(a, b); }
inline Tensor operator>=(const Tensor& a, const Tensor& b) { return greaterEqual(a, b); }

// Manipulation.

/// One extent may be -1.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor broadcastTo(const Tensor& x, const Shape& shape);
Result<Tensors> broadcastArrays(const Tensors& operands);
/// `axes` are positions in the result.
Tensor expandDims(const Tensor& x, const Integers& axes);
Tensor squeeze(const Tensor& x, const Integers& axes);
Tensor permuteDims(const Tensor& x, const Integers& axes);
Tensor moveAxis(const Tensor& x, const Integers& from, const Integers& to);
Tensor matrixTranspose(const Tensor& x);
Tensor concat(const Tensors& operands, int64_t axis = 0);
Tensor stack(const Tensors& operands, int64_t axis = 0);
Result<Tensors> unstack(const Tensor& x, int64_t axis = 0);
/// Into consecutive parts of these extents.
Result<Tensors> split(const Tensor& x, const Integers& extents, int64_t axis = 0);
Tensor flip(const Tensor& x, const Integers& axes);
/// One shift for each axis.
Tensor roll(const Tensor& x, const Integers& shifts, const Integers& axes);
Tensor tile(const Tensor& x, const Integers& repetitions);
/// `counts` is one integer, or one for each element along `axis`. It decides the result's shape,
/// so its values must be known.
Tensor repeat(const Tensor& x, const Tensor& counts, int64_t axis);
/// `before` and `after` have an entry for each dimension.
Tensor pad(const Tensor& x, const Integers& before, const Integers& after, const Tensor& fill = 0);

// Indexing. An index may be negative. One out of range fails the result when it is computed.

struct Slice {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
/// A Tensor is a number, integers, or a mask of bools. A mask decides the result's shape, so its
/// values must be known.
using Index = std::variant<Tensor, Slice, NewAxis, Ellipsis>;

/// How an update joins the element that is there. With kReplace, the last one wins.
enum class Combine : uint8_t { kReplace, kAdd, kMultiply, kMin, kMax };

/// NumPy's `x[indices...]`.
Tensor index(const Tensor& x, const std::vector<Index>& indices);
/// `x`, with `values` at the places that `index` would read. They are broadcast.
Tensor replaceAt(const Tensor& x, const std::vector<Index>& indices, const Tensor& values,
                 Combine combine = Combine::kReplace);
/// The box of shape `sizes` that begins at `starts`, an integer scalar for each dimension. As in
/// JAX, a start is moved as far as need be for the box to fit.
Tensor dynamicSlice(const Tensor& x, const Tensors& starts, const Shape& sizes);
/// `x`, with `update` in the box of its shape that dynamicSlice() would read.
Tensor dynamicUpdateSlice(const Tensor& x, const Tensor& update, const Tensors& starts);
/// The dimensions of `indices` take the place of `axis`.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
Tensor takeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
/// The rows of `table` that `ids` name. A negative id is out of range.
Tensor embedding(const Tensor& table, const Tensor& ids);
/// A new `axis` of `classes` elements, with a 1 at each label. One that is no class has only zeros.
Tensor oneHot(const Tensor& labels, int64_t classes, int64_t axis = -1,
              ElementType type = ElementType::kFloat32);

/// A copy of `x` with `updates` at the places that take() would read. They are broadcast.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis = 0,
               Combine combine = Combine::kReplace);
/// The same for the places that takeAlongAxis() would read.
Tensor scatterAlongAxis(const Tensor& x, const Tensor& indices, const Tensor& updates,
                        int64_t axis = -1, Combine combine = Combine::kReplace);

// Statistics.

struct Along {
  std::optional<Integers> axes;  ///< Unset for all.
  bool keepDims = false;
};

/// Integers and bools are summed and multiplied in 64 bits, unless `type` says otherwise.
Tensor sum(const Tensor& x, const Along& along = {}, std::optional<ElementType> type = {});
Tensor prod(const Tensor& x, const Along& along = {}, std::optional<ElementType> type = {});
Tensor max(const Tensor& x, const Along& along = {});
Tensor min(const Tensor& x, const Along& along = {});
Tensor mean(const Tensor& x, const Along& along = {});
/// Divides by the number of elements less `correction`.
Tensor variance(const Tensor& x, const Along& along = {}, double correction = 0);
Tensor standardDeviation(const Tensor& x, const Along& along = {}, double correction = 0);
/// The logarithm of the sum of the exponentials, which do not overflow.
Tensor logSumExp(const Tensor& x, const Along& along = {});
Tensor all(const Tensor& x, const Along& along = {});
Tensor any(const Tensor& x, const Along& along = {});
Tensor countNonzero(const Tensor& x, const Along& along = {});
/// `includeInitial` puts the identity in front.
Tensor cumulativeSum(const Tensor& x, int64_t axis, bool includeInitial = false,
                     std::optional<ElementType> type = {});
Tensor cumulativeProd(const Tensor& x, int64_t axis, bool includeInitial = false,
                      std::optional<ElementType> type = {});
Tensor diff(const Tensor& x, int64_t axis = -1, int64_t order = 1);

// Searching and sorting. Positions are int64, sorts are stable, and NaN is the largest number.

/// The first extreme, or the first NaN. Over several axes, its row-major position among them.
Tensor argmax(const Tensor& x, const Along& along = {});
Tensor argmin(const Tensor& x, const Along& along = {});
/// The coordinates of the elements that are not zero, a vector for each dimension. Without `count`
/// the values of `x` must be known. With it, the vectors are cut, or filled up with zeros.
Result<Tensors> nonzero(const Tensor& x, std::optional<int64_t> count = {});
/// Where each of `values` would go in the ascending vector `sorted`: before its equals, or after.
Tensor searchSorted(const Tensor& sorted, const Tensor& values, bool afterEquals = false);
Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false);
Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false);
/// The `count` largest elements in descending order, and their positions.
Result<Tensors> topK(const Tensor& x, int64_t count, int64_t axis = -1);

/// Whether each element of `x` equals some element of `members`.
Tensor isIn(const Tensor& x, const Tensor& members);

struct Unique {
  Tensor values;   ///< Ascending. Each NaN is distinct.
  Tensor indices;  ///< Of each one's first occurrence in the flattened input.
  Tensor inverse;  ///< In the input's shape: each element's position among `values`.
  Tensor counts;
};
/// The values of `x` must be known.
Result<Unique> unique(const Tensor& x);

// Products.

Tensor matmul(const Tensor& a, const Tensor& b);
Tensor tensordot(const Tensor& a, const Tensor& b, const Integers& axesOfA,
                 const Integers& axesOfB);
/// `axis` counts in the broadcast shape. `a` is conjugated.
Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis = -1);

}  // namespace heddle::tensor
