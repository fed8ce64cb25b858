#include "compiler/tflite/weights.h"

#include "compiler/dialects/graph/marks.h"
#include "compiler/operators/base/calls.h"
#include "compiler/operators/quantized/affine.h"
#include "core/tflite/sparse.h"
#include "core/types/string_tensor.h"

namespace heddle::import {

using namespace mlir;
using namespace ops;

namespace {

/// Constants up to this size go into the IR, where patterns can see their values.
constexpr int64_t kInlineBytes = 256;

/// The constant as it is stored. Packed elements become a column of bytes.
Result<Value> loadStored(Builder& b, const tflite::Tensor& tensor) {
  if (tensor.type == kVariant) return unsupported("variant constants are not supported");
  HEDDLE_ASSIGN(const int64_t size, byteSize(tensor.type, tensor.shape));
  const auto type =
      tensorType(b.getContext(), tensor.type,
                 kPacked.contains(tensor.type) ? Extents{size, 1} : toExtents(tensor.shape));
  if (tensor.sparsity) {
    HEDDLE_ASSIGN(const std::vector<char> dense, tflite::densify(tensor));
    return b.constant(type.getShape(), type.getElementType(), dense);
  }
  const ArrayRef bytes(reinterpret_cast<const char*>(tensor.data.data()), size);
  if (size <= kInlineBytes || tensor.type == kBool) {
    return b.constant(type.getShape(), type.getElementType(), bytes);
  }
  return b.weights(type.getShape(), type.getElementType(), bytes,
                   fmt::format("at{}", tensor.sourceOffset));
}

/// The runtime numbers strings as it meets them, so even constant ones come from a call.
Result<Value> loadStrings(Builder& b, const tflite::Tensor& tensor) {
  std::vector<std::string_view> strings;
  HEDDLE_TRY(unpackStrings(tensor.data, strings));
  const Extents shape = toExtents(tensor.shape);
  if (product(shape) != std::ssize(strings)) {
    return invalidArgument("it has shape {}, but {} strings", toString(shape), strings.size());
  }
  return createCall(b, calls::kStringConstant, {}, {{kString, shape}}, textOf(tensor.data))
      .getResult(0);
}

}  // namespace

Result<Value> Weights::load(Builder& b, const tflite::Tensor& tensor) {
  if (tensor.type == kString) return loadStrings(b, tensor);
  Value stored;
  if (const ElementsAttr known = loaded_.lookup(&tensor)) {
    stored = graph::ConstantOp::create(b, known);
  } else {
    HEDDLE_ASSIGN(stored, loadStored(b, tensor));
    loaded_[&tensor] = stored.getDefiningOp<graph::ConstantOp>().getValue();
  }
  stored.setLoc(graph::storedAt(b.getLoc(), tensor.sourceOffset));
  return kPacked.contains(tensor.type) ? unpack(b, stored, tensor.type, toExtents(tensor.shape))
                                       : stored;
}

}  // namespace heddle::import
