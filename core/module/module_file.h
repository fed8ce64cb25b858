// Reads and writes the `.heddle` container. docs/internals/module-format.md describes it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/base/status.h"
#include "core/module/program.h"
#include "core/module/reflection.h"

namespace heddle {

inline constexpr uint32_t kModuleFormatVersion = 1;

/// Every section and every constant starts at a multiple of this.
inline constexpr uint64_t kModuleAlignment = 64;

/// Whether `bytes` start as a module does.
bool looksLikeModule(Bytes bytes);

/// The kernels, as native code for one device.
struct ExecutableImage {
  std::string driver;  ///< Such as "cpu".
  std::string target;  ///< In that driver's terms; for the CPU, a CpuTarget's name.
  Bytes code;
};

/// A module whose structure and checksums are sound. Its views point into `file`.
struct ModuleFile {
  MappedFile file;
  Reflection reflection;
  Program program;
  std::vector<ExecutableImage> executables;  ///< Alternatives, best first.
  Bytes constants;
  Bytes encodedDetails;

  /// Damage gives kDataLoss; another format version gives kUnsupported. Checking the constants
  /// is most of the work.
  static Result<ModuleFile> read(MappedFile file, bool checksConstants = true);

  Result<ModuleDetails> details() const;
};

/// Streams a module to a descriptor, constants first, so that they are never all in memory.
class ModuleWriter {
 public:
  explicit ModuleWriter(int fd);

  /// Returns the constant's offset among the constants.
  Result<uint64_t> addConstant(Bytes bytes);

  /// Says that most runs read none of the constants that follow, so a load need not keep them.
  void beginColdConstants();

  Status finish(const Reflection& reflection, const Program& program,
                const std::vector<ExecutableImage>& executables, const ModuleDetails& details);

 private:
  Status append(Bytes bytes);
  /// Returns the zeros that it added to reach the alignment.
  Result<Bytes> appendPadded(Bytes bytes);

  int fd_;
  uint64_t position_;
  std::vector<std::byte> pending_;
  Hasher constantsChecksum_;
  uint64_t hotEnd_ = UINT64_MAX;
};

}  // namespace heddle
