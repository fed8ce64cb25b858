#include "api/onnx/provider/model_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "api/onnx/fields.h"

namespace heddle::ort {
namespace {

using namespace abi;
using Message = protozero::pbf_writer;

/// The first in which an initializer need not be an input.
constexpr int64_t kIrVersion = 4;
/// AttributeProto's number for each OrtOpAttrType.
constexpr std::array<int32_t, 9> kAttributeTypes = {0, 2, 7, 1, 6, 3, 8, 5, 4};

class Writer {
 public:
  explicit Writer(const Host& host) : host_(host) {}

  /// A subgraph leaves the constants that it captures to the graph around it.
  void graph(Message message, const Partition& graph, bool isSubgraph) {
    message.add_string(field::graph::kName, "graph");
    Values used = graph.outputs;
    for (const OrtNode* item : graph.nodes) {
      node({message, field::graph::kNode}, item);
      std::ranges::copy(host_.uses(item), std::back_inserter(used));
    }
    // By name, since the order of captured values varies.
    std::map<std::string_view, const OrtValueInfo*> constants;
    for (const OrtValueInfo* value : used) {
      if (host_.isConstant(value) &&
          !(isSubgraph && host_.get(host_.ValueInfo_IsFromOuterScope, value))) {
        constants.emplace(host_.name(value), value);
      }
    }
    for (const auto& [name, value] : constants) {
      tensor({message, field::graph::kInitializer}, name,
             host_.get(host_.ValueInfo_GetInitializerValue, value));
    }
    for (const OrtValueInfo* value : graph.inputs) port({message, field::graph::kInput}, value);
    for (const OrtValueInfo* value : graph.outputs) port({message, field::graph::kOutput}, value);
  }

 private:
  void node(Message message, const OrtNode* node) {
    for (const OrtValueInfo* value : host_.inputs(node))
      message.add_string(field::node::kInput, host_.name(value));
    for (const OrtValueInfo* value : host_.outputs(node))
      message.add_string(field::node::kOutput, host_.name(value));
    message.add_string(field::node::kName, host_.name(node));
    message.add_string(field::node::kOpType, host_.get(host_.Node_GetOperatorType, node));
    message.add_string(field::node::kDomain, host_.get(host_.Node_GetDomain, node));

    std::map<std::string, const OrtOpAttr*> attributes;
    for (const OrtOpAttr* item :
         host_.list(host_.Node_GetNumAttributes, host_.Node_GetAttributes, node)) {
      attributes.emplace(host_.get(host_.OpAttr_GetName, item), item);
    }
    for (const auto& [name, item] : attributes)
      attribute({message, field::node::kAttribute}, name, item, node);
  }

  void attribute(Message message, const std::string& name, const OrtOpAttr* item,
                 const OrtNode* node) {
    namespace tag = field::attribute;
    const OrtOpAttrType type = host_.get(host_.OpAttr_GetType, item);
    message.add_string(tag::kName, name);
    message.add_int32(tag::kType, kAttributeTypes.at(type));
    switch (type) {
      case ORT_OP_ATTR_UNDEFINED:
        break;
      case ORT_OP_ATTR_INT:
      case ORT_OP_ATTR_INTS:
        for (const int64_t number : read<int64_t>(item, type))
          message.add_int64(type == ORT_OP_ATTR_INT ? tag::kInt : tag::kInts, number);
        return;
      case ORT_OP_ATTR_FLOAT:
      case ORT_OP_ATTR_FLOATS:
        for (const float number : read<float>(item, type))
          message.add_float(type == ORT_OP_ATTR_FLOAT ? tag::kFloat : tag::kFloats, number);
        return;
      case ORT_OP_ATTR_STRING: {
        const std::vector<char> text = read<char>(item, type);
        return message.add_string(tag::kString, std::string(text.begin(), text.end()));
      }
      case ORT_OP_ATTR_STRINGS: {
        const std::vector<char> texts = read<char>(item, type);
        for (size_t at = 0; at < texts.size(); at += std::strlen(&texts[at]) + 1)
          message.add_string(tag::kStrings, &texts[at]);
        return;
      }
      case ORT_OP_ATTR_TENSOR: {
        const std::unique_ptr<OrtValue, decltype(host_.ReleaseValue)> value(
            host_.get(host_.OpAttr_GetTensorAttributeAsOrtValue, item), host_.ReleaseValue);
        return tensor({message, tag::kTensor}, name, value.get());
      }
      case ORT_OP_ATTR_GRAPH:
        for (const auto& [key, inner] : host_.subgraphs(node)) {
          if (key != name) continue;
          graph({message, tag::kGraph},
                {host_.nodes(inner), host_.inputs(inner), host_.outputs(inner)}, true);
        }
        return;
    }
    throw std::runtime_error(fmt::format("the attribute {} cannot be read", name));
  }

  template <typename T>
  std::vector<T> read(const OrtOpAttr* item, OrtOpAttrType type) const {
    size_t bytes = 0;
    // It fails for want of room, and says how much it needs.
    if (OrtStatus* status = host_.ReadOpAttr(item, type, nullptr, 0, &bytes))
      host_.ReleaseStatus(status);
    std::vector<T> items(bytes / sizeof(T));
    host_.check(host_.ReadOpAttr(item, type, items.data(), bytes, &bytes));
    return items;
  }

  void tensor(Message message, std::string_view name, const OrtValue* value) {
    const auto [elementType, shape, data] = host_.read(value);
    constexpr size_t kMostBytes = size_t{2000} << 20;
    weightBytes_ += data.size();
    if (weightBytes_ > kMostBytes) throw std::runtime_error("their weights are over 2,000 MiB");
    for (const int64_t size : shape) message.add_int64(field::tensor::kDims, size);
    message.add_int32(field::tensor::kDataType, elementType);
    message.add_string(field::tensor::kName, name.data(), name.size());
    const std::string_view raw = textOf(data);
    message.add_bytes(field::tensor::kRawData, raw.data(), raw.size());
  }

  void port(Message message, const OrtValueInfo* value) const {
    namespace tag = field::value;
    message.add_string(tag::kName, host_.name(value));
    const OrtTensorTypeAndShapeInfo* type = host_.tensorType(value);
    if (type == nullptr) return;
    Message anyType(message, tag::kType);
    Message tensorType(anyType, tag::kTensorType);
    tensorType.add_uint32(tag::kElementType, host_.get(host_.GetTensorElementType, type));
    if (!host_.hasRank(type)) return;

    // Through strings, since the writer drops a submessage that is empty.
    const Shape sizes = host_.list(host_.GetDimensionsCount, host_.GetDimensions, type);
    const auto names = host_.list(host_.GetDimensionsCount, host_.GetSymbolicDimensions, type);
    std::string shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      std::string dim;
      if (sizes[axis] >= 0) {
        Message(dim).add_int64(tag::kDimValue, sizes[axis]);
      } else if (names[axis] != nullptr && *names[axis] != '\0') {
        Message(dim).add_string(tag::kDimParam, names[axis]);
      }
      Message(shape).add_message(tag::kDim, dim);
    }
    tensorType.add_message(tag::kShape, shape);
  }

  const Host& host_;
  size_t weightBytes_ = 0;
};

}  // namespace

std::string modelOf(const Host& host, const OrtGraph* graph, const Partition& partition) {
  const size_t count = host.get(host.Graph_GetNumOperatorSets, graph);
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  host.check(host.Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
  std::map<std::string, int64_t> sets;
  for (size_t i = 0; i < count; ++i) sets[domains[i]] = versions[i];

  std::string bytes;
  Message model(bytes);
  model.add_int64(field::model::kIrVersion, kIrVersion);
  for (const auto& [domain, version] : sets) {
    Message set(model, field::model::kOpsetImport);
    set.add_string(field::opset::kDomain, domain);
    set.add_int64(field::opset::kVersion, version);
  }
  Writer(host).graph({model, field::model::kGraph}, partition, /*isSubgraph=*/false);
  return bytes;
}

}  // namespace heddle::ort
