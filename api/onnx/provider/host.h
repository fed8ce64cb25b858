// The ONNX Runtime that loaded the provider, and what it says about graphs and tensors.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "api/onnx/provider/abi.h"
#include "core/base/file.h"
#include "core/types/shape.h"

namespace heddle::ort {

using Nodes = std::vector<const abi::OrtNode*>;
/// Null for an optional one that is left out.
using Values = std::vector<const abi::OrtValueInfo*>;

/// Nearly every function of the host may fail, although none should. Unlike elsewhere, a failure is
/// therefore an exception, which the provider's entry points catch.
class Host : public abi::Functions {
 public:
  explicit Host(const abi::OrtApiBase& base);

  /// 23 for 1.23.
  int release() const { return release_; }

  void check(abi::OrtStatus* status) const;

  template <typename Object, typename T>
  T get(abi::OrtStatus* (*getter)(Object*, T*), std::type_identity_t<Object>* object) const {
    T result{};
    check(getter(object, &result));
    return result;
  }

  template <typename Object, typename T>
  std::vector<T> list(abi::OrtStatus* (*count)(const Object*, size_t*),
                      abi::OrtStatus* (*fill)(const Object*, T*, size_t),
                      const Object* object) const {
    std::vector<T> items(get(count, object));
    if (!items.empty()) check(fill(object, items.data(), items.size()));
    return items;
  }

  Nodes nodes(const abi::OrtGraph* graph) const;
  Values inputs(const abi::OrtGraph* graph) const;
  Values outputs(const abi::OrtGraph* graph) const;
  Values inputs(const abi::OrtNode* node) const;
  Values outputs(const abi::OrtNode* node) const;
  /// The inputs that are there, and the values that the node's subgraphs capture.
  Values uses(const abi::OrtNode* node) const;
  /// With the names of their attributes.
  std::vector<std::pair<const char*, const abi::OrtGraph*>> subgraphs(
      const abi::OrtNode* node) const;

  const char* name(const abi::OrtValueInfo* value) const;
  /// Its first output's, if it has none of its own.
  const char* name(const abi::OrtNode* node) const;
  bool isConstant(const abi::OrtValueInfo* value) const;
  /// Null unless the value is known to be a tensor.
  const abi::OrtTensorTypeAndShapeInfo* tensorType(const abi::OrtValueInfo* value) const;
  bool hasRank(const abi::OrtTensorTypeAndShapeInfo* type) const;

  struct Tensor {
    int elementType = 0;  ///< TensorProto's number.
    Shape shape;
    Bytes data;
  };
  Tensor read(const abi::OrtValue* value) const;

 private:
  int release_ = 0;
};

}  // namespace heddle::ort
