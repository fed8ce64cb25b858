// What the compiler calls the signatures that CompileOptions::batches asks for, and their ports.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle {

/// Its inputs and outputs are those of `decode`, with the sequences along a new first axis. But a
/// state, which is an input that is also an output, has a port for each sequence.
inline std::string batchKey(std::string_view decode, int64_t sequences) {
  return fmt::format("{} x{}", decode, sequences);
}

inline std::string stateName(std::string_view state, int64_t sequence) {
  return fmt::format("{} #{}", state, sequence);
}

}  // namespace heddle
