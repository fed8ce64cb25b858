// The options that users set, each defined once for the command line, the environment, C and
// Python.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/request/compile_request.h"
#include "core/sharding/mesh.h"

namespace heddle::loader {

struct Options {
  /// 0 stands for every core. If unset, the interface in use chooses.
  std::optional<int> threads;
  std::string device = "cpu";
  std::string target = "host";
  Precision precision = Precision::kF32;
  std::string tune;
  bool exact = false;
  bool optimize = true;
  std::string cacheDir;  ///< Empty for the user's cache folder.
  uint64_t cacheBytes = uint64_t{4} << 30;
  std::string compiler;  ///< Empty for the one installed with this code.
  std::vector<std::string> plugins;
  std::string trace;

  std::optional<Mesh> mesh;         ///< With the driver of `device`.
  std::vector<std::string> shards;  ///< Each TENSOR=LAYOUT.
  bool strictSharding = false;
  int microBatches = 0;
  uint64_t deviceMemory = 0;
  int devicesPerRank = 0;
  double timeout = 60;      ///< In seconds.
  std::optional<bool> mpi;  ///< If unset, it depends on how the process was started.

  /// The names of those that were set, which may be to their defaults.
  std::set<std::string, std::less<>> given;

  /// The defaults, then each HEDDLE_* variable that is not empty, then `settings`. If none of
  /// them names a device, a GPU target implies "cuda". Fails if the options contradict each other.
  using Settings = std::vector<std::pair<std::string, std::string>>;
  static Result<Options> resolve(const Settings& settings = {},
                                 std::string_view defaultDevice = "cpu");

  bool wantsGpu() const { return device == "cuda" || device.starts_with("cuda:"); }

  /// Takes "cache-dir" or "cache_dir".
  Status set(std::string_view name, std::string_view value);
};

struct OptionSpec {
  std::string_view name;
  std::string_view placeholder;  ///< What help calls the value; empty for a switch.
  std::string_view help;
  Status (*parse)(std::string_view value, Options& options);
  /// Unless 0, a flag may be repeated, and stands for its values with this between them.
  char separator = 0;

  /// Such as "HEDDLE_CACHE_DIR".
  std::string variable() const;
};

std::span<const OptionSpec> optionSpecs();

/// Whether a program that opens models may be handed a module, which is native code, instead.
Result<bool> modulesAllowed();

}  // namespace heddle::loader
