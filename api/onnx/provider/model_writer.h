// Turns a partition back into an ONNX file, so that it takes the same way as any other model.
#pragma once

#include "api/onnx/provider/partitions.h"

namespace heddle::ort {

/// The same partition always gives the same bytes, and so finds its module in the cache.
std::string modelOf(const Host& host, const abi::OrtGraph* graph, const Partition& partition);

}  // namespace heddle::ort
