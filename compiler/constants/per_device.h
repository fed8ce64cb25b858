// Known values that differ between the devices of a mesh, such as blocks of weights. They are
// slices whose starts use the device symbol, and whatever is computed from those.
#pragma once

#include "compiler/constants/constants.h"

namespace heddle::graph {

/// On a function: the positions of the devices whose constants are to be computed.
inline constexpr llvm::StringLiteral kLocalDevicesAttr = "heddle.local_devices";

/// Whether a value that `ConstantAnalysis::isKnown` depends on the device.
bool differsByDevice(mlir::Value value);

/// Computes a known value for the local devices of its function, once for each distinct content.
/// `visit` gets that, and the indices among the local devices of those that have it.
void evaluatePerDevice(mlir::Value value,
                       llvm::function_ref<void(const HostTensor&, llvm::ArrayRef<size_t>)> visit);

}  // namespace heddle::graph
