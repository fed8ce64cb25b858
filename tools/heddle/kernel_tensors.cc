#include "tools/heddle/kernel_tensors.h"

#include <cstdlib>
#include <map>

namespace heddle::cli {
namespace {

/// The first result of the operator that is named KIND#INDEX or KIND#SUBGRAPH.INDEX.
const TensorInfo* resultOf(const ModuleDetails& details, const std::string& name) {
  const size_t sign = name.rfind('#');
  if (sign == std::string::npos) return nullptr;
  char* end = nullptr;
  size_t subgraph = 0;
  size_t index = std::strtoul(&name[sign + 1], &end, 10);
  if (*end == '.') subgraph = std::exchange(index, std::strtoul(end + 1, nullptr, 10));
  // ONNX numbers a nested operator after the one that holds it, and has one subgraph.
  if (subgraph >= details.subgraphs.size() || (subgraph == 0 && *end == '.')) return nullptr;
  const auto& [graphName, tensors, operators] = details.subgraphs[subgraph];
  if (index >= operators.size() || operators[index].outputs.empty()) return nullptr;
  const size_t tensor = operators[index].outputs.front();
  return tensor < tensors.size() ? &tensors[tensor] : nullptr;
}

}  // namespace

void addTensors(const ModuleDetails& details, Json& kernels) {
  // A kernel that pads its result for the next operator lists that one too.
  std::map<std::tuple<uint32_t, uint32_t, std::string_view>, const StepInfo*> lastSteps;
  for (const StepInfo& step : details.steps) {
    for (const std::string& name : step.operators)
      lastSteps[{step.entry, step.variant, name}] = &step;
  }
  for (Json& kernel : kernels) {
    const StepInfo& step = details.steps[kernel["step"].get<size_t>()];
    const TensorInfo* found = nullptr;
    for (const std::string& name : step.operators) {
      const TensorInfo* result = resultOf(details, name);
      if (result && (!found || lastSteps[{step.entry, step.variant, name}] == &step))
        found = result;
    }
    if (found == nullptr) continue;
    kernel.update(
        {{"tensor", found->name}, {"type", nameOf(found->type)}, {"shape", found->shape}});
  }
}

std::string tensorOf(const Json& kernel) {
  if (!kernel.contains("tensor")) return {};
  return fmt::format("{} {}{}", kernel["tensor"].get<std::string>(),
                     kernel["type"].get<std::string>(), formatShape(kernel["shape"].get<Shape>()));
}

}  // namespace heddle::cli
