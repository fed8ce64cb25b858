// Lists of expressions: the extents of a tensor, or a position inside one. Row-major throughout.
#pragma once

#include <optional>
#include <string>

#include "core/symbolic/expr.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace heddle {

using Extents = llvm::SmallVector<Expr, 4>;
using Coordinates = llvm::SmallVector<Expr, 4>;

Extents toExtents(llvm::ArrayRef<int64_t> sizes);
std::optional<llvm::SmallVector<int64_t>> toSizes(llvm::ArrayRef<Expr> shape);
/// Such as "[s0, 224, 3]".
std::string toString(llvm::ArrayRef<Expr> shape);

Expr product(llvm::ArrayRef<Expr> shape);
/// The two added, axis by axis.
Coordinates translate(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> offset);
Expr linearize(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> shape);
Coordinates delinearize(const Expr& offset, llvm::ArrayRef<Expr> shape);
/// Where the element at `position` of a tensor of shape `from` lies after a reshape to `to`.
Coordinates reshapePosition(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> from,
                            llvm::ArrayRef<Expr> to);

/// Variable `id`, ranging over [0, extent).
Expr indexVariable(int id, const Expr& extent);
/// Variables 0, 1, ..., each ranging over its dimension.
Coordinates indexVariables(llvm::ArrayRef<Expr> shape);

}  // namespace heddle
