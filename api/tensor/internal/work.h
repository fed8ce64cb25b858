// Estimates of what a static function costs. They use no clock, so every run decides alike.
#pragma once

#include "core/flat/function.h"

namespace heddle::tensor::internal {

/// In elements that one thread computes.
double workOf(const flat::Function& function, const flat::Node& node);

/// Whether a run takes less time than waking a thread does.
bool isBrief(const flat::Function& function);

/// How many calls on a symbolic module lose about as much time as compiling a static one takes.
int64_t callsToRepayCompiling(const flat::Function& function);

}  // namespace heddle::tensor::internal
