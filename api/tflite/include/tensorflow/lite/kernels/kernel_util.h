// The helpers that most custom operators are written with.
#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tensorflow/lite/c/builtin_op_data.h"

namespace tflite {

template <typename T>
constexpr TfLiteType typeToTfLiteType() {
  using U = std::remove_cv_t<T>;
  using std::is_same_v;
  return is_same_v<U, float>                  ? kTfLiteFloat32
         : is_same_v<U, double>               ? kTfLiteFloat64
         : is_same_v<U, bool>                 ? kTfLiteBool
         : is_same_v<U, int8_t>               ? kTfLiteInt8
         : is_same_v<U, uint8_t>              ? kTfLiteUInt8
         : is_same_v<U, int16_t>              ? kTfLiteInt16
         : is_same_v<U, uint16_t>             ? kTfLiteUInt16
         : is_same_v<U, int32_t>              ? kTfLiteInt32
         : is_same_v<U, uint32_t>             ? kTfLiteUInt32
         : is_same_v<U, int64_t>              ? kTfLiteInt64
         : is_same_v<U, uint64_t>             ? kTfLiteUInt64
         : is_same_v<U, TfLiteFloat16>        ? kTfLiteFloat16
         : is_same_v<U, TfLiteBFloat16>       ? kTfLiteBFloat16
         : is_same_v<U, std::complex<float>>  ? kTfLiteComplex64
         : is_same_v<U, std::complex<double>> ? kTfLiteComplex128
                                              : kTfLiteNoType;
}

template <typename T>
T* GetTensorData(TfLiteTensor* tensor) {
  return tensor ? static_cast<T*>(tensor->data.data) : nullptr;
}
template <typename T>
const T* GetTensorData(const TfLiteTensor* tensor) {
  return tensor ? static_cast<const T*>(tensor->data.data) : nullptr;
}

/// Null for an operand that is omitted, or past the last.
inline TfLiteTensor* GetOperand(const TfLiteContext* context, const TfLiteIntArray* list, int i) {
  return i >= 0 && i < list->size && list->data[i] >= 0 ? &context->tensors[list->data[i]]
                                                        : nullptr;
}
inline const TfLiteTensor* GetInput(const TfLiteContext* context, const TfLiteNode* node, int i) {
  return GetOperand(context, node->inputs, i);
}
inline const TfLiteTensor* GetOptionalInputTensor(const TfLiteContext* context,
                                                  const TfLiteNode* node, int i) {
  return GetInput(context, node, i);
}
inline TfLiteTensor* GetOutput(const TfLiteContext* context, const TfLiteNode* node, int i) {
  return GetOperand(context, node->outputs, i);
}
inline TfLiteTensor* GetTemporary(const TfLiteContext* context, const TfLiteNode* node, int i) {
  return GetOperand(context, node->temporaries, i);
}

inline TfLiteStatus GetInputSafe(const TfLiteContext* context, const TfLiteNode* node, int i,
                                 const TfLiteTensor** tensor) {
  *tensor = GetInput(context, node, i);
  return *tensor ? kTfLiteOk : kTfLiteError;
}
inline TfLiteStatus GetOutputSafe(const TfLiteContext* context, const TfLiteNode* node, int i,
                                  TfLiteTensor** tensor) {
  *tensor = GetOutput(context, node, i);
  return *tensor ? kTfLiteOk : kTfLiteError;
}
inline TfLiteStatus GetTemporarySafe(const TfLiteContext* context, const TfLiteNode* node, int i,
                                     TfLiteTensor** tensor) {
  *tensor = GetTemporary(context, node, i);
  return *tensor ? kTfLiteOk : kTfLiteError;
}

inline int NumInputs(const TfLiteNode* node) { return node->inputs->size; }
inline int NumOutputs(const TfLiteNode* node) { return node->outputs->size; }
inline int NumDimensions(const TfLiteTensor* tensor) { return tensor->dims->size; }
inline int SizeOfDimension(const TfLiteTensor* tensor, int axis) {
  return tensor->dims->data[axis];
}

inline int64_t NumElements(const TfLiteIntArray* dims) {
  int64_t count = 1;
  for (int axis = 0; axis < dims->size; ++axis) count *= dims->data[axis];
  return count;
}
inline int64_t NumElements(const TfLiteTensor* tensor) { return NumElements(tensor->dims); }

class RuntimeShape {
 public:
  RuntimeShape() = default;
  RuntimeShape(int rank, const int32_t* sizes) : sizes_(sizes, sizes + rank) {}

  int DimensionsCount() const { return static_cast<int>(sizes_.size()); }
  int32_t Dims(int axis) const { return sizes_[axis]; }
  const int32_t* DimsData() const { return sizes_.data(); }
  int FlatSize() const {
    int count = 1;
    for (const int32_t size : sizes_) count *= size;
    return count;
  }

 private:
  std::vector<int32_t> sizes_;
};

inline RuntimeShape GetTensorShape(const TfLiteTensor* tensor) {
  return tensor ? RuntimeShape(tensor->dims->size, tensor->dims->data) : RuntimeShape();
}

inline bool HaveSameShapes(const TfLiteTensor* a, const TfLiteTensor* b) {
  return TfLiteIntArrayEqual(a->dims, b->dims) != 0;
}
inline bool IsConstantTensor(const TfLiteTensor* tensor) {
  return tensor->allocation_type == kTfLiteMmapRo;
}
inline bool IsDynamicTensor(const TfLiteTensor* tensor) {
  return tensor->allocation_type == kTfLiteDynamic;
}
inline void SetTensorToDynamic(TfLiteTensor* tensor) {
  if (IsDynamicTensor(tensor)) return;
  TfLiteTensorDataFree(tensor);
  tensor->allocation_type = kTfLiteDynamic;
}

}  // namespace tflite
