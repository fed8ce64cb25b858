// The operators that run in the runtime, because they cannot be made of primitives.
#pragma once

#include "runtime/calls/external_call.h"

namespace heddle::runtime {

/// A resolver for one instance, whose calls share state such as hash tables. Reusing it for that
/// instance's successor keeps that state. It asks `first`, if given, before the built-in calls.
/// Random operators with no seed draw from `entropy` unless it is 0, so that ranks can draw alike.
CallResolver builtinCalls(CallResolver first = nullptr, uint64_t entropy = 0);

}  // namespace heddle::runtime
