#include "api/onnx/provider/host.h"

#include <cstdlib>
#include <cstring>

namespace heddle::ort {

using namespace abi;

Host::Host(const OrtApiBase& base) {
  // Releases before 1.23 load no plug-in providers.
  release_ =
      static_cast<int>(std::strtol(std::strchr(base.GetVersionString(), '.') + 1, nullptr, 10));
  Table table = base.GetApi(kVersion);
#define HEDDLE_RESOLVE(position, name, ...) \
  name = reinterpret_cast<decltype(name)>(table[position]);
  HEDDLE_ORT_API(HEDDLE_RESOLVE)
  if (release_ >= 24) {
    table = base.GetApi(24);
    HEDDLE_ORT_API_24(HEDDLE_RESOLVE)
  }
  table = GetEpApi();
  HEDDLE_ORT_EP_API(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
}

void Host::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(ReleaseStatus)> owned(status, ReleaseStatus);
  throw std::runtime_error(GetErrorMessage(status));
}

Nodes Host::nodes(const OrtGraph* graph) const {
  return list(Graph_GetNumNodes, Graph_GetNodes, graph);
}

Values Host::inputs(const OrtGraph* graph) const {
  return list(Graph_GetNumInputs, Graph_GetInputs, graph);
}

Values Host::outputs(const OrtGraph* graph) const {
  return list(Graph_GetNumOutputs, Graph_GetOutputs, graph);
}

Values Host::inputs(const OrtNode* node) const {
  return list(Node_GetNumInputs, Node_GetInputs, node);
}

Values Host::outputs(const OrtNode* node) const {
  return list(Node_GetNumOutputs, Node_GetOutputs, node);
}

Values Host::uses(const OrtNode* node) const {
  Values values = inputs(node);
  const Values captured = list(Node_GetNumImplicitInputs, Node_GetImplicitInputs, node);
  values.insert(values.end(), captured.begin(), captured.end());
  std::erase(values, nullptr);
  return values;
}

std::vector<std::pair<const char*, const OrtGraph*>> Host::subgraphs(const OrtNode* node) const {
  const size_t count = get(Node_GetNumSubgraphs, node);
  std::vector<const OrtGraph*> graphs(count);
  std::vector<const char*> names(count);
  if (count != 0) check(Node_GetSubgraphs(node, graphs.data(), count, names.data()));
  std::vector<std::pair<const char*, const OrtGraph*>> named(count);
  for (size_t i = 0; i < count; ++i) named[i] = {names[i], graphs[i]};
  return named;
}

const char* Host::name(const OrtValueInfo* value) const {
  return value ? get(GetValueInfoName, value) : "";
}

const char* Host::name(const OrtNode* node) const {
  const char* own = get(Node_GetName, node);
  const Values results = outputs(node);
  return *own != '\0' || results.empty() ? own : name(results.front());
}

bool Host::isConstant(const OrtValueInfo* value) const {
  return get(ValueInfo_IsConstantInitializer, value);
}

const OrtTensorTypeAndShapeInfo* Host::tensorType(const OrtValueInfo* value) const {
  const OrtTypeInfo* type = get(GetValueInfoTypeInfo, value);
  return type ? get(CastTypeInfoToTensorInfo, type) : nullptr;
}

bool Host::hasRank(const OrtTensorTypeAndShapeInfo* type) const {
  // 1.23 does not tell a scalar from a tensor of any rank.
  return TensorTypeAndShape_HasShape ? TensorTypeAndShape_HasShape(type)
                                     : get(GetDimensionsCount, type) != 0;
}

Host::Tensor Host::read(const OrtValue* value) const {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(ReleaseTensorTypeAndShapeInfo)> owned(
      get(GetTensorTypeAndShape, value), ReleaseTensorTypeAndShapeInfo);
  const OrtTensorTypeAndShapeInfo* type = owned.get();
  return {
      static_cast<int>(get(GetTensorElementType, type)),
      list(GetDimensionsCount, GetDimensions, type),
      {static_cast<const std::byte*>(get(GetTensorData, value)), get(GetTensorSizeInBytes, value)}};
}

}  // namespace heddle::ort
