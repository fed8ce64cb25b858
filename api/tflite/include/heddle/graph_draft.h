// The graph that a program builds in a tflite::Interpreter, until it becomes a model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "heddle/tflite.h"

namespace heddle {

class GraphDraft {
 public:
  GraphDraft() = default;
  GraphDraft(const GraphDraft&) = delete;
  ~GraphDraft() {
    for (TfLiteTensor& tensor : tensors) TfLiteTensorFree(&tensor);
    for (TfLiteNode& node : nodes_) {
      TfLiteIntArrayFree(node.inputs);
      TfLiteIntArrayFree(node.outputs);
      std::free(node.builtin_data);
    }
  }

  static TfLiteIntArray* intArray(const std::vector<int>& values) {
    TfLiteIntArray* array = TfLiteIntArrayCreate(static_cast<int>(values.size()));
    std::copy(values.begin(), values.end(), array->data);
    return array;
  }

  /// `data` is null unless the tensor is a constant.
  void describe(TfLiteTensor& tensor, TfLiteType type, const char* name,
                const std::vector<int>& dims, TfLiteQuantizationParams scale, const char* data,
                size_t bytes, bool isVariable) {
    TfLiteTensorReset(type, texts_.emplace_back(name ? name : "").c_str(), intArray(dims), scale,
                      const_cast<char*>(data), bytes, data ? kTfLiteMmapRo : kTfLiteArenaRw,
                      nullptr, isVariable, &tensor);
    // Programs leave these unset for a float tensor, and garbage would defeat the cache.
    if (!(scale.scale > 0 && std::isnormal(scale.scale))) return;
    if (type == kTfLiteFloat32 && scale.zero_point != 0) return;
    auto* affine =
        static_cast<TfLiteAffineQuantization*>(std::malloc(sizeof(TfLiteAffineQuantization)));
    *affine = {TfLiteFloatArrayCreate(1), intArray({scale.zero_point}), 0};
    affine->scale->data[0] = scale.scale;
    tensor.quantization = {kTfLiteAffineQuantization, affine};
  }

  /// Takes `builtinData`, which is from malloc, and gives the node's index.
  int addNode(const std::vector<int>& inputs, const std::vector<int>& outputs, const char* options,
              size_t size, void* builtinData, TfLiteRegistration registration) {
    const int index = static_cast<int>(nodes_.size());
    TfLiteNode& node = nodes_.emplace_back();
    node.inputs = intArray(inputs);
    node.outputs = intArray(outputs);
    node.builtin_data = builtinData;
    node.custom_initial_data = options ? texts_.emplace_back(options, size).data() : nullptr;
    node.custom_initial_data_size = static_cast<int>(size);
    if (hasCode(registration) && !builtinData) {
      registration.builtin_code = kTfLiteBuiltinCustom;
      registration.custom_name = texts_.emplace_back("node " + std::to_string(index)).c_str();
    }
    registration.version = std::max(registration.version, 1);
    registrations_.push_back(registration);
    return index;
  }

  /// Also registers the nodes that have code of their own.
  TfLiteModel* finish(const std::vector<int>& inputs, const std::vector<int>& outputs,
                      const char* name, TfLiteInterpreterOptions* options) const {
    for (const TfLiteRegistration& op : registrations_) {
      if (!hasCode(op)) continue;
      if (op.builtin_code == kTfLiteBuiltinCustom) {
        TfLiteInterpreterOptionsAddCustomOp(options, op.custom_name, &op, op.version, op.version);
      } else {
        TfLiteInterpreterOptionsAddBuiltinOp(options,
                                             static_cast<TfLiteBuiltinOperator>(op.builtin_code),
                                             &op, op.version, op.version);
      }
    }
    const HeddleGraph graph = {
        tensors.data(), tensors.size(), nodes_.data(),  registrations_.data(), nodes_.size(),
        inputs.data(),  inputs.size(),  outputs.data(), outputs.size(),        name};
    return HeddleModelCreateFromGraph(&graph, options);
  }

  const std::vector<TfLiteNode>& nodes() const { return nodes_; }
  const std::vector<TfLiteRegistration>& registrations() const { return registrations_; }

  static bool hasCode(const TfLiteRegistration& op) {
    return op.invoke || op.registration_external;
  }

  std::vector<TfLiteTensor> tensors;

 private:
  std::vector<TfLiteNode> nodes_;
  std::vector<TfLiteRegistration> registrations_;
  std::deque<std::string> texts_;
};

}  // namespace heddle
