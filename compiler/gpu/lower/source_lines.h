// PTX's `.loc` and `.file`, by which the emulator and NVIDIA's tools name a user's line.
#pragma once

#include <string>

#include "mlir/IR/Location.h"

namespace heddle::gpu {

/// `text` with `?` for all that could end a string or a comment, or that is not printable ASCII.
std::string plainText(llvm::StringRef text);

/// A `.loc` to put before inline PTX, or nothing if the location is in no file. Kernels are written
/// apart, so it still holds the file's name.
std::string sourceLineDirective(mlir::Location location);

/// Replaces those names with numbers, which it declares at the end.
void numberSourceFiles(std::string& ptx);

}  // namespace heddle::gpu
