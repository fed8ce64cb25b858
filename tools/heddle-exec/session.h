// One run of an MLIR program, from its text to the end of its shutdown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/base/options.h"
#include "compiler/jit/program.h"
#include "core/base/status.h"
#include "tools/files/array.h"

namespace heddle::exec {

struct Job {
  std::string path = "-";
  jit::ProgramOptions program;
  std::string entry = "main";
  /// "void", or a scalar type that the entry function must return. Empty accepts any results.
  std::string resultType;
  std::vector<files::Array> arguments;
  std::vector<std::string> plugins;
  std::vector<std::string> libraries;  ///< Plug-ins or not.
  int threads = 1;
  loader::Options cache;  ///< Only says where modules are kept, and what compiles them.
  int optimizationLevel = 2;
  std::string objectPath;  ///< Where to write the object file, if anywhere.
};

struct Outcome {
  std::vector<jit::ResultType> types;
  std::vector<files::Array> results;
  std::optional<int> exitCode;  ///< If the program called exit, which leaves it without results.
};

/// By the time that this returns, with or without a failure, every task has ended, every library
/// has been shut down, and all code is unloaded. A failure's message is ready to print.
Result<Outcome> run(const Job& job);

}  // namespace heddle::exec
