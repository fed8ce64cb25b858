/* LiteRT's C API for compiled models. The headers in litert/c/ all stand for this one.
 *
 * A function that fails also writes the cause to standard error. libLiteRt.so exports LiteRT's
 * other functions too, which return kLiteRtStatusErrorUnsupported. Every layout and number is the
 * ABI's. */
#ifndef HEDDLE_LITERT_H_
#define HEDDLE_LITERT_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "litert/c/litert_op_code.h"

#ifdef __cplusplus
#define LITERT_CAPI_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define LITERT_CAPI_EXPORT __attribute__((visibility("default")))
#endif

/* clang-format off */
#define HEDDLE_LITERT_HANDLE(name) typedef struct LiteRt##name##T* LiteRt##name
HEDDLE_LITERT_HANDLE(Accelerator);
HEDDLE_LITERT_HANDLE(CompiledModel);
HEDDLE_LITERT_HANDLE(Environment);
HEDDLE_LITERT_HANDLE(EnvironmentOptions);
HEDDLE_LITERT_HANDLE(Model);
HEDDLE_LITERT_HANDLE(Op);
HEDDLE_LITERT_HANDLE(OpaqueOptions);
HEDDLE_LITERT_HANDLE(Options);
HEDDLE_LITERT_HANDLE(Signature);
HEDDLE_LITERT_HANDLE(Subgraph);
HEDDLE_LITERT_HANDLE(Tensor);
HEDDLE_LITERT_HANDLE(TensorBuffer);
HEDDLE_LITERT_HANDLE(TensorBufferRequirements);
HEDDLE_LITERT_HANDLE(Weights);
typedef struct LiteRtSchedulingInfo LiteRtSchedulingInfo;
typedef size_t LiteRtParamIndex;

typedef enum {
  kLiteRtStatusOk, kLiteRtStatusErrorInvalidArgument, kLiteRtStatusErrorMemoryAllocationFailure,
  kLiteRtStatusErrorRuntimeFailure, kLiteRtStatusErrorMissingInputTensor,
  kLiteRtStatusErrorUnsupported, kLiteRtStatusErrorNotFound, kLiteRtStatusErrorTimeoutExpired,
  kLiteRtStatusErrorWrongVersion, kLiteRtStatusErrorUnknown, kLiteRtStatusErrorAlreadyExists,
  kLiteRtStatusCancelled = 100,
  kLiteRtStatusErrorFileIO = 500, kLiteRtStatusErrorInvalidFlatbuffer,
  kLiteRtStatusErrorDynamicLoading, kLiteRtStatusErrorSerialization, kLiteRtStatusErrorCompilation,
  kLiteRtStatusErrorIndexOOB = 1000, kLiteRtStatusErrorInvalidIrType
} LiteRtStatus;

typedef enum {
  kLiteRtHwAcceleratorNone = 0, kLiteRtHwAcceleratorCpu = 1, kLiteRtHwAcceleratorGpu = 2,
  kLiteRtHwAcceleratorNpu = 4
} LiteRtHwAccelerators;
typedef int LiteRtHwAcceleratorSet;

/* Types. The element types have TfLiteType's numbers. */

typedef enum {
  kLiteRtElementTypeNone, kLiteRtElementTypeFloat32, kLiteRtElementTypeInt32,
  kLiteRtElementTypeUInt8, kLiteRtElementTypeInt64, kLiteRtElementTypeTfString,
  kLiteRtElementTypeBool, kLiteRtElementTypeInt16, kLiteRtElementTypeComplex64,
  kLiteRtElementTypeInt8, kLiteRtElementTypeFloat16, kLiteRtElementTypeFloat64,
  kLiteRtElementTypeComplex128, kLiteRtElementTypeUInt64, kLiteRtElementTypeTfResource,
  kLiteRtElementTypeTfVariant, kLiteRtElementTypeUInt32, kLiteRtElementTypeUInt16,
  kLiteRtElementTypeInt4, kLiteRtElementTypeBFloat16, kLiteRtElementTypeInt2,
  kLiteRtElementTypeUInt4, kLiteRtElementTypeFloat8E4M3FN, kLiteRtElementTypeFloat8E5M2
} LiteRtElementType;

#define LITERT_TENSOR_MAX_RANK 8
typedef struct {
  unsigned int rank : 7;
  unsigned int has_strides : 1;
  int32_t dimensions[LITERT_TENSOR_MAX_RANK];
  uint32_t strides[LITERT_TENSOR_MAX_RANK]; /* In elements. Runs take only dense ones. */
} LiteRtLayout;

typedef enum { kLiteRtRankedTensorType, kLiteRtUnrankedTensorType } LiteRtTensorTypeId;
typedef struct { LiteRtElementType element_type; LiteRtLayout layout; } LiteRtRankedTensorType;
typedef struct { LiteRtElementType element_type; } LiteRtUnrankedTensorType;

typedef enum {
  kLiteRtQuantizationNone, kLiteRtQuantizationPerTensor, kLiteRtQuantizationPerChannel,
  kLiteRtQuantizationBlockWise
} LiteRtQuantizationTypeId;
typedef struct { float scale; int64_t zero_point; } LiteRtQuantizationPerTensor;
typedef struct {
  int32_t quantized_dimension; uint64_t num_channels; float* scales; int64_t* zero_points;
} LiteRtQuantizationPerChannel;
typedef struct { LiteRtTensor scales, zero_points; int32_t block_size; } LiteRtQuantizationBlockWise;
typedef struct { LiteRtOp op; LiteRtParamIndex op_output_index; } LiteRtTensorDefiningOp;

/* Options */

typedef enum {
  kLiteRtAnyTypeNone, kLiteRtAnyTypeBool, kLiteRtAnyTypeInt, kLiteRtAnyTypeReal,
  kLiteRtAnyTypeString = 8, kLiteRtAnyTypeVoidPtr
} LiteRtAnyType;
typedef struct {
  LiteRtAnyType type;
  __extension__ union {
    bool bool_value; int64_t int_value; double real_value; const char* str_value;
    const void* ptr_value;
  };
} LiteRtAny;

/* An environment keeps any of LiteRT's tags, and acts on the cache's folder. */
typedef enum {
  kLiteRtEnvOptionTagCompilerPluginLibraryDir = 0, kLiteRtEnvOptionTagDispatchLibraryDir = 1,
  kLiteRtEnvOptionTagMagicNumberConfigs = 16, kLiteRtEnvOptionTagCompilerCacheDir = 18,
  kLiteRtEnvOptionTagRuntimeLibraryDir = 22, kLiteRtEnvOptionTagAutoRegisterAccelerators = 24,
  kLiteRtEnvOptionTagMinLoggerSeverity = 25, kLiteRtEnvOptionTagNull = 255
} LiteRtEnvOptionTag;
typedef struct { LiteRtEnvOptionTag tag; LiteRtAny value; } LiteRtEnvOption;

typedef uint64_t (*LiteRtOpaqueOptionsHashFunc)(const void* payload);

typedef struct {
  LiteRtStatus (*Init)(void* user_data, const void* options, size_t size);
  LiteRtStatus (*GetOutputLayouts)(void* user_data, size_t input_count, const LiteRtLayout* inputs,
                                   size_t output_count, LiteRtLayout* outputs);
  LiteRtStatus (*Run)(void* user_data, size_t input_count, const LiteRtTensorBuffer* inputs,
                      size_t output_count, LiteRtTensorBuffer* outputs);
  LiteRtStatus (*Destroy)(void* user_data);
} LiteRtCustomOpKernel;

/* Buffers. All are in the host's memory. */

#define LITERT_HOST_MEMORY_BUFFER_ALIGNMENT 64
typedef enum {
  kLiteRtTensorBufferTypeUnknown, kLiteRtTensorBufferTypeHostMemory,
  kLiteRtTensorBufferTypeUserCustomBufferEnd = 199
} LiteRtTensorBufferType;
typedef enum {
  kLiteRtTensorBufferLockModeRead, kLiteRtTensorBufferLockModeWrite,
  kLiteRtTensorBufferLockModeReadWrite
} LiteRtTensorBufferLockMode;
typedef void (*LiteRtHostMemoryDeallocator)(void* memory);
/* clang-format on */

#define HEDDLE_LITERT_CALL LITERT_CAPI_EXPORT LiteRtStatus

/* Environments and options. HeddleLiteRtOptionsSet takes Heddle's own, by their names. */

LITERT_CAPI_EXPORT const char* LiteRtGetStatusString(LiteRtStatus status);
HEDDLE_LITERT_CALL LiteRtCreateEnvironment(int count, const LiteRtEnvOption*, LiteRtEnvironment*);
LITERT_CAPI_EXPORT void LiteRtDestroyEnvironment(LiteRtEnvironment);
HEDDLE_LITERT_CALL LiteRtAddEnvironmentOptions(LiteRtEnvironment, int count, const LiteRtEnvOption*,
                                               bool overwrite);
HEDDLE_LITERT_CALL LiteRtGetEnvironmentOptions(LiteRtEnvironment, LiteRtEnvironmentOptions*);
HEDDLE_LITERT_CALL LiteRtGetEnvironmentOptionsValue(LiteRtEnvironmentOptions,
                                                    LiteRtEnvOptionTag tag, LiteRtAny* value);
LITERT_CAPI_EXPORT void LiteRtEnvironmentHasGpuEnvironment(LiteRtEnvironment, bool* has);
HEDDLE_LITERT_CALL LiteRtEnvironmentSupportsAhwbClInterop(LiteRtEnvironment, bool* does);
HEDDLE_LITERT_CALL LiteRtEnvironmentSupportsAhwbGlInterop(LiteRtEnvironment, bool* does);
HEDDLE_LITERT_CALL LiteRtEnvironmentSupportsClGlInterop(LiteRtEnvironment, bool* does);
HEDDLE_LITERT_CALL LiteRtEnvironmentSupportsFP16(LiteRtEnvironment, bool* does);
HEDDLE_LITERT_CALL LiteRtGetNumAccelerators(LiteRtEnvironment, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetAccelerator(LiteRtEnvironment, LiteRtParamIndex index,
                                        LiteRtAccelerator*);
HEDDLE_LITERT_CALL LiteRtGetAcceleratorName(LiteRtAccelerator, const char** name);
HEDDLE_LITERT_CALL LiteRtGetAcceleratorHardwareSupport(LiteRtAccelerator,
                                                       LiteRtHwAcceleratorSet* hardware);
HEDDLE_LITERT_CALL LiteRtCreateOptions(LiteRtOptions*);
LITERT_CAPI_EXPORT void LiteRtDestroyOptions(LiteRtOptions);
HEDDLE_LITERT_CALL HeddleLiteRtOptionsSet(LiteRtOptions, const char* name, const char* value);
HEDDLE_LITERT_CALL LiteRtSetOptionsHardwareAccelerators(LiteRtOptions,
                                                        LiteRtHwAcceleratorSet accelerators);
HEDDLE_LITERT_CALL LiteRtGetOptionsHardwareAccelerators(LiteRtOptions,
                                                        LiteRtHwAcceleratorSet* accelerators);
HEDDLE_LITERT_CALL LiteRtAddOpaqueOptions(LiteRtOptions, LiteRtOpaqueOptions taken);
HEDDLE_LITERT_CALL LiteRtGetOpaqueOptions(LiteRtOptions, LiteRtOpaqueOptions*);
HEDDLE_LITERT_CALL LiteRtAddCustomOpKernelOption(LiteRtOptions, const char* name, int version,
                                                 const LiteRtCustomOpKernel* kernel,
                                                 void* user_data);
HEDDLE_LITERT_CALL LiteRtAddExternalTensorBinding(LiteRtOptions, const char* signature,
                                                  const char* input, void* data, int size);
HEDDLE_LITERT_CALL LiteRtCreateOpaqueOptions(const char* identifier, void* payload,
                                             void (*destroy)(void*), LiteRtOpaqueOptions*);
LITERT_CAPI_EXPORT void LiteRtDestroyOpaqueOptions(LiteRtOpaqueOptions);
HEDDLE_LITERT_CALL LiteRtGetOpaqueOptionsIdentifier(LiteRtOpaqueOptions, const char** identifier);
HEDDLE_LITERT_CALL LiteRtGetOpaqueOptionsData(LiteRtOpaqueOptions, void** payload);
HEDDLE_LITERT_CALL LiteRtFindOpaqueOptionsData(LiteRtOpaqueOptions, const char* identifier,
                                               void** payload);
HEDDLE_LITERT_CALL LiteRtGetNextOpaqueOptions(LiteRtOpaqueOptions*);
HEDDLE_LITERT_CALL LiteRtAppendOpaqueOptions(LiteRtOpaqueOptions*, LiteRtOpaqueOptions taken);
HEDDLE_LITERT_CALL LiteRtPopOpaqueOptions(LiteRtOpaqueOptions*);
HEDDLE_LITERT_CALL LiteRtSetOpaqueOptionsHash(LiteRtOpaqueOptions,
                                              LiteRtOpaqueOptionsHashFunc function);
HEDDLE_LITERT_CALL LiteRtGetOpaqueOptionsHash(LiteRtOpaqueOptions, uint64_t* hash);

/* Models */

HEDDLE_LITERT_CALL LiteRtCreateModelFromFile(LiteRtEnvironment, const char* path, LiteRtModel*);
HEDDLE_LITERT_CALL LiteRtCreateModelFromBuffer(LiteRtEnvironment, const void* data, size_t size,
                                               LiteRtModel*);
HEDDLE_LITERT_CALL LiteRtCreateModelFromFd(LiteRtEnvironment, int descriptor, size_t offset,
                                           size_t size, LiteRtModel*);
LITERT_CAPI_EXPORT void LiteRtDestroyModel(LiteRtModel);
HEDDLE_LITERT_CALL LiteRtGetModelMetadata(LiteRtModel, const char* key, const void** data,
                                          size_t* size);
HEDDLE_LITERT_CALL LiteRtGetMainModelSubgraphIndex(LiteRtModel, LiteRtParamIndex* index);
HEDDLE_LITERT_CALL LiteRtGetNumModelSubgraphs(LiteRtModel, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetModelSubgraph(LiteRtModel, LiteRtParamIndex index, LiteRtSubgraph*);
HEDDLE_LITERT_CALL LiteRtGetNumModelSignatures(LiteRtModel, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetModelSignature(LiteRtModel, LiteRtParamIndex index, LiteRtSignature*);
HEDDLE_LITERT_CALL LiteRtGetSignatureKey(LiteRtSignature, const char** key);
HEDDLE_LITERT_CALL LiteRtGetSignatureSubgraph(LiteRtSignature, LiteRtSubgraph*);
HEDDLE_LITERT_CALL LiteRtGetNumSignatureInputs(LiteRtSignature, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetSignatureInputName(LiteRtSignature, LiteRtParamIndex index,
                                               const char** name);
HEDDLE_LITERT_CALL LiteRtGetSignatureInputTensor(LiteRtSignature, const char* name, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetSignatureInputTensorByIndex(LiteRtSignature, LiteRtParamIndex index,
                                                        LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetNumSignatureOutputs(LiteRtSignature, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetSignatureOutputName(LiteRtSignature, LiteRtParamIndex index,
                                                const char** name);
HEDDLE_LITERT_CALL LiteRtGetSignatureOutputTensor(LiteRtSignature, const char* name, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetSignatureOutputTensorByIndex(LiteRtSignature, LiteRtParamIndex index,
                                                         LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetSubgraphName(LiteRtSubgraph, const char** name);
HEDDLE_LITERT_CALL LiteRtGetNumSubgraphInputs(LiteRtSubgraph, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetSubgraphInput(LiteRtSubgraph, LiteRtParamIndex index, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetNumSubgraphOutputs(LiteRtSubgraph, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetSubgraphOutput(LiteRtSubgraph, LiteRtParamIndex index, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetNumSubgraphOps(LiteRtSubgraph, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetSubgraphOp(LiteRtSubgraph, LiteRtParamIndex index, LiteRtOp*);
HEDDLE_LITERT_CALL LiteRtGetNumOpInputs(LiteRtOp, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetOpInput(LiteRtOp, LiteRtParamIndex index, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetNumOpOutputs(LiteRtOp, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetOpOutput(LiteRtOp, LiteRtParamIndex index, LiteRtTensor*);
HEDDLE_LITERT_CALL LiteRtGetOpCode(LiteRtOp, LiteRtOpCode* code);
HEDDLE_LITERT_CALL LiteRtGetCustomCode(LiteRtOp, const char** name);
HEDDLE_LITERT_CALL LiteRtGetCustomOptions(LiteRtOp, const uint8_t** options, int32_t* size);
HEDDLE_LITERT_CALL LiteRtGetTensorName(LiteRtTensor, const char** name);
HEDDLE_LITERT_CALL LiteRtGetTensorIndex(LiteRtTensor, uint32_t* index);
HEDDLE_LITERT_CALL LiteRtGetTensorTypeId(LiteRtTensor, LiteRtTensorTypeId* kind);
HEDDLE_LITERT_CALL LiteRtGetUnrankedTensorType(LiteRtTensor, LiteRtUnrankedTensorType*);
HEDDLE_LITERT_CALL LiteRtGetRankedTensorType(LiteRtTensor, LiteRtRankedTensorType* type);
HEDDLE_LITERT_CALL LiteRtGetQuantizationTypeId(LiteRtTensor, LiteRtQuantizationTypeId* kind);
HEDDLE_LITERT_CALL LiteRtGetPerTensorQuantization(LiteRtTensor, LiteRtQuantizationPerTensor* to);
HEDDLE_LITERT_CALL LiteRtGetPerChannelQuantization(LiteRtTensor, LiteRtQuantizationPerChannel* to);
HEDDLE_LITERT_CALL LiteRtGetBlockWiseQuantization(LiteRtTensor, LiteRtQuantizationBlockWise* to);
HEDDLE_LITERT_CALL LiteRtGetNumTensorUses(LiteRtTensor, LiteRtParamIndex* number);
HEDDLE_LITERT_CALL LiteRtGetTensorUse(LiteRtTensor, LiteRtParamIndex index, LiteRtOp* user,
                                      LiteRtParamIndex* input);
HEDDLE_LITERT_CALL LiteRtGetTensorDefiningOp(LiteRtTensor, bool* exists, LiteRtTensorDefiningOp*);
HEDDLE_LITERT_CALL LiteRtGetTensorWeights(LiteRtTensor, LiteRtWeights*);
HEDDLE_LITERT_CALL LiteRtGetWeightsBytes(LiteRtWeights, const void** data, size_t* size);

/* Layouts, requirements and buffers */

HEDDLE_LITERT_CALL LiteRtGetNumLayoutElements(const LiteRtLayout*, size_t* number);
HEDDLE_LITERT_CALL LiteRtIsSameLayout(const LiteRtLayout* a, const LiteRtLayout* b, bool* same);
HEDDLE_LITERT_CALL LiteRtCreateTensorBufferRequirementsWithAlignment(
    int type_count, const LiteRtTensorBufferType* types, size_t size, int stride_count,
    const uint32_t* strides, size_t alignment, LiteRtTensorBufferRequirements*);
HEDDLE_LITERT_CALL LiteRtCreateTensorBufferRequirements(int type_count,
                                                        const LiteRtTensorBufferType* types,
                                                        size_t size, int stride_count,
                                                        const uint32_t* strides,
                                                        LiteRtTensorBufferRequirements*);
HEDDLE_LITERT_CALL LiteRtJoinTensorBufferRequirements(LiteRtTensorBufferRequirements a,
                                                      LiteRtTensorBufferRequirements b,
                                                      LiteRtTensorBufferRequirements* joined);
LITERT_CAPI_EXPORT void LiteRtDestroyTensorBufferRequirements(LiteRtTensorBufferRequirements);
HEDDLE_LITERT_CALL LiteRtGetNumTensorBufferRequirementsSupportedBufferTypes(
    LiteRtTensorBufferRequirements, int* number);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferRequirementsSupportedTensorBufferType(
    LiteRtTensorBufferRequirements, int index, LiteRtTensorBufferType* type);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferRequirementsBufferSize(LiteRtTensorBufferRequirements,
                                                               size_t* size);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferRequirementsAlignment(LiteRtTensorBufferRequirements,
                                                              size_t* alignment);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferRequirementsStrides(LiteRtTensorBufferRequirements,
                                                            int* number, const uint32_t** strides);
HEDDLE_LITERT_CALL LiteRtCreateTensorBufferFromHostMemory(const LiteRtRankedTensorType* type,
                                                          void* memory, size_t size,
                                                          LiteRtHostMemoryDeallocator deallocate,
                                                          LiteRtTensorBuffer*);
HEDDLE_LITERT_CALL LiteRtCreateManagedTensorBufferFromRequirements(
    LiteRtEnvironment, const LiteRtRankedTensorType* type, LiteRtTensorBufferRequirements,
    LiteRtTensorBuffer*);
HEDDLE_LITERT_CALL LiteRtCreateManagedTensorBuffer(LiteRtEnvironment, LiteRtTensorBufferType kind,
                                                   const LiteRtRankedTensorType* type, size_t size,
                                                   LiteRtTensorBuffer*);
HEDDLE_LITERT_CALL LiteRtDuplicateTensorBuffer(LiteRtTensorBuffer);
LITERT_CAPI_EXPORT void LiteRtDestroyTensorBuffer(LiteRtTensorBuffer);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferType(LiteRtTensorBuffer, LiteRtTensorBufferType* kind);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferTensorType(LiteRtTensorBuffer,
                                                   LiteRtRankedTensorType* type);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferSize(LiteRtTensorBuffer, size_t* size);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferPackedSize(LiteRtTensorBuffer, size_t* size);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferOffset(LiteRtTensorBuffer, size_t* offset);
HEDDLE_LITERT_CALL LiteRtGetTensorBufferHostMemory(LiteRtTensorBuffer, void** memory);
HEDDLE_LITERT_CALL LiteRtHasTensorBufferEvent(LiteRtTensorBuffer, bool* has);
HEDDLE_LITERT_CALL LiteRtClearTensorBufferEvent(LiteRtTensorBuffer);
HEDDLE_LITERT_CALL LiteRtLockTensorBuffer(LiteRtTensorBuffer, void** memory,
                                          LiteRtTensorBufferLockMode);
HEDDLE_LITERT_CALL LiteRtUnlockTensorBuffer(LiteRtTensorBuffer);
HEDDLE_LITERT_CALL LiteRtClearTensorBuffer(LiteRtTensorBuffer);

/* Compiled models */

HEDDLE_LITERT_CALL LiteRtCreateCompiledModel(LiteRtEnvironment, LiteRtModel, LiteRtOptions,
                                             LiteRtCompiledModel*);
LITERT_CAPI_EXPORT void LiteRtDestroyCompiledModel(LiteRtCompiledModel);
HEDDLE_LITERT_CALL LiteRtGetCompiledModelEnvironment(LiteRtCompiledModel, LiteRtEnvironment*);
HEDDLE_LITERT_CALL LiteRtCompiledModelIsFullyAccelerated(LiteRtCompiledModel, bool* is);
HEDDLE_LITERT_CALL LiteRtCompiledModelIsNonCpuFullyAccelerated(LiteRtCompiledModel, bool* is);
HEDDLE_LITERT_CALL LiteRtGetCompiledModelInputBufferRequirements(LiteRtCompiledModel,
                                                                 LiteRtParamIndex signature,
                                                                 LiteRtParamIndex input,
                                                                 LiteRtTensorBufferRequirements*);
HEDDLE_LITERT_CALL LiteRtGetCompiledModelOutputBufferRequirements(LiteRtCompiledModel,
                                                                  LiteRtParamIndex signature,
                                                                  LiteRtParamIndex output,
                                                                  LiteRtTensorBufferRequirements*);
HEDDLE_LITERT_CALL LiteRtGetCompiledModelInputTensorLayout(LiteRtCompiledModel,
                                                           LiteRtParamIndex signature,
                                                           LiteRtParamIndex input, LiteRtLayout*);
HEDDLE_LITERT_CALL LiteRtGetCompiledModelOutputTensorLayouts(LiteRtCompiledModel,
                                                             LiteRtParamIndex signature,
                                                             size_t number, LiteRtLayout* layouts,
                                                             bool);
HEDDLE_LITERT_CALL LiteRtCompiledModelResizeInputTensor(LiteRtCompiledModel,
                                                        LiteRtParamIndex signature,
                                                        LiteRtParamIndex input, const int* dims,
                                                        size_t rank);
HEDDLE_LITERT_CALL LiteRtCompiledModelResizeInputTensorNonStrict(LiteRtCompiledModel,
                                                                 LiteRtParamIndex signature,
                                                                 LiteRtParamIndex input,
                                                                 const int* dims, size_t rank);
HEDDLE_LITERT_CALL LiteRtRunCompiledModel(LiteRtCompiledModel, LiteRtParamIndex signature,
                                          size_t input_count, LiteRtTensorBuffer* inputs,
                                          size_t output_count, LiteRtTensorBuffer* outputs);
HEDDLE_LITERT_CALL LiteRtRunCompiledModelWithOptions(LiteRtCompiledModel,
                                                     LiteRtParamIndex signature, size_t input_count,
                                                     LiteRtTensorBuffer* inputs,
                                                     size_t output_count,
                                                     LiteRtTensorBuffer* outputs, LiteRtOptions);
HEDDLE_LITERT_CALL LiteRtRunCompiledModelWithSchedulingInfo(
    LiteRtCompiledModel, LiteRtParamIndex signature, size_t input_count, LiteRtTensorBuffer* inputs,
    size_t output_count, LiteRtTensorBuffer* outputs, const LiteRtSchedulingInfo*);
HEDDLE_LITERT_CALL LiteRtRunCompiledModelAsync(LiteRtCompiledModel, LiteRtParamIndex signature,
                                               size_t input_count, LiteRtTensorBuffer* inputs,
                                               size_t output_count, LiteRtTensorBuffer* outputs,
                                               bool* async);
HEDDLE_LITERT_CALL LiteRtRunCompiledModelAsyncWithOptions(
    LiteRtCompiledModel, LiteRtParamIndex signature, size_t input_count, LiteRtTensorBuffer* inputs,
    size_t output_count, LiteRtTensorBuffer* outputs, bool* async, LiteRtOptions);
HEDDLE_LITERT_CALL LiteRtRunCompiledModelAsyncWithSchedulingInfo(
    LiteRtCompiledModel, LiteRtParamIndex signature, size_t input_count, LiteRtTensorBuffer* inputs,
    size_t output_count, LiteRtTensorBuffer* outputs, bool* async, const LiteRtSchedulingInfo*);
HEDDLE_LITERT_CALL LiteRtCompiledModelSetSchedulingInfo(LiteRtCompiledModel,
                                                        const LiteRtSchedulingInfo*);
HEDDLE_LITERT_CALL LiteRtSetCompiledModelCancellationFunction(LiteRtCompiledModel, void* data,
                                                              bool (*is_cancelled)(void*));
HEDDLE_LITERT_CALL LiteRtCompiledModelReportError(LiteRtCompiledModel, const char* format, ...);
HEDDLE_LITERT_CALL LiteRtCompiledModelGetErrorMessages(LiteRtCompiledModel, char** messages);
HEDDLE_LITERT_CALL LiteRtCompiledModelClearErrors(LiteRtCompiledModel);

#endif
