// Tensors that pass between a program and its caller in another form than the graph has them in.
#pragma once

#include "compiler/tflite/ranks.h"

namespace heddle::import {

/// Elements under 8 bits are packed into a column of bytes, and need fixed sizes.
Result<mlir::Type> portType(mlir::MLIRContext* context, const TensorInfo& port, Extents shape);
Value fromPort(Builder& b, const TensorInfo& port, Value argument);

/// Completes `entry`'s outputs: the shapes of packed ones, and after all others, the rank of each
/// that has more than one. A symbolic variant comes second, and must fit them as they are.
Result<Values> toPorts(Builder& b, int& nextSymbol, EntryPoint& entry, ArrayRef<Ranked> results,
                       bool isSymbolic);

}  // namespace heddle::import
