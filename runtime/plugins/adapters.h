// Presents a plug-in's C tables as the runtime's own interfaces.
#pragma once

#include <memory>
#include <string>

#include "core/abi/plugin.h"
#include "core/base/status.h"
#include "runtime/calls/external_call.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Keeps the code behind a table loaded and initialized.
using PluginLease = std::shared_ptr<const void>;

inline Status fromPluginError(HeddleError error, StatusCode code) {
  return error == nullptr ? Status() : Status(code, error);
}

/// The table, and the strings that it points to, must last as long as the lease.
Result<std::unique_ptr<ExternalCall>> createPluginCall(PluginLease lease, const HeddleOperator& op,
                                                       const CallSite& site);
Result<std::shared_ptr<Device>> openPluginDevice(PluginLease lease, const HeddleDriver& driver);

}  // namespace heddle::runtime
