// The last stage: from functions of dispatches to a module file.
#pragma once

#include <map>
#include <vector>

#include "core/module/module_file.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::emit {

/// For a program that comes with no reflection. Makes each public function an entry point and a
/// signature of its own name, with "main" first, and marks it with `heddle.entry`.
Result<Reflection> describeFunctions(mlir::ModuleOp program);

/// Writes the module to `fd`. Each function with `heddle.entry = N` becomes a variant of entry
/// point N; those with static shapes are tried first. `details.steps` is filled in here.
/// `source` is the file that weights point into, if any, whose pages are let go once they are read.
/// `refusals` names the entry points that have no function, and `options` is Program::options.
Status emitModule(mlir::ModuleOp program, const Reflection& reflection, ModuleDetails details,
                  const std::vector<ExecutableImage>& executables, int fd,
                  const MappedFile& source = {}, const std::map<size_t, std::string>& refusals = {},
                  std::vector<std::string> options = {});

}  // namespace heddle::emit
