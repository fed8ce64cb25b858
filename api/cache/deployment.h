// Modules that `heddle compile --to-cache` leaves in place of a compilation.
#pragma once

#include "api/cache/load_request.h"
#include "core/base/hash.h"

namespace heddle::loader {

/// Stores `module` as the compilation of the model whose hash is `content`.
Status deploy(const Digest& content, const LoadRequest& request, Bytes module);

/// Names that module. It depends on neither the build nor the CPU, and is the same in every
/// release.
Digest deploymentKey(const Digest& content, const LoadRequest& request);

/// The options that are no part of the name are for the caller to check.
Result<Descriptor> findDeployed(const Digest& content, const LoadRequest& request);

}  // namespace heddle::loader
