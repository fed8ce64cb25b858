// The numbers of those fields of onnx.proto that are written here.
#pragma once

#include <cstdint>

namespace heddle::ort::field {

namespace model {
inline constexpr uint32_t kIrVersion = 1, kGraph = 7, kOpsetImport = 8;
}
namespace opset {
inline constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace graph {
inline constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12;
}
namespace node {
inline constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5,
                          kDomain = 7;
}
namespace attribute {
inline constexpr uint32_t kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6,
                          kFloats = 7, kInts = 8, kStrings = 9, kType = 20;
}
namespace tensor {
inline constexpr uint32_t kDims = 1, kDataType = 2, kName = 8, kRawData = 9;
}
/// ValueInfoProto, and the messages inside it.
namespace value {
inline constexpr uint32_t kName = 1, kType = 2, kTensorType = 1, kElementType = 1, kShape = 2,
                          kDim = 1, kDimValue = 1, kDimParam = 2;
}

}  // namespace heddle::ort::field
