#include "core/tflite/description.h"

#include <algorithm>

namespace heddle::tflite {
namespace {

EntryPoint entryOf(const Model& model, int32_t index) {
  const Subgraph& subgraph = model.subgraphs[index];
  EntryPoint entry{subgraph.name, index};
  for (const int32_t input : subgraph.inputs) entry.inputs.push_back(subgraph.tensors[input]);
  for (const int32_t output : subgraph.outputs) entry.outputs.push_back(subgraph.tensors[output]);
  return entry;
}

bool hasValue(const Subgraph& subgraph, int32_t index) {
  if (static_cast<size_t>(index) >= subgraph.tensors.size()) return false;
  const auto gives = [&](const Operator& op) { return std::ranges::count(op.outputs, index) != 0; };
  return std::ranges::count(subgraph.outputs, index) != 0 ||
         std::ranges::count(subgraph.inputs, index) != 0 || subgraph.tensors[index].isConstant() ||
         subgraph.tensors[index].isVariable || std::ranges::any_of(subgraph.operators, gives);
}

Status checkSignature(const Model& model, const SignatureDef& signature) {
  if (static_cast<size_t>(signature.subgraph) >= model.subgraphs.size()) {
    return invalidArgument("there is no subgraph {}", signature.subgraph);
  }
  const Subgraph& subgraph = model.subgraphs[signature.subgraph];
  for (const auto& [name, tensor] : signature.inputs) {
    if (std::ranges::count(subgraph.inputs, tensor) != 0) continue;
    return invalidArgument("its '{}' is tensor {}, which is no input", name, tensor);
  }
  for (const auto& [name, tensor] : signature.outputs) {
    if (hasValue(subgraph, tensor)) continue;
    return invalidArgument("its '{}' is tensor {}, which nothing computes", name, tensor);
  }
  return {};
}

uint32_t positionOf(int32_t tensor, const std::vector<TensorInfo>& ports) {
  return std::ranges::find(ports, tensor, &TensorInfo::index) - ports.begin();
}

}  // namespace

Result<Reflection> reflectionOf(const Model& model) {
  Reflection reflection{{entryOf(model, 0)}};
  for (const SignatureDef& definition : model.signatures) {
    // Tools that edit a graph leave its signatures as they were, and the graph still runs.
    if (const Status usable = checkSignature(model, definition); !usable.ok()) {
      reflection.notes.push_back(
          fmt::format("the signature '{}' is left out: {}", definition.key, usable.message()));
      continue;
    }
    Signature& signature = reflection.signatures.emplace_back(Signature{definition.key});
    std::vector<EntryPoint>& entries = reflection.entries;
    signature.entry =
        std::ranges::find(entries, definition.subgraph, &EntryPoint::subgraph) - entries.begin();
    if (signature.entry == entries.size()) entries.push_back(entryOf(model, definition.subgraph));
    EntryPoint& entry = entries[signature.entry];
    for (const auto& [name, tensor] : definition.inputs) {
      signature.inputs.push_back({name, positionOf(tensor, entry.inputs)});
    }
    for (const auto& [name, tensor] : definition.outputs) {
      signature.outputs.push_back({name, positionOf(tensor, entry.outputs)});
      if (signature.outputs.back().position < entry.outputs.size()) continue;
      entry.outputs.push_back(model.subgraphs[entry.subgraph].tensors[tensor]);
      ++entry.preservedCount;
    }
  }
  return reflection;
}

std::vector<SubgraphInfo> subgraphsOf(const Model& model) {
  std::vector<SubgraphInfo> subgraphs;
  subgraphs.reserve(model.subgraphs.size());
  for (const Subgraph& subgraph : model.subgraphs) {
    subgraphs.push_back({subgraph.name,
                         {subgraph.tensors.begin(), subgraph.tensors.end()},
                         {subgraph.operators.begin(), subgraph.operators.end()}});
  }
  return subgraphs;
}

}  // namespace heddle::tflite
