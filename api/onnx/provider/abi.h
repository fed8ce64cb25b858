// The part of ONNX Runtime's C interface that the provider uses, so that building needs none of its
// headers. Its tables only ever grow, so a function keeps its position.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are ONNX Runtime's.
namespace heddle::ort::abi {

/// The release, 1.23, that brought plug-in providers.
inline constexpr uint32_t kVersion = 23;

struct OrtEpDevice;
struct OrtEpGraphSupportInfo;
struct OrtGraph;
struct OrtHardwareDevice;
struct OrtKernelContext;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtNode;
struct OrtNodeComputeContext;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTypeInfo;
struct OrtValue;
struct OrtValueInfo;

enum OrtErrorCode { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2, ORT_NOT_IMPLEMENTED = 9 };
enum OrtHardwareDeviceType : unsigned { OrtHardwareDeviceType_CPU = 0 };
enum OrtLoggingLevel { ORT_LOGGING_LEVEL_WARNING = 2 };
enum ONNXTensorElementDataType : unsigned {
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED = 0,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING = 8
};
enum OrtOpAttrType : unsigned {
  ORT_OP_ATTR_UNDEFINED = 0,
  ORT_OP_ATTR_INT = 1,
  ORT_OP_ATTR_INTS = 2,
  ORT_OP_ATTR_FLOAT = 3,
  ORT_OP_ATTR_FLOATS = 4,
  ORT_OP_ATTR_STRING = 5,
  ORT_OP_ATTR_STRINGS = 6,
  ORT_OP_ATTR_GRAPH = 7,
  ORT_OP_ATTR_TENSOR = 8,
};

using Table = void (*const*)();

struct OrtApiBase {
  Table (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

struct OrtNodeFusionOptions {
  uint32_t ort_version_supported = kVersion;
  bool drop_constant_initializers;
};

struct OrtNodeComputeInfo {
  uint32_t ort_version_supported = kVersion;
  OrtStatus* (*CreateState)(OrtNodeComputeInfo*, OrtNodeComputeContext*, void**);
  OrtStatus* (*Compute)(OrtNodeComputeInfo*, void*, OrtKernelContext*);
  void (*ReleaseState)(OrtNodeComputeInfo*, void*);
};

struct OrtEp {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const OrtEp*);
  OrtStatus* (*GetCapability)(OrtEp*, const OrtGraph*, OrtEpGraphSupportInfo*);
  OrtStatus* (*Compile)(OrtEp*, const OrtGraph**, const OrtNode**, size_t, OrtNodeComputeInfo**,
                        OrtNode**);
  void (*ReleaseNodeComputeInfos)(OrtEp*, OrtNodeComputeInfo**, size_t);
  void* optional[64];  ///< Null, and with room for those of later releases.
};

struct OrtEpFactory {
  uint32_t ort_version_supported = kVersion;
  const char* (*GetName)(const OrtEpFactory*);
  const char* (*GetVendor)(const OrtEpFactory*);
  OrtStatus* (*GetSupportedDevices)(OrtEpFactory*, const OrtHardwareDevice* const*, size_t,
                                    OrtEpDevice**, size_t, size_t*);
  OrtStatus* (*CreateEp)(OrtEpFactory*, const OrtHardwareDevice* const*,
                         const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions*,
                         const OrtLogger*, OrtEp**);
  void (*ReleaseEp)(OrtEpFactory*, OrtEp*);
  uint32_t (*GetVendorId)(const OrtEpFactory*);
  const char* (*GetVersion)(const OrtEpFactory*);
  void* forCompiledModelsAndAllocators[3];
  OrtStatus* (*CreateDataTransfer)(OrtEpFactory*, void**);
  bool (*IsStreamAware)(const OrtEpFactory*);
  void* optional[64];
};

// Each row is a position in OrtApi, a name, the result and the parameters.
// clang-format off
#define HEDDLE_ORT_API(F)                                                                          \
  F(0, CreateStatus, OrtStatus*, OrtErrorCode, const char*)                                        \
  F(2, GetErrorMessage, const char*, const OrtStatus*)                                             \
  F(51, GetTensorMutableData, OrtStatus*, OrtValue*, void**)                                       \
  F(55, CastTypeInfoToTensorInfo, OrtStatus*, const OrtTypeInfo*,                                  \
    const OrtTensorTypeAndShapeInfo**)                                                             \
  F(60, GetTensorElementType, OrtStatus*, const OrtTensorTypeAndShapeInfo*,                        \
    ONNXTensorElementDataType*)                                                                    \
  F(61, GetDimensionsCount, OrtStatus*, const OrtTensorTypeAndShapeInfo*, size_t*)                 \
  F(62, GetDimensions, OrtStatus*, const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)             \
  F(63, GetSymbolicDimensions, OrtStatus*, const OrtTensorTypeAndShapeInfo*, const char**, size_t) \
  F(65, GetTensorTypeAndShape, OrtStatus*, const OrtValue*, OrtTensorTypeAndShapeInfo**)           \
  F(90, KernelContext_GetInput, OrtStatus*, const OrtKernelContext*, size_t, const OrtValue**)     \
  F(91, KernelContext_GetOutput, OrtStatus*, OrtKernelContext*, size_t, const int64_t*, size_t,    \
    OrtValue**)                                                                                    \
  F(93, ReleaseStatus, void, OrtStatus*)                                                           \
  F(96, ReleaseValue, void, OrtValue*)                                                             \
  F(99, ReleaseTensorTypeAndShapeInfo, void, OrtTensorTypeAndShapeInfo*)                           \
  F(247, Logger_LogMessage, OrtStatus*, const OrtLogger*, OrtLoggingLevel, const char*,            \
    const char*, int, const char*)                                                                 \
  F(272, ReadOpAttr, OrtStatus*, const OrtOpAttr*, OrtOpAttrType, void*, size_t, size_t*)          \
  F(289, GetValueInfoName, OrtStatus*, const OrtValueInfo*, const char**)                          \
  F(290, GetValueInfoTypeInfo, OrtStatus*, const OrtValueInfo*, const OrtTypeInfo**)               \
  F(298, GetKeyValuePairs, void, const OrtKeyValuePairs*, const char* const**,                     \
    const char* const**, size_t*)                                                                  \
  F(300, ReleaseKeyValuePairs, void, OrtKeyValuePairs*)                                            \
  F(307, HardwareDevice_Type, OrtHardwareDeviceType, const OrtHardwareDevice*)                     \
  F(317, GetEpApi, Table)                                                                          \
  F(318, GetTensorSizeInBytes, OrtStatus*, const OrtValue*, size_t*)                               \
  F(326, ValueInfo_GetInitializerValue, OrtStatus*, const OrtValueInfo*, const OrtValue**)         \
  F(331, ValueInfo_IsConstantInitializer, OrtStatus*, const OrtValueInfo*, bool*)                  \
  F(332, ValueInfo_IsFromOuterScope, OrtStatus*, const OrtValueInfo*, bool*)                       \
  F(334, Graph_GetModelPath, OrtStatus*, const OrtGraph*, const char**)                            \
  F(336, Graph_GetNumOperatorSets, OrtStatus*, const OrtGraph*, size_t*)                           \
  F(337, Graph_GetOperatorSets, OrtStatus*, const OrtGraph*, const char**, int64_t*, size_t)       \
  F(338, Graph_GetNumInputs, OrtStatus*, const OrtGraph*, size_t*)                                 \
  F(339, Graph_GetInputs, OrtStatus*, const OrtGraph*, const OrtValueInfo**, size_t)               \
  F(340, Graph_GetNumOutputs, OrtStatus*, const OrtGraph*, size_t*)                                \
  F(341, Graph_GetOutputs, OrtStatus*, const OrtGraph*, const OrtValueInfo**, size_t)              \
  F(344, Graph_GetNumNodes, OrtStatus*, const OrtGraph*, size_t*)                                  \
  F(345, Graph_GetNodes, OrtStatus*, const OrtGraph*, const OrtNode**, size_t)                     \
  F(346, Graph_GetParentNode, OrtStatus*, const OrtGraph*, const OrtNode**)                        \
  F(349, Node_GetName, OrtStatus*, const OrtNode*, const char**)                                   \
  F(350, Node_GetOperatorType, OrtStatus*, const OrtNode*, const char**)                           \
  F(351, Node_GetDomain, OrtStatus*, const OrtNode*, const char**)                                 \
  F(352, Node_GetSinceVersion, OrtStatus*, const OrtNode*, int*)                                   \
  F(353, Node_GetNumInputs, OrtStatus*, const OrtNode*, size_t*)                                   \
  F(354, Node_GetInputs, OrtStatus*, const OrtNode*, const OrtValueInfo**, size_t)                 \
  F(355, Node_GetNumOutputs, OrtStatus*, const OrtNode*, size_t*)                                  \
  F(356, Node_GetOutputs, OrtStatus*, const OrtNode*, const OrtValueInfo**, size_t)                \
  F(357, Node_GetNumImplicitInputs, OrtStatus*, const OrtNode*, size_t*)                           \
  F(358, Node_GetImplicitInputs, OrtStatus*, const OrtNode*, const OrtValueInfo**, size_t)         \
  F(359, Node_GetNumAttributes, OrtStatus*, const OrtNode*, size_t*)                               \
  F(360, Node_GetAttributes, OrtStatus*, const OrtNode*, const OrtOpAttr**, size_t)                \
  F(362, OpAttr_GetTensorAttributeAsOrtValue, OrtStatus*, const OrtOpAttr*, OrtValue**)            \
  F(363, OpAttr_GetType, OrtStatus*, const OrtOpAttr*, OrtOpAttrType*)                             \
  F(364, OpAttr_GetName, OrtStatus*, const OrtOpAttr*, const char**)                               \
  F(365, Node_GetNumSubgraphs, OrtStatus*, const OrtNode*, size_t*)                                \
  F(366, Node_GetSubgraphs, OrtStatus*, const OrtNode*, const OrtGraph**, size_t, const char**)    \
  F(368, Node_GetEpName, OrtStatus*, const OrtNode*, const char**)                                 \
  F(378, GetTensorData, OrtStatus*, const OrtValue*, const void**)                                 \
  F(379, GetSessionOptionsConfigEntries, OrtStatus*, const OrtSessionOptions*, OrtKeyValuePairs**)

// Those of OrtApi that came with 1.24.
#define HEDDLE_ORT_API_24(F) \
  F(390, TensorTypeAndShape_HasShape, bool, const OrtTensorTypeAndShapeInfo*)

#define HEDDLE_ORT_EP_API(F)                                                                       \
  F(0, CreateEpDevice, OrtStatus*, OrtEpFactory*, const OrtHardwareDevice*,                        \
    const OrtKeyValuePairs*, const OrtKeyValuePairs*, OrtEpDevice**)                               \
  F(2, EpGraphSupportInfo_AddNodesToFuse, OrtStatus*, OrtEpGraphSupportInfo*,                      \
    const OrtNode* const*, size_t, const OrtNodeFusionOptions*)
// clang-format on

/// The functions of the ONNX Runtime that loaded the provider. Those that it lacks are null.
struct Functions {
#define HEDDLE_DECLARE(position, name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  HEDDLE_ORT_API(HEDDLE_DECLARE)
  HEDDLE_ORT_API_24(HEDDLE_DECLARE)
  HEDDLE_ORT_EP_API(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
};

}  // namespace heddle::ort::abi
// NOLINTEND(readability-identifier-naming)
