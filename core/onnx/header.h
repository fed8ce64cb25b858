// What an .onnx file declares, read without the compiler.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/module/model_format.h"

namespace heddle::onnx {

struct Dimension {
  int64_t size = kDynamicDim;
  std::string name;  ///< Open dimensions with one name are equal.
};

struct Port {
  std::string name;
  int32_t elementType = 0;  ///< A TensorProto.DataType; 0 for what is not a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct Header {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The inputs that have an initializer. They are compiled as constants.
  std::vector<Port> overridable;
  std::string producerName;
  std::string graphName;
  std::string domain;
  std::string description;
  std::string graphDescription;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

Result<Header> readHeader(Bytes file);

/// One entry point and one subgraph, the main graph. Open dimensions are declared as 1. Only the
/// compiler knows the type and shape of a tensor between nodes.
Result<ModelDescription> describe(Bytes file, std::string_view section = {});

}  // namespace heddle::onnx
