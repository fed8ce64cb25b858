// Makes a model of tensors and nodes in memory: a delegate's share, or a graph built in code.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "api/loader/model.h"
#include "tensorflow/lite/c/common.h"

namespace heddle::tflite {

struct Graph {
  struct Node {
    const TfLiteNode* node;
    const TfLiteRegistration* registration;
  };

  std::span<const TfLiteTensor> tensors;
  std::vector<Node> nodes;
  std::vector<int> inputs;
  std::vector<int> outputs;
  const char* name = nullptr;
  /// Also describes the tensors that no node uses.
  bool keepsUnused = false;
};

/// The tensors keep their indices. The model owns a copy of the constants that the nodes read.
Result<std::shared_ptr<loader::Model>> modelOf(const Graph& graph, std::string name);

Result<std::shared_ptr<loader::Model>> modelOwning(std::vector<std::byte> file, std::string name);

}  // namespace heddle::tflite
