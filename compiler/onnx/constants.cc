// The tensors that a file stores.
#include "compiler/dialects/graph/marks.h"
#include "compiler/onnx/model.pb.h"
#include "compiler/onnx/scope.h"
#include "compiler/operators/quantized/affine.h"
#include "core/onnx/file.h"

namespace heddle::onnx {

using namespace mlir;

namespace {

/// Constants up to this size go into the IR, where patterns can see their values.
constexpr int64_t kInlineBytes = 256;

/// The elements of a tensor that lists them as numbers, of which only the low bytes count.
std::vector<char> listedElements(const proto::Tensor& tensor, ElementType type) {
  std::vector<char> bytes;
  const auto append = [&](const auto& numbers) {
    for (const auto& number : numbers) {
      const auto* start = reinterpret_cast<const char*>(&number);
      bytes.insert(bytes.end(), start,
                   start + std::min<size_t>(sizeof(number), std::max(bitsOf(type) / 8, 1)));
    }
  };
  append(tensor.float_data());
  append(tensor.int32_data());
  append(tensor.int64_data());
  append(tensor.double_data());
  append(tensor.uint64_data());
  return bytes;
}

/// Packed elements become a column of bytes.
Result<Value> loadStored(Builder& b, Bytes file, const proto::Tensor& tensor, ElementType type,
                         Shape shape) {
  HEDDLE_ASSIGN(const int64_t size, byteSize(type, shape));
  if (kPacked.contains(type)) shape = {size, 1};
  const Type element = storageType(b.getContext(), type);
  const std::vector<char> listed = listedElements(tensor, type);
  ArrayRef<char> bytes = listed;
  if (tensor.has_length() && tensor.offset() <= file.size() &&
      tensor.length() <= file.size() - tensor.offset()) {
    bytes = {reinterpret_cast<const char*>(file.data()) + tensor.offset(), tensor.length()};
  }
  // External data with no length reaches to the end of its file.
  if (std::ssize(bytes) < size || (!tensor.has_length() && std::ssize(bytes) != size)) {
    return invalidArgument("it has {} bytes, but {}{} needs {}", bytes.size(), nameOf(type),
                           formatShape(shape), size);
  }
  if (size <= kInlineBytes || type == kBool || bytes.data() == listed.data())
    return b.constant(shape, element, bytes.take_front(size));
  return b.weights(shape, element, bytes.take_front(size), fmt::format("at{}", tensor.offset()));
}

}  // namespace

Result<Tensor> ModelState::load(const proto::Tensor& tensor) {
  HEDDLE_ASSIGN(const ElementType type, elementTypeOf(tensor.data_type()));
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  HEDDLE_TRY(checkShape(shape));
  Value stored;
  if (const ElementsAttr known = constants.lookup(&tensor)) {
    stored = graph::ConstantOp::create(b, known);
  } else {
    HEDDLE_ASSIGN(stored, loadStored(b, file, tensor, type, shape));
    constants[&tensor] = stored.getDefiningOp<graph::ConstantOp>().getValue();
  }
  if (tensor.has_length()) stored.setLoc(graph::storedAt(b.getLoc(), tensor.offset()));
  return tensorOf(kPacked.contains(type) ? unpack(b, stored, type, toExtents(shape)) : stored,
                  type);
}

Result<Tensor> ModelState::load(const proto::SparseTensor& tensor) {
  HEDDLE_ASSIGN(const Tensor values, load(tensor.values()));
  HEDDLE_ASSIGN(const Tensor indices, load(tensor.indices()));
  const Shape sizes(tensor.dims().begin(), tensor.dims().end());
  HEDDLE_TRY(checkShape(sizes));
  const Extents shape = toExtents(sizes);
  const Expr count = sizeOf(values);
  const bool isFlat = indices.shape() == Extents{count};
  if (indices.type() != kInt64 ||
      (!isFlat && indices.shape() != Extents{count, std::ssize(shape)}) ||
      !provablyAtMost(product(shape), kMaxDimension)) {
    return invalidArgument("its indices do not match its values and its shape");
  }
  Value offsets = indices;
  if (!isFlat) {
    Extents strides;
    for (size_t axis = 1; axis <= shape.size(); ++axis)
      strides.push_back(product(ArrayRef(shape).drop_front(axis)));
    offsets = b.reduce(b.map(indices, b.sizes(strides, b.getI64Type()), std::multiplies<>()),
                       Combiner::Add, {1});
  }
  const Value dense =
      b.scatter(zeros(b, product(shape), elementOf(values)), b.reshape(values, count),
                b.convert(b.reshape(offsets, count), b.getI32Type()), {0});
  return tensorOf(b.reshape(dense, shape), values.type());
}

}  // namespace heddle::onnx
