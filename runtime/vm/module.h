// A verified module, loaded on a device.
#pragma once

#include <memory>

#include "core/module_file.h"
#include "core/status.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Immutable, so any number of instances, threads and contexts share its code and weights.
class Module {
 public:
  /// Checks the checksums and the bytecode, and loads the first executable that `device` can run.
  /// Damage gives kDataLoss. A module is native code: load only those that you trust.
  static Result<std::shared_ptr<const Module>> load(std::shared_ptr<Device> device,
                                                    MappedFile file);

  /// The same module on one more device.
  Result<std::shared_ptr<const Module>> loadOn(std::shared_ptr<Device> device) const {
    return loadFrom(std::move(device), file_);
  }

  const ModuleFile& file() const { return file_; }
  const Reflection& reflection() const { return file_.reflection; }
  const Program& program() const { return file_.program; }

  Device& device() const { return *device_; }
  /// Null if the module has no kernels.
  const Executable* executable() const { return executable_.get(); }
  /// In the device's memory. The host reads them from file().
  std::byte* constants() const { return constants_.get(); }

 private:
  static Result<std::shared_ptr<const Module>> loadFrom(std::shared_ptr<Device> device,
                                                        ModuleFile file);

  std::shared_ptr<Device> device_;
  ModuleFile file_;
  Buffer constants_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace heddle::runtime
