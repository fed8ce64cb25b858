// What a program from outside must keep to, for the compiler's own arithmetic to be safe.
#pragma once

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Whether a ranked tensor type gives an expression for each dynamic size, and no size below 0.
bool spellsOutShape(mlir::Type tensor);

/// Whether a ranked tensor's bytes can be counted in 64 bits, with room to spare. Symbolic sizes
/// count as 1.
bool isCountable(mlir::Type tensor);

/// Whether an expression, written out, is too long to work on. It shares its parts, so each
/// operation may multiply its length, and with that the time of every later one.
bool isTooLong(const Expr& expr);

}  // namespace heddle::graph
