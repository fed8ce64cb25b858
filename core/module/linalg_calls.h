// The runtime's calls of LAPACK. Modules store these names and numbers, so never change one.
//
// Operands are floats of [batch..., rows, columns, parts], with one part if they are real and two
// if they are complex. For each matrix, the one output of [batch..., count, parts] holds the
// routine's results in turn, each row-major.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle::calls {

/// The options of both calls. The operand is [m, n], and k is the smaller of the two.
enum class LinalgRoutine : int32_t {
  kCholesky,     ///< The lower factor, of the lower triangle.
  kDeterminant,  ///< Its sign, the logarithm of its magnitude, and itself.
  kQr,           ///< Q [m, k] and R [k, n].
  kCompleteQr,   ///< Q [m, m] and R [m, n].
  kEigh,         ///< Of the lower triangle: ascending values [n], and vectors as columns [n, n].
  kEigvalsh,     ///< Only the values.
  kEig,          ///< Values [n] and unit vectors [n, n]. These are always complex.
  kEigvals,      ///< Only the values.
  kSvd,          ///< Descending values [k], U [m, k] and the adjoint of V [k, n].
  kFullSvd,      ///< The same with U [m, m] and the adjoint of V [n, n].
  kSvdvals,      ///< Only the values.
  // These take a second operand.
  kSolve,          ///< For right-hand sides [n, r], the solutions [n, r].
  kPseudoinverse,  ///< For a tolerance [1, 1] relative to the largest singular value, [n, m].
};

inline constexpr std::string_view kLinalgUnary = "heddle.linalg_unary";
inline constexpr std::string_view kLinalgBinary = "heddle.linalg_binary";

}  // namespace heddle::calls
