#pragma once

#include "core/module/module_file.h"

namespace heddle {

/// Makes a module of a program that is lowered to dispatches of `kernels` already. Functions whose
/// names start with "main" are variants of one entry point.
Result<MappedFile> emitText(const std::string& text, const ExecutableImage& kernels);

}  // namespace heddle
