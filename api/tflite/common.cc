// The helpers of common.h, and the accessors that need nothing but a tensor.
#include "tensorflow/lite/c/common.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "tensorflow/lite/c/c_api.h"

namespace {

template <typename Array>
size_t arrayBytes(int size) {
  return sizeof(Array) + sizeof(Array::data[0]) * size;
}

template <typename Array>
Array* createArray(int size) {
  auto* array = size < 0 ? nullptr : static_cast<Array*>(std::malloc(arrayBytes<Array>(size)));
  if (array) array->size = size;
  return array;
}

template <typename Array>
Array* copyArray(const Array* from) {
  Array* copy = from ? createArray<Array>(from->size) : nullptr;
  if (copy) std::copy_n(from->data, from->size, copy->data);
  return copy;
}

/// What each kind of allocation promises.
struct AllocationFacts {
  TfLiteAllocationStrategy strategy = kTfLiteAllocationStrategyUnknown;
  TfLiteRunStability address = kTfLiteRunStabilityUnknown;
  TfLiteRunStability data = kTfLiteRunStabilityUnknown;
  TfLiteRunStep dataKnown = kTfLiteRunStepUnknown;
  TfLiteRunStep shapeKnown = kTfLiteRunStepUnknown;
};

AllocationFacts factsOf(const TfLiteTensor* tensor) {
  constexpr auto kAlways = kTfLiteRunStabilityAcrossRuns;
  constexpr auto kOneRun = kTfLiteRunStabilitySingleRun;
  constexpr auto kUnstable = kTfLiteRunStabilityUnstable;
  constexpr auto kInit = kTfLiteRunStepInit;
  constexpr auto kPrepare = kTfLiteRunStepPrepare;
  constexpr auto kEval = kTfLiteRunStepEval;
  switch (tensor->allocation_type) {
    case kTfLiteMemNone:
      return {kTfLiteAllocationStrategyNone, kAlways, kAlways, kInit, kInit};
    case kTfLiteMmapRo:
      return {kTfLiteAllocationStrategyMMap, kAlways, kAlways, kInit, kInit};
    case kTfLiteArenaRw:
      return {kTfLiteAllocationStrategyArena, kUnstable, kOneRun, kEval, kPrepare};
    case kTfLiteArenaRwPersistent:
      return {kTfLiteAllocationStrategyArena, kUnstable, kAlways, kEval, kPrepare};
    case kTfLiteDynamic:
      return {kTfLiteAllocationStrategyMalloc, kOneRun, kOneRun, kEval, kEval};
    case kTfLiteVariantObject:
      return {kTfLiteAllocationStrategyNew, kAlways, kOneRun, kEval, kEval};
    case kTfLitePersistentRo:
      return {kTfLiteAllocationStrategyMalloc, kOneRun, kOneRun, kPrepare, kPrepare};
    default:
      return {};
  }
}

bool ownsData(const TfLiteTensor* tensor) {
  return factsOf(tensor).strategy == kTfLiteAllocationStrategyMalloc;
}

TfLiteStatus copyData(void* to, const void* from, size_t bytes, size_t expectedBytes) {
  if (bytes != expectedBytes) return kTfLiteError;
  if (bytes == 0) return kTfLiteOk;
  if (!to || !from) return kTfLiteError;
  std::memmove(to, from, bytes);
  return kTfLiteOk;
}

}  // namespace

size_t TfLiteIntArrayGetSizeInBytes(int size) { return arrayBytes<TfLiteIntArray>(size); }
TfLiteIntArray* TfLiteIntArrayCreate(int size) { return createArray<TfLiteIntArray>(size); }
TfLiteIntArray* TfLiteIntArrayCopy(const TfLiteIntArray* array) { return copyArray(array); }
void TfLiteIntArrayFree(TfLiteIntArray* array) { std::free(array); }

int TfLiteIntArrayEqual(const TfLiteIntArray* a, const TfLiteIntArray* b) {
  return a && b ? TfLiteIntArrayEqualsArray(a, b->size, b->data) : a == b;
}

int TfLiteIntArrayEqualsArray(const TfLiteIntArray* array, int size, const int values[]) {
  if (!array) return size == 0;
  return array->size == size && std::equal(values, values + size, array->data);
}

int TfLiteFloatArrayGetSizeInBytes(int size) { return arrayBytes<TfLiteFloatArray>(size); }
TfLiteFloatArray* TfLiteFloatArrayCreate(int size) { return createArray<TfLiteFloatArray>(size); }
TfLiteFloatArray* TfLiteFloatArrayCopy(const TfLiteFloatArray* array) { return copyArray(array); }
void TfLiteFloatArrayFree(TfLiteFloatArray* array) { std::free(array); }

const char* TfLiteTypeGetName(TfLiteType type) {
  static constexpr std::array kNames = {
      "NOTYPE",     "FLOAT32",  "INT32",     "UINT8",   "INT64",         "STRING",
      "BOOL",       "INT16",    "COMPLEX64", "INT8",    "FLOAT16",       "FLOAT64",
      "COMPLEX128", "UINT64",   "RESOURCE",  "VARIANT", "UINT32",        "UINT16",
      "INT4",       "BFLOAT16", "INT2",      "UINT4",   "FLOAT8_E4M3FN", "FLOAT8_E5M2"};
  return static_cast<size_t>(type) < kNames.size() ? kNames[type] : "Unknown type";
}

void TfLiteQuantizationFree(TfLiteQuantization* quantization) {
  if (!quantization) return;
  if (quantization->type == kTfLiteAffineQuantization && quantization->params) {
    const auto* affine = static_cast<TfLiteAffineQuantization*>(quantization->params);
    TfLiteFloatArrayFree(affine->scale);
    TfLiteIntArrayFree(affine->zero_point);
  }
  if (quantization->type == kTfLiteMultiAxisQuantization && quantization->params) {
    TfLiteIntArrayFree(
        static_cast<TfLiteMultiAxisQuantization*>(quantization->params)->quantized_dimensions);
  }
  if (quantization->type != kTfLiteNoQuantization) std::free(quantization->params);
  *quantization = {};
}

void TfLiteSparsityFree(TfLiteSparsity* sparsity) {
  if (!sparsity) return;
  for (int i = 0; sparsity->dim_metadata && i < sparsity->dim_metadata_size; ++i) {
    if (sparsity->dim_metadata[i].format != kTfLiteDimSparseCSR) continue;
    TfLiteIntArrayFree(sparsity->dim_metadata[i].array_segments);
    TfLiteIntArrayFree(sparsity->dim_metadata[i].array_indices);
  }
  TfLiteIntArrayFree(sparsity->traversal_order);
  TfLiteIntArrayFree(sparsity->block_map);
  std::free(sparsity->dim_metadata);
  std::free(sparsity);
}

void TfLiteTensorDataFree(TfLiteTensor* tensor) {
  if (!tensor) return;
  if (ownsData(tensor)) std::free(tensor->data.data);
  tensor->data.data = nullptr;
}

void TfLiteTensorFree(TfLiteTensor* tensor) {
  if (!tensor) return;
  TfLiteTensorDataFree(tensor);
  TfLiteQuantizationFree(&tensor->quantization);
  TfLiteIntArrayFree(tensor->dims);
  TfLiteIntArrayFree(const_cast<TfLiteIntArray*>(tensor->dims_signature));
  TfLiteSparsityFree(tensor->sparsity);
  tensor->dims = nullptr;
  tensor->dims_signature = nullptr;
  tensor->sparsity = nullptr;
}

void TfLiteTensorReset(TfLiteType type, const char* name, TfLiteIntArray* dims,
                       TfLiteQuantizationParams quantization, char* buffer, size_t size,
                       TfLiteAllocationType allocation_type, const void* allocation,
                       bool is_variable, TfLiteTensor* tensor) {
  TfLiteTensorFree(tensor);
  *tensor = {.type = type,
             .data = {buffer},
             .dims = dims,
             .params = quantization,
             .allocation_type = allocation_type,
             .bytes = size,
             .allocation = allocation,
             .name = name,
             .delegate = tensor->delegate,
             .buffer_handle = tensor->buffer_handle,
             .is_variable = is_variable};
}

TfLiteStatus TfLiteTensorCopy(const TfLiteTensor* from, TfLiteTensor* to) {
  if (!from || !to || from == to) return kTfLiteOk;
  // Only LiteRT's own classes can copy a variant.
  if (from->allocation_type == kTfLiteVariantObject) return kTfLiteError;
  TF_LITE_ENSURE_STATUS(copyData(to->data.data, from->data.data, from->bytes, to->bytes));
  TfLiteIntArrayFree(to->dims);
  to->dims = TfLiteIntArrayCopy(from->dims);
  to->type = from->type;
  to->delegate = from->delegate;
  to->buffer_handle = from->buffer_handle;
  to->data_is_stale = from->data_is_stale;
  return kTfLiteOk;
}

TfLiteStatus TfLiteTensorResizeMaybeCopy(size_t bytes, TfLiteTensor* tensor, bool preserve_data) {
  if (!tensor) return kTfLiteError;
  if (!ownsData(tensor)) return kTfLiteOk;
  if (!tensor->data.data || bytes > tensor->bytes) {
    void* data = std::realloc(tensor->data.data, std::max<size_t>(bytes, 1));
    if (!data) return kTfLiteError;
    tensor->data.data = data;
  }
  tensor->bytes = bytes;
  return kTfLiteOk;
}

TfLiteStatus TfLiteTensorRealloc(size_t bytes, TfLiteTensor* tensor) {
  return TfLiteTensorResizeMaybeCopy(bytes, tensor, true);
}

const TfLiteIntArray* TfLiteTensorGetDimsSignature(const TfLiteTensor* tensor) {
  const TfLiteIntArray* signature = tensor->dims_signature;
  return signature && signature->size > 0 ? signature : tensor->dims;
}

TfLiteAllocationStrategy TfLiteTensorGetAllocationStrategy(const TfLiteTensor* tensor) {
  return factsOf(tensor).strategy;
}
TfLiteRunStability TfLiteTensorGetBufferAddressStability(const TfLiteTensor* tensor) {
  return factsOf(tensor).address;
}
TfLiteRunStability TfLiteTensorGetDataStability(const TfLiteTensor* tensor) {
  return factsOf(tensor).data;
}
TfLiteRunStep TfLiteTensorGetDataKnownStep(const TfLiteTensor* tensor) {
  return factsOf(tensor).dataKnown;
}
TfLiteRunStep TfLiteTensorGetShapeKnownStep(const TfLiteTensor* tensor) {
  return factsOf(tensor).shapeKnown;
}

void* TfLiteKernelInitFailed() { return reinterpret_cast<void*>(intptr_t{-1}); }

TfLiteType TfLiteTensorType(const TfLiteTensor* tensor) { return tensor->type; }
size_t TfLiteTensorByteSize(const TfLiteTensor* tensor) { return tensor->bytes; }
void* TfLiteTensorData(const TfLiteTensor* tensor) { return tensor->data.data; }
const char* TfLiteTensorName(const TfLiteTensor* tensor) { return tensor->name; }

int32_t TfLiteTensorNumDims(const TfLiteTensor* tensor) {
  return tensor->dims ? tensor->dims->size : -1;
}

int32_t TfLiteTensorDim(const TfLiteTensor* tensor, int32_t axis) {
  return axis >= 0 && axis < TfLiteTensorNumDims(tensor) ? tensor->dims->data[axis] : -1;
}

TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor* tensor) {
  return tensor->params;
}

TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor* tensor, const void* data, size_t size) {
  if (tensor->allocation_type == kTfLiteMmapRo) return kTfLiteError;
  return copyData(tensor->data.data, data, size, tensor->bytes);
}

TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor* tensor, void* data, size_t size) {
  return copyData(data, tensor->data.data, size, tensor->bytes);
}
