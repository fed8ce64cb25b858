// The rest of what libLiteRt.so exports.
#include "heddle/litert.h"

// Callers pass arguments, which these leave alone.
#define X(name) \
  LITERT_CAPI_EXPORT LiteRtStatus LiteRt##name() { return kLiteRtStatusErrorUnsupported; }
#include "api/litert/unsupported.inc"
#undef X

/// LiteRT's C++ classes call through this table, whose order is part of the ABI.
LITERT_CAPI_EXPORT void* const kLiteRtRuntimeBuiltin[] = {
#define X(name) reinterpret_cast<void*>(&LiteRt##name),
    // clang-format off
    X(CreateEnvironment) X(DestroyEnvironment) X(GetEnvironmentOptions) X(AddEnvironmentOptions)
    X(GpuEnvironmentCreate) X(EnvironmentSupportsClGlInterop) X(EnvironmentSupportsAhwbClInterop)
    X(EnvironmentSupportsAhwbGlInterop) X(EnvironmentHasGpuEnvironment)
    X(GetEnvironmentOptionsValue) X(GetTensorName) X(GetTensorIndex) X(GetTensorTypeId)
    X(GetUnrankedTensorType) X(GetRankedTensorType) X(GetQuantizationTypeId)
    X(GetPerTensorQuantization) X(GetPerChannelQuantization) X(GetNumTensorUses) X(GetTensorUse)
    X(GetTensorDefiningOp) X(GetTensorWeights) X(GetNumSubgraphInputs) X(GetSubgraphInput)
    X(GetNumSubgraphOutputs) X(GetSubgraphOutput) X(GetNumSubgraphOps) X(GetSubgraphOp)
    X(GetSignatureKey) X(GetSignatureSubgraph) X(GetNumSignatureInputs) X(GetSignatureInputName)
    X(GetSignatureInputTensorByIndex) X(GetNumSignatureOutputs) X(GetSignatureOutputName)
    X(GetSignatureOutputTensorByIndex) X(CreateModelFromFile) X(CreateModelFromBuffer)
    X(GetModelMetadata) X(AddModelMetadata) X(GetMainModelSubgraphIndex) X(GetNumModelSubgraphs)
    X(GetModelSubgraph) X(GetNumModelSignatures) X(GetModelSignature) X(DestroyModel) X(PushOp)
    X(SerializeModelWithSignatures) X(SerializeModel) X(CreateCompiledModel)
    X(GetCompiledModelInputBufferRequirements) X(GetCompiledModelOutputBufferRequirements)
    X(GetCompiledModelInputTensorLayout) X(GetCompiledModelOutputTensorLayouts) X(RunCompiledModel)
    X(RunCompiledModelWithOptions) X(RunCompiledModelAsync) X(RunCompiledModelAsyncWithOptions)
    X(SetCompiledModelCancellationFunction) X(DestroyCompiledModel)
    X(CompiledModelStartMetricsCollection) X(CompiledModelStopMetricsCollection)
    X(CompiledModelIsFullyAccelerated) X(CompiledModelGetProfiler) X(CompiledModelResizeInputTensor)
    X(CompiledModelResizeInputTensorNonStrict) X(CompiledModelSetDispatchAnnotation)
    X(CompiledModelGetDispatchAnnotation) X(CompiledModelRemoveDispatchAnnotation)
    X(CompiledModelReportError) X(CompiledModelClearErrors) X(CompiledModelGetErrorMessages)
    X(CreateTensorBufferRequirements) X(CreateTensorBufferRequirementsWithAlignment)
    X(GetNumTensorBufferRequirementsSupportedBufferTypes)
    X(GetTensorBufferRequirementsSupportedTensorBufferType) X(GetTensorBufferRequirementsBufferSize)
    X(GetTensorBufferRequirementsStrides) X(GetTensorBufferRequirementsAlignment)
    X(JoinTensorBufferRequirements) X(DestroyTensorBufferRequirements)
    X(CreateTensorBufferFromHostMemory) X(GetTensorBufferHostMemory) X(CreateTensorBufferFromAhwb)
    X(GetTensorBufferAhwb) X(CreateTensorBufferFromIonBuffer) X(GetTensorBufferIonBuffer)
    X(CreateTensorBufferFromDmaBufBuffer) X(GetTensorBufferDmaBufBuffer)
    X(CreateTensorBufferFromFastRpcBuffer) X(GetTensorBufferFastRpcBuffer)
    X(CreateTensorBufferFromOpenClMemory) X(GetTensorBufferOpenClMemory)
    X(GetTensorBufferCustomTensorBufferHandle) X(CreateTensorBufferFromGlBuffer)
    X(GetTensorBufferGlBuffer) X(CreateTensorBufferFromGlTexture) X(GetTensorBufferGlTexture)
    X(CreateTensorBufferFromWebGpuBuffer) X(GetTensorBufferWebGpuBuffer)
    X(CreateTensorBufferFromWebGpuTexture) X(CreateTensorBufferFromMetalMemory)
    X(GetTensorBufferMetalMemory) X(GetTensorBufferVulkanMemory) X(CreateManagedTensorBuffer)
    X(CreateManagedTensorBufferFromRequirements) X(DuplicateTensorBuffer) X(GetTensorBufferType)
    X(GetTensorBufferTensorType) X(GetTensorBufferSize) X(GetTensorBufferPackedSize)
    X(GetTensorBufferOffset) X(HasTensorBufferEvent) X(GetTensorBufferEvent) X(SetTensorBufferEvent)
    X(ClearTensorBufferEvent) X(LockTensorBuffer) X(UnlockTensorBuffer) X(ClearTensorBuffer)
    X(DestroyTensorBuffer) X(CreateEventFromSyncFenceFd) X(CreateEventFromOpenClEvent)
    X(CreateEventFromEglSyncFence) X(CreateManagedEvent) X(SetCustomEvent) X(GetEventEventType)
    X(GetEventSyncFenceFd) X(GetEventOpenClEvent) X(GetEventEglSync) X(GetEventCustomNativeEvent)
    X(WaitEvent) X(SignalEvent) X(IsEventSignaled) X(DupFdEvent) X(DestroyEvent)
    X(GetNumLayoutElements) X(IsSameLayout) X(CreateMetrics) X(GetNumMetrics) X(GetMetric)
    X(DestroyMetrics) X(CreateOpaqueOptions) X(DestroyOpaqueOptions) X(GetOpaqueOptionsIdentifier)
    X(GetOpaqueOptionsData) X(FindOpaqueOptionsData) X(GetNextOpaqueOptions) X(AppendOpaqueOptions)
    X(PopOpaqueOptions) X(SetOpaqueOptionsHash) X(GetOpaqueOptionsHash) X(CreateOptions)
    X(DestroyOptions) X(SetOptionsHardwareAccelerators) X(GetOptionsHardwareAccelerators)
    X(AddOpaqueOptions) X(GetOpaqueOptions) X(AddCustomOpKernelOption) X(AddExternalTensorBinding)
    X(CompiledModelSetSchedulingInfo) X(RunCompiledModelWithSchedulingInfo)
    X(RunCompiledModelAsyncWithSchedulingInfo) X(EnvironmentSupportsFP16) X(CreateModelFromFd)
    X(GetBlockWiseQuantization) X(GetNumAccelerators) X(GetAccelerator)
    X(GetAcceleratorHardwareSupport) X(CompiledModelIsNonCpuFullyAccelerated)
// clang-format on
#undef X
};
