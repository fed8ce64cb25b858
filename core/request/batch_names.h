// What the compiler calls the signatures that CompileOptions::batches asks for, and their ports.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle {

/// Its inputs and outputs are those of `decode`, with the sequences along a new first axis. But a
/// state, which is an input that is also an output, has a port for each sequence, and so has an
/// input of one element, which a GPU's host can then check by itself.
inline std::string batchKey(std::string_view decode, int64_t sequences) {
  return fmt::format("{} x{}", decode, sequences);
}

inline std::string portName(std::string_view port, int64_t sequence) {
  return fmt::format("{} #{}", port, sequence);
}

/// The port of `decode` that one of a batch stands for.
inline std::string_view singleName(std::string_view port) {
  return port.substr(0, port.rfind(" #"));
}

}  // namespace heddle
