// Loads a module that was compiled beforehand, and so perhaps with other options than are in force.
#pragma once

#include "api/cache/load_request.h"
#include "core/module/module_file.h"
#include "runtime/devices/device.h"

namespace heddle::loader {

/// Takes the request's target from a module for several. If `isExposed`, others may write to the
/// file, so the module runs from a copy.
Result<MappedFile> selectModule(const MappedFile& file, const LoadRequest& request, bool isExposed);

/// Fails, naming the option, unless `module` was compiled as the request asks. A module that is too
/// old to say gets a warning.
Status checkOptions(const ModuleFile& module, const LoadRequest& request,
                    const runtime::Device* device = nullptr);

}  // namespace heddle::loader
