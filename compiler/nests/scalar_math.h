// The arithmetic of maps that takes more than an instruction, on scalars or vectors, for every
// back end.
#pragma once

#include <optional>

#include "compiler/dialects/graph/scalar.h"

namespace heddle::graph {

/// The same operation on other operands, with as many lanes as they have. The result keeps its type
/// of element, unless one is given.
Scalar repeat(mlir::Operation* op, llvm::ArrayRef<Scalar> operands, mlir::Type element = {});

bool isIntegerDivision(mlir::Operation* op);
/// Repeats a division or remainder, where dividing by 0, or the most negative number by -1, would
/// trap.
Scalar divideSafely(mlir::Operation* op, Scalar a, Scalar b);
/// Repeats a conversion from a float to an integer. NaN gives 0.
Scalar convertSaturating(mlir::Operation* op, Scalar x);
/// As a product, if the exponent is a small whole constant.
std::optional<Scalar> smallPower(Scalar base, Scalar exponent);

/// The coefficients start at the constant term.
Scalar polynomial(Scalar x, llvm::ArrayRef<double> coefficients);

// Of f32, within a few units in the last place.

/// A result that would be subnormal is 0.
Scalar emitExp(Scalar x);
/// 2^x for x <= 0, in fewer instructions.
Scalar emitDecay(Scalar x);
/// A subnormal argument counts as 0.
Scalar emitLog(Scalar x);
/// `divide` needs to be right only for ordinary divisors of 1 or more.
using Divide = llvm::function_ref<Scalar(Scalar, Scalar)>;
Scalar emitTanh(Scalar x, Divide divide = std::divides<Scalar>());
Scalar emitErf(Scalar x, Divide divide = std::divides<Scalar>());

}  // namespace heddle::graph
