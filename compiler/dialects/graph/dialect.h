// The graph dialect. The .td files beside this one define and document its operations.
#pragma once

#include "compiler/dialects/graph/indexing.h"
#include "compiler/symbolic/shape.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace heddle::graph::detail {
struct DimsAttrStorage;
}

// clang-format off
#include "compiler/dialects/graph/dialect.h.inc"
#include "compiler/dialects/graph/enums.h.inc"
#include "compiler/dialects/graph/interfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/graph/attributes.h.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/graph/ops.h.inc"
// clang-format on

namespace heddle::graph {

mlir::RankedTensorType tensorType(llvm::ArrayRef<Expr> shape, mlir::Type element);
Extents shapeOf(mlir::Type tensor);
inline Extents shapeOf(mlir::Value tensor) { return shapeOf(tensor.getType()); }
inline Expr sizeOf(mlir::Value tensor) { return product(shapeOf(tensor)); }
/// For choosing between schedules: a symbolic size counts as a middling one.
int64_t likelySize(const Expr& size);
/// The tensor that a broadcast repeats, or `tensor` itself.
mlir::Value beforeBroadcast(mlir::Value tensor);
int64_t rankOf(mlir::Value tensor);
mlir::Type elementOf(mlir::Value tensor);
/// The stored size of an element; `i1` takes a byte.
int64_t bytesOf(mlir::Type element);

/// The value that leaves others unchanged under `combiner`.
mlir::TypedAttr identityOf(Combiner combiner, mlir::Type element);
/// How many places a window has inside `extent`.
Expr windowCount(const Expr& extent, const Expr& taps, int64_t stride, int64_t dilation);

}  // namespace heddle::graph
