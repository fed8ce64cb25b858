// Loads a module that was compiled beforehand, and so perhaps with other options than are in force.
#pragma once

#include "api/cache/load_request.h"
#include "core/module/module_file.h"
#include "runtime/devices/device.h"

namespace heddle::loader {

/// Takes the request's target from a module for several.
Result<Bytes> selectModule(Bytes file, const LoadRequest& request);

/// Writes `part` of the file to `output`, and maps that. The file's own pages are let go as they
/// are copied, so that both are never resident.
Result<MappedFile> copyOut(const MappedFile& file, Bytes part, int output);

/// Whether it is part of a read-only image. Neither a file's mode nor a read-only mount of a folder
/// stops everyone from writing to it.
bool isImmutable(int file);

/// Fails, naming the option, unless `module` was compiled as the request asks. A module that is too
/// old to say gets a warning, unless the caller can compile another.
Status checkOptions(const ModuleFile& module, const LoadRequest& request,
                    const runtime::Device* device = nullptr, bool canCompile = false);

}  // namespace heddle::loader
