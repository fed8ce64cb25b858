// A verified module, loaded on a device.
#pragma once

#include <memory>

#include "core/base/status.h"
#include "core/module/module_file.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Immutable, so any number of instances, threads and contexts share its code and weights.
class Module {
 public:
  /// Checks the checksums and the bytecode, and loads the first executable that `device` can run.
  /// Damage gives kDataLoss. A module is native code: load only those that you trust.
  static Result<std::shared_ptr<const Module>> load(std::shared_ptr<Device> device,
                                                    MappedFile file);
  static Result<std::shared_ptr<const Module>> load(std::shared_ptr<Device> device,
                                                    ModuleFile contents);

  /// The same module for one device of one of its meshes.
  Result<std::shared_ptr<const Module>> loadFor(std::shared_ptr<Device> device, uint32_t mesh,
                                                int32_t position) const;
  /// Whether it can run as any device of its meshes. If not, the device has memory of its own, and
  /// only loadFor puts constants there: those of the one device.
  bool suitsEveryPosition() const { return suitsEveryPosition_; }

  const ModuleFile& file() const { return file_; }
  const Reflection& reflection() const { return file_.reflection; }
  const Program& program() const { return file_.program; }

  Device& device() const { return *device_; }
  /// Null if the module has no kernels.
  const Executable* executable() const { return executable_.get(); }
  /// In the device's memory. The host reads them from file().
  std::byte* constants() const { return constants_.get(); }
  size_t constantBytes() const { return constantBytes_; }

 private:
  static Result<std::shared_ptr<Module>> loadFrom(std::shared_ptr<Device> device, ModuleFile file);
  Status importConstants();

  std::shared_ptr<Device> device_;
  ModuleFile file_;
  bool suitsEveryPosition_ = true;
  std::vector<std::byte> ownConstants_;  ///< What file_.constants views, if it was cut down.
  Buffer constants_;
  size_t constantBytes_ = 0;
  std::unique_ptr<Executable> executable_;
};

}  // namespace heddle::runtime
