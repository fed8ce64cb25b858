// How an operation is defined: a composition of primitives, and what it depends on.
//
//   Tensor softplus(const Tensor& x) {
//     return apply({.name = "softplus", .operands = {x}, .types = Types::kFloating},
//                  [](flat::Builder& b, const flat::Values& in) { return ...; });
//   }
//
// Eagerly the composition runs only when the cache misses. Inside a Function, and on a gradient's
// tape, it adds its primitives to the trace. It sees plain sizes: see symbolic_cache.h.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "api/tensor/tensor.h"
#include "core/base/function_ref.h"
#include "core/flat/builder.h"

namespace heddle::tensor::internal {

inline constexpr ElementType kDefaultFloat = ElementType::kFloat32;
inline constexpr ElementType kDefaultInteger = ElementType::kInt64;

/// What is done to the operands' element types before the composition sees them.
enum class Types : uint8_t {
  kAsGiven,   ///< Nothing, except that numbers get the default type of their kind.
  kCommon,    ///< All are promoted to one type.
  kFloating,  ///< The same, and that is float32 if it would be no float.
  /// As kCommon, but integers meet floats in float64, and only a float result is rounded.
  kExact,
};

struct Operation {
  std::string_view name;  ///< Goes in front of every message.
  Tensors operands;
  /// With `text`, everything else that the composition reads, apart from the operands' types and
  /// shapes. The cache takes calls that agree in these to be the same.
  std::vector<int64_t> attributes;
  std::string_view text;
  Types types = Types::kAsGiven;
  /// Bit i leaves operand i out of promotion, as for indices and conditions. A number then stays a
  /// bool, an int64 (a uint64 above that range) or a float64.
  uint32_t exempt = 0;
  /// Of every result. Without one, the compiler's propagation decides.
  std::optional<Layout> layout;
};

inline int64_t attribute(double number) { return std::bit_cast<int64_t>(number); }

/// A composition refuses its operands by returning a failure, or by failing the builder.
using Composed = Result<flat::Value>;
using Composition = FunctionRef<Composed(flat::Builder& b, const flat::Values& in)>;
using Compositions = FunctionRef<Result<flat::Values>(flat::Builder& b, const flat::Values& in)>;

Tensor apply(const Operation& operation, Composition composition);
Result<Tensors> applySeveral(const Operation& operation, Compositions composition);
/// For an operation that makes a tensor of `shape`, which joins the attributes. With no layout and
/// no operand on a mesh, Defaults choose the layout.
Tensor create(Operation operation, const Shape& shape, Composition composition);

/// The failure of the first failed operand if there is one, or else `status` under `name`: for
/// refusals that come before apply().
Tensor refuse(std::string_view name, const Tensors& operands, const Status& status);

/// `axis` counted from the front. Fails outside [-rank, rank).
Result<int64_t> checkedAxis(int64_t axis, int64_t rank);
/// The same for several, in their order. Fails if one repeats.
Result<std::vector<int64_t>> checkedAxes(const std::vector<int64_t>& axes, int64_t rank);

/// `x` as float32 if it is a narrower float, for compositions that should round only once.
flat::Value widened(flat::Value x);
/// Moves one dimension, and keeps the others in order.
flat::Value moved(flat::Value x, int64_t from, int64_t to);

/// The value of a number or a loose scalar, unless that is a Function's argument.
std::optional<double> literalOf(const Tensor& x);
/// The elements of an integer tensor, for operations whose shapes they decide. Waits for them.
Result<std::vector<int64_t>> knownIntegers(const Tensor& x);
/// Fails if `x` is a known integer number, and an integer `type` cannot hold it.
Status checkFits(const Tensor& x, ElementType type);
bool isNumber(const Tensor& x);

}  // namespace heddle::tensor::internal
