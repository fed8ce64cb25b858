// TfLiteTensor structures, made from a model's description.
#pragma once

#include <span>
#include <vector>

#include "api/loader/model.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"
#include "tensorflow/lite/c/common.h"

namespace heddle::tflite {

TfLiteType tfliteTypeOf(ElementType type);
Result<ElementType> elementTypeOf(TfLiteType type);

struct FreeIntArray {
  void operator()(TfLiteIntArray* array) const { TfLiteIntArrayFree(array); }
};
using OwnedIntArray = std::unique_ptr<TfLiteIntArray, FreeIntArray>;

TfLiteIntArray* intArray(ShapeView values);
/// Null counts as empty.
inline std::span<const int> valuesOf(const TfLiteIntArray* array) {
  return array ? std::span<const int>(array->data, array->size) : std::span<const int>();
}
Shape shapeOf(const TfLiteIntArray* dims);
bool hasShape(const TfLiteTensor& tensor, ShapeView shape);

/// Sets `dims`, which stays at its address if it is right already. Leaves `bytes` alone.
Status setDims(TfLiteTensor& tensor, ShapeView shape);
/// The size of the data that the tensor's type and dims call for; 0 for strings.
Result<size_t> denseBytes(const TfLiteTensor& tensor);

/// Makes the tensor own a copy of `data`, from malloc.
Status setDynamicData(TfLiteTensor& tensor, Bytes data);
/// The same for strings. Leaves `dims` alone.
Status setStrings(TfLiteTensor& tensor, std::span<const std::string_view> strings);

inline std::span<std::byte> dataOf(const TfLiteTensor& tensor) {
  return {static_cast<std::byte*>(tensor.data.data), tensor.data.data ? tensor.bytes : 0};
}

/// Has a tensor's delegate bring its data up to date, if the data is stale.
Status fetchFromDelegate(TfLiteContext* context, TfLiteTensor& tensor);

/// Every tensor of one subgraph. Their parts come from malloc, since programs free and replace
/// them.
class TensorTable {
 public:
  TensorTable(const loader::Model& model, int subgraph);
  TensorTable(const TensorTable&) = delete;
  ~TensorTable();

  TfLiteTensor& operator[](size_t index) { return tensors_[index]; }
  /// Null if there is no such tensor.
  TfLiteTensor* find(int64_t index) {
    return static_cast<size_t>(index) < tensors_.size() ? &tensors_[index] : nullptr;
  }
  std::span<TfLiteTensor> all() { return tensors_; }

  /// Makes sure that no tensor moves while up to `count` are added.
  void reserveSpare(size_t count);
  /// Adds tensors with no type, and returns the first one's index.
  int add(size_t count);

  /// Points a tensor at `bytes` of aligned memory that the table owns. The memory moves, and is
  /// zeroed, only when it must grow.
  Status allocate(int index);
  /// Copies those of these tensors that are constants out of the model's file, which may change.
  Status detach(const loader::Model& model, std::span<const int> indices);

 private:
  struct Storage {
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    size_t capacity = 0;
  };

  std::vector<TfLiteTensor> tensors_;
  std::map<int, Storage> storage_;
};

}  // namespace heddle::tflite
