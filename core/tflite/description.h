// What a .tflite model says about itself, in the terms that modules use.
#pragma once

#include "core/base/status.h"
#include "core/module/reflection.h"
#include "core/tflite/model.h"

namespace heddle::tflite {

/// The entry points at their declared shapes: the first subgraph, then those that signatures name.
Result<Reflection> reflectionOf(const Model& model);

std::vector<SubgraphInfo> subgraphsOf(const Model& model);

}  // namespace heddle::tflite
