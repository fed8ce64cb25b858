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

Result<std::vector<SignaturePort>> portsOf(const std::vector<SignatureTensor>& named,
                                           const std::vector<int32_t>& tensors) {
  std::vector<SignaturePort> ports;
  for (const auto& [name, tensor] : named) {
    const auto found = std::ranges::find(tensors, tensor);
    if (found == tensors.end()) {
      return invalidArgument("a signature names tensor {} as '{}', but its subgraph does not",
                             tensor, name);
    }
    ports.push_back({name, static_cast<uint32_t>(found - tensors.begin())});
  }
  return ports;
}

}  // namespace

Result<Reflection> reflectionOf(const Model& model) {
  Reflection reflection{{entryOf(model, 0)}};
  for (const SignatureDef& definition : model.signatures) {
    Signature& signature = reflection.signatures.emplace_back(Signature{definition.key});
    std::vector<EntryPoint>& entries = reflection.entries;
    signature.entry =
        std::ranges::find(entries, definition.subgraph, &EntryPoint::subgraph) - entries.begin();
    if (signature.entry == entries.size()) entries.push_back(entryOf(model, definition.subgraph));
    const Subgraph& subgraph = model.subgraphs[definition.subgraph];
    HEDDLE_ASSIGN(signature.inputs, portsOf(definition.inputs, subgraph.inputs));
    HEDDLE_ASSIGN(signature.outputs, portsOf(definition.outputs, subgraph.outputs));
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
