#include "core/onnx/header.h"

#include <unordered_map>
#include <unordered_set>

#include "core/litertlm/container.h"
#include "core/onnx/file.h"
#include "core/operators/limits.h"

namespace heddle::onnx {
namespace {

using protobuf::Message;

// The field numbers are those of onnx.proto.
enum ModelField : uint8_t {
  kProducer = 2,
  kDomain = 4,
  kVersion = 5,
  kModelText = 6,
  kGraph = 7,
  kProperties = 14,
};
enum GraphField : uint8_t {
  kNodes = 1,
  kGraphName = 2,
  kInitializers = 5,
  kGraphText = 10,
  kInputs = 11,
  kOutputs = 12,
  kSparseInitializers = 15,
};
enum NodeField : uint8_t { kNodeInputs = 1, kNodeOutputs = 2, kOperator = 4, kAttributes = 5 };
enum AttributeField : uint8_t { kAttributeTensor = 5, kAttributeGraph = 6 };
enum TensorField : uint8_t { kDims = 1, kDataType = 2, kTensorName = 8 };

Port portOf(const Message& valueInfo) {
  const Message tensorType = valueInfo.message(2).message(1);
  Port port = {std::string(valueInfo.text(1)), tensorType.integer(1).value_or(0)};
  if (const std::optional<Message> shape = tensorType.find(2)) {
    port.shape.emplace();
    for (const Message& dimension : shape->messages(1)) {
      // Some exporters write -1 for an open dimension, as a size or as a name.
      const std::string_view name = dimension.text(2);
      const bool isNamed = name != "?" && name != "-1" && name != "None";
      port.shape->push_back({std::max(dimension.integer<int64_t>(1).value_or(-1), kDynamicDim),
                             std::string(isNamed ? name : "")});
    }
  }
  return port;
}

Result<Header> headerOf(const Message& model) {
  const std::optional<Message> graph = model.find(kGraph);
  if (!graph) return invalidArgument("the .onnx file has no graph");
  Header header = {.producerName = std::string(model.text(kProducer)),
                   .graphName = std::string(graph->text(kGraphName)),
                   .domain = std::string(model.text(kDomain)),
                   .description = std::string(model.text(kModelText)),
                   .graphDescription = std::string(graph->text(kGraphText)),
                   .version = model.integer<int64_t>(kVersion).value_or(0)};
  for (const Message& entry : model.messages(kProperties))
    header.properties[std::string(entry.text(1))] = entry.text(2);
  std::unordered_set<std::string_view> initialized;
  for (const Message& tensor : graph->messages(kInitializers))
    initialized.insert(tensor.text(kTensorName));
  for (const Message& sparse : graph->messages(kSparseInitializers))
    initialized.insert(sparse.message(1).text(kTensorName));
  for (const Message& input : graph->messages(kInputs))
    (initialized.contains(input.text(1)) ? header.overridable : header.inputs)
        .push_back(portOf(input));
  for (const Message& output : graph->messages(kOutputs)) header.outputs.push_back(portOf(output));
  return header;
}

/// Numbers the tensors of the main graph as it meets their names.
class Describer {
 public:
  explicit Describer(const File& file) : file_(file) {}

  Result<ModelDescription> describe() {
    const Message model = file_.model();
    HEDDLE_ASSIGN(const Header header, headerOf(model));
    subgraph_.name = header.graphName;
    EntryPoint entry = {header.graphName};
    for (const Port& port : header.inputs) {
      HEDDLE_ASSIGN(entry.inputs.emplace_back(), declare(port));
      if (entry.inputs.size() != subgraph_.tensors.size())
        return invalidArgument("two inputs are named '{}'", port.name);
    }
    HEDDLE_TRY(addGraph(model.message(kGraph)));
    for (const Port& port : header.outputs) {
      HEDDLE_ASSIGN(entry.outputs.emplace_back(), declare(port));
    }
    ModelDescription description = {.reflection = {{entry}}, .subgraphs = {std::move(subgraph_)}};
    for (const Message& property : model.messages(kProperties))
      description.metadata[std::string(property.text(1))] = bytesOf(property.text(2));
    return description;
  }

 private:
  TensorInfo& named(std::string_view name) {
    const auto [entry, isNew] = indices_.try_emplace(std::string(name), subgraph_.tensors.size());
    if (isNew) subgraph_.tensors.push_back({entry->first, entry->second});
    return subgraph_.tensors[entry->second];
  }

  Result<TensorInfo> declare(const Port& port) {
    if (port.elementType == 0) {
      return unsupported(
          "'{}' is not declared as a tensor: sequences, optionals and maps cannot be a model's "
          "inputs or outputs",
          port.name);
    }
    TensorInfo& tensor = named(port.name);
    const Result<ElementType> type = elementTypeOf(port.elementType);
    HEDDLE_TRY(type.status().within(fmt::format("'{}'", port.name)));
    tensor.type = *type;
    if (!port.shape || tensor.sourceBytes != 0 || !tensor.shapeSignature.empty()) return tensor;
    tensor.shape.clear();
    for (const Dimension& dimension : *port.shape) {
      tensor.shape.push_back(dimension.size == kDynamicDim ? 1 : dimension.size);
      tensor.shapeSignature.push_back(dimension.size);
    }
    HEDDLE_TRY(ops::checkShape(tensor.shape).within(fmt::format("'{}'", port.name)));
    return tensor;
  }

  Status describeStored(TensorInfo& tensor, const Message& stored) {
    HEDDLE_ASSIGN(const std::optional<Bytes> elements, file_.elementsOf(stored));
    const Result<ElementType> type = elementTypeOf(stored.integer(kDataType).value_or(0));
    const std::vector<int64_t> dims = stored.integers<int64_t>(kDims);
    // The compiler refuses these, if they are used.
    if (!type.ok() || !ops::checkShape(dims).ok()) return {};
    tensor.type = *type;
    tensor.shape.assign(dims.begin(), dims.end());
    HEDDLE_ASSIGN(const int64_t bytes, byteSize(tensor.type, tensor.shape));
    if (!elements || std::ssize(*elements) < bytes) return {};
    tensor.sourceOffset = file_.offsetOf(*elements);
    tensor.sourceBytes = bytes;
    return {};
  }

  /// Adds the main graph's stored tensors that the graphs inside `node` read.
  void addCaptured(const Message& node, std::vector<int32_t>& inputs, int nesting = 0) const {
    if (nesting == kMaxNesting) return;
    for (const Message& attribute : node.messages(kAttributes)) {
      for (const Message& inner : attribute.message(kAttributeGraph).messages(kNodes)) {
        for (const Message& name : inner.messages(kNodeInputs)) {
          const auto found = indices_.find(std::string(name.bytes()));
          if (found != indices_.end() && subgraph_.tensors[found->second].sourceBytes != 0)
            inputs.push_back(found->second);
        }
        addCaptured(inner, inputs, nesting + 1);
      }
    }
  }

  Status addGraph(const Message& graph) {
    for (const Message& stored : graph.messages(kInitializers))
      HEDDLE_TRY(describeStored(named(stored.text(kTensorName)), stored));
    const std::vector<Message> nodes = graph.messages(kNodes);
    if (std::ssize(nodes) > kMaxNodes) return unsupported("it has more than {} nodes", kMaxNodes);
    for (const Message& node : nodes) {
      const auto indicesOf = [&](uint32_t field) {
        std::vector<int32_t> indices;
        for (const Message& name : node.messages(field))
          indices.push_back(name.bytes().empty() ? -1 : named(name.bytes()).index);
        return indices;
      };
      OperatorInfo op = {std::string(node.text(kOperator)), indicesOf(kNodeInputs),
                         indicesOf(kNodeOutputs)};
      std::erase(op.outputs, -1);
      addCaptured(node, op.inputs);
      if (const auto value = node.message(kAttributes).find(kAttributeTensor);
          value && op.name == "Constant" && op.outputs.size() == 1)
        HEDDLE_TRY(describeStored(subgraph_.tensors[op.outputs[0]], *value));
      subgraph_.operators.push_back(std::move(op));
    }
    return {};
  }

  const File& file_;
  SubgraphInfo subgraph_;
  std::unordered_map<std::string, int32_t> indices_;
};

}  // namespace

Result<Header> readHeader(Bytes file) {
  HEDDLE_ASSIGN(const File parts, File::read(file));
  return guarded([&] { return headerOf(parts.model()); });
}

Result<ModelDescription> describe(Bytes file, std::string_view section) {
  if (!section.empty()) return invalidArgument("an .onnx file has no section '{}'", section);
  HEDDLE_ASSIGN(const File parts, File::read(file));
  // Tensors in attributes may be external too.
  if (!litertlm::looksLikeContainer(file)) HEDDLE_TRY(parts.skeleton().status());
  return guarded([&] { return Describer(parts).describe(); });
}

}  // namespace heddle::onnx
