#include "api/tflite/tensors.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <new>

#include "core/abi/kernel.h"
#include "core/types/string_tensor.h"

namespace heddle::tflite {
namespace {

/// In the order of ElementType.
constexpr std::array kTypes = {
    kTfLiteBool,     kTfLiteInt8,         kTfLiteUInt8,     kTfLiteInt16,     kTfLiteUInt16,
    kTfLiteInt32,    kTfLiteUInt32,       kTfLiteInt64,     kTfLiteUInt64,    kTfLiteFloat16,
    kTfLiteBFloat16, kTfLiteFloat32,      kTfLiteFloat64,   kTfLiteComplex64, kTfLiteComplex128,
    kTfLiteInt4,     kTfLiteString,       kTfLiteResource,  kTfLiteVariant,   kTfLiteInt2,
    kTfLiteUInt4,    kTfLiteFloat8E4M3FN, kTfLiteFloat8E5M2};
static_assert(kTypes.size() == kElementTypeCount);

template <typename T>
T* checked(T* allocation) {
  if (!allocation) throw std::bad_alloc();
  return allocation;
}

void setQuantization(TfLiteTensor& tensor, const Quantization& quantization) {
  const std::vector<float>& scales = quantization.scales;
  if (scales.empty()) return;
  std::vector<int64_t> zeroPoints = quantization.zeroPoints;
  zeroPoints.resize(scales.size(), zeroPoints.empty() ? 0 : zeroPoints.front());
  auto* affine = static_cast<TfLiteAffineQuantization*>(
      checked(std::calloc(1, sizeof(TfLiteAffineQuantization))));
  tensor.quantization = {kTfLiteAffineQuantization, affine};
  affine->scale = checked(TfLiteFloatArrayCreate(scales.size()));
  std::ranges::copy(scales, affine->scale->data);
  affine->zero_point = intArray(zeroPoints);
  affine->quantized_dimension = quantization.axis;
  if (scales.size() == 1) tensor.params = {scales[0], affine->zero_point->data[0]};
}

Status outOfMemory(const TfLiteTensor& tensor, size_t bytes) {
  return failure(StatusCode::kUnavailable, "no memory for the {} bytes of tensor '{}'", bytes,
                 tensor.name ? tensor.name : "");
}

Status resizeDynamicData(TfLiteTensor& tensor, size_t bytes) {
  if (tensor.allocation_type != kTfLiteDynamic) TfLiteTensorDataFree(&tensor);
  tensor.allocation_type = kTfLiteDynamic;
  return TfLiteTensorRealloc(bytes, &tensor) == kTfLiteOk ? Status() : outOfMemory(tensor, bytes);
}

}  // namespace

TfLiteType tfliteTypeOf(ElementType type) { return kTypes[static_cast<size_t>(type)]; }

Result<ElementType> elementTypeOf(TfLiteType type) {
  const auto* found = std::ranges::find(kTypes, type);
  if (found == kTypes.end())
    return unsupported("{} is not an element type", TfLiteTypeGetName(type));
  return static_cast<ElementType>(found - kTypes.begin());
}

TfLiteIntArray* intArray(ShapeView values) {
  TfLiteIntArray* array = checked(TfLiteIntArrayCreate(values.size()));
  std::ranges::copy(values, array->data);
  return array;
}

Shape shapeOf(const TfLiteIntArray* dims) {
  return dims ? Shape(dims->data, dims->data + dims->size) : Shape();
}

bool hasShape(const TfLiteTensor& tensor, ShapeView shape) {
  return tensor.dims && std::ranges::equal(std::span(tensor.dims->data, tensor.dims->size), shape);
}

Status setDims(TfLiteTensor& tensor, ShapeView shape) {
  if (hasShape(tensor, shape)) return {};
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0 || size > INT_MAX; })) {
    return invalidArgument("tensor '{}' cannot have the shape {}", tensor.name ? tensor.name : "",
                           formatShape(shape));
  }
  TfLiteIntArrayFree(std::exchange(tensor.dims, intArray(shape)));
  return {};
}

Result<size_t> denseBytes(const TfLiteTensor& tensor) {
  HEDDLE_ASSIGN(const ElementType type, elementTypeOf(tensor.type));
  HEDDLE_ASSIGN(const size_t bytes, byteSize(type, shapeOf(tensor.dims)));
  return bytes;
}

Status setDynamicData(TfLiteTensor& tensor, Bytes data) {
  HEDDLE_TRY(resizeDynamicData(tensor, data.size()));
  std::ranges::copy(data, dataOf(tensor).begin());
  return {};
}

Status setStrings(TfLiteTensor& tensor, std::span<const std::string_view> strings) {
  HEDDLE_ASSIGN(const size_t bytes, packedSize(strings));
  // Packed apart, because the strings may lie in this very tensor.
  std::vector<std::byte> packed(bytes);
  packStrings(strings, packed.data());
  return setDynamicData(tensor, packed);
}

Status fetchFromDelegate(TfLiteContext* context, TfLiteTensor& tensor) {
  if (!tensor.data_is_stale) return {};
  TfLiteStatus status = kTfLiteError;
  if (TfLiteDelegate* delegate = tensor.delegate) {
    const TfLiteOpaqueDelegateBuilder* builder = delegate->opaque_delegate_builder;
    if (builder && builder->CopyFromBufferHandle) {
      status = builder->CopyFromBufferHandle(reinterpret_cast<TfLiteOpaqueContext*>(context),
                                             delegate, builder->data, tensor.buffer_handle,
                                             reinterpret_cast<TfLiteOpaqueTensor*>(&tensor));
    } else if (!builder && delegate->CopyFromBufferHandle) {
      status = delegate->CopyFromBufferHandle(context, delegate, tensor.buffer_handle, &tensor);
    }
  }
  tensor.data_is_stale = status != kTfLiteOk;
  return status == kTfLiteOk ? Status()
                             : invalidArgument("no delegate gives a stale tensor's data");
}

TensorTable::TensorTable(const loader::Model& model, int subgraph) {
  const std::vector<TensorInfo>& infos = model.subgraphs()[subgraph].tensors;
  add(infos.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    const TensorInfo& info = infos[i];
    TfLiteTensor& tensor = tensors_[i];
    tensor.type = tfliteTypeOf(info.type);
    tensor.name = info.name.c_str();
    tensor.dims = intArray(info.shape);
    tensor.dims_signature = intArray(info.shapeSignature);
    tensor.is_variable = info.isVariable;
    setQuantization(tensor, info.quantization);
    if (const Bytes constant = model.constantData(info); !constant.empty()) {
      tensor.allocation_type = kTfLiteMmapRo;
      tensor.data.data = const_cast<std::byte*>(constant.data());
      tensor.bytes = constant.size();
      continue;
    }
    const Result<int64_t> bytes = byteSize(info.type, info.shape);
    tensor.bytes = bytes.ok() ? *bytes : 0;
    tensor.allocation_type = info.type == ElementType::kString ? kTfLiteDynamic
                             : info.isVariable                 ? kTfLiteArenaRwPersistent
                                                               : kTfLiteArenaRw;
  }
}

TensorTable::~TensorTable() {
  for (TfLiteTensor& tensor : tensors_) TfLiteTensorFree(&tensor);
}

void TensorTable::reserveSpare(size_t count) {
  if (tensors_.capacity() < tensors_.size() + count) tensors_.reserve(2 * tensors_.size() + count);
}

int TensorTable::add(size_t count) {
  const int first = tensors_.size();
  tensors_.resize(first + count, {.buffer_handle = kTfLiteNullBufferHandle});
  return first;
}

Status TensorTable::allocate(int index) {
  TfLiteTensor& tensor = tensors_[index];
  Storage& storage = storage_[index];
  constexpr size_t kAlignment = HEDDLE_KERNEL_ALIGNMENT;
  if (!storage.memory || storage.capacity < tensor.bytes) {
    // calloc leaves large blocks untouched, where an aligned allocation would need clearing.
    void* memory = std::calloc(tensor.bytes + kAlignment, 1);
    if (!memory) return outOfMemory(tensor, tensor.bytes);
    storage.memory.reset(memory);
    storage.capacity = tensor.bytes;
  }
  TfLiteTensorDataFree(&tensor);
  auto* start = static_cast<std::byte*>(storage.memory.get());
  tensor.data.data = start + (-reinterpret_cast<uintptr_t>(start) % kAlignment);
  if (tensor.allocation_type != kTfLiteArenaRwPersistent) tensor.allocation_type = kTfLiteArenaRw;
  return {};
}

Status TensorTable::detach(const loader::Model& model, std::span<const int> indices) {
  for (const int index : indices) {
    TfLiteTensor* tensor = find(index);
    if (!tensor || tensor->allocation_type != kTfLiteMmapRo || storage_.contains(index)) continue;
    HEDDLE_TRY(model.checkUnchanged());
    const Bytes value = dataOf(*tensor);
    HEDDLE_TRY(allocate(index));
    std::ranges::copy(value, dataOf(*tensor).begin());
    tensor->allocation_type = kTfLiteMmapRo;
    model.evict(value);
  }
  return {};
}

}  // namespace heddle::tflite
