// A sharded module behind the interface of one device.
#pragma once

#include <memory>

#include "runtime/collectives/world.h"
#include "runtime/vm/instance.h"

namespace heddle::runtime {

/// Every rank passes the same whole tensors in host memory, and gets the same whole tensors back.
/// All ranks of the world make each call that resizes, invokes, resets or copies state, and all
/// fail if one does. `variable` gives memory only for TFLite's variable tensors.
Result<std::unique_ptr<Instance>> createWholeInstance(std::shared_ptr<World> world,
                                                      std::shared_ptr<const Module> module,
                                                      const CallResolver& resolver);

}  // namespace heddle::runtime
