#include "core/tflite/delegation.h"

#include <algorithm>
#include <cstdio>
#include <set>

namespace heddle::tflite {

std::string OperatorRun::name() const {
  return fmt::format("DELEGATE[{}.{}-{}]", subgraph, first, last);
}

Operator mergedOperator(const Model& model, const OperatorRun& run) {
  const Subgraph& subgraph = model.subgraphs[run.subgraph];
  std::set<int32_t> inputs;
  std::set<int32_t> results;
  std::set<int32_t> needed(subgraph.outputs.begin(), subgraph.outputs.end());
  for (const SignatureDef& signature : model.signatures) {
    if (signature.subgraph != run.subgraph) continue;
    for (const SignatureTensor& output : signature.outputs) needed.insert(output.tensor);
  }
  for (int i = 0; i < std::ssize(subgraph.operators); ++i) {
    const Operator& op = subgraph.operators[i];
    if (i < run.first || i > run.last) {
      needed.insert(op.inputs.begin(), op.inputs.end());
      continue;
    }
    for (const int32_t input : op.inputs) {
      if (input == kOmitted || results.contains(input)) continue;
      if (!subgraph.tensors[input].isConstant()) inputs.insert(input);
    }
    results.insert(op.outputs.begin(), op.outputs.end());
  }
  Operator merged{{.name = run.name(),
                   .inputs = {inputs.begin(), inputs.end()},
                   .code = static_cast<int32_t>(schema::BuiltinOperator::CUSTOM)}};
  std::ranges::set_intersection(results, needed, std::back_inserter(merged.outputs));
  return merged;
}

Status mergeDelegatedRuns(Model& model, std::span<const std::string> userOperators) {
  for (const std::string& name : userOperators) {
    OperatorRun run;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the name is compared.
    std::sscanf(name.c_str(), "DELEGATE[%9d.%9d-%9d]", &run.subgraph, &run.first, &run.last);
    if (name != run.name()) continue;
    if (static_cast<size_t>(run.subgraph) >= model.subgraphs.size() || run.first < 0 ||
        run.first > run.last || run.last >= std::ssize(model.subgraphs[run.subgraph].operators)) {
      return invalidArgument("{} names operators that the model lacks", run.name());
    }
    std::vector<Operator>& operators = model.subgraphs[run.subgraph].operators;
    operators[run.first] = mergedOperator(model, run);
    std::fill(operators.begin() + run.first + 1, operators.begin() + run.last + 1,
              Operator{.isMerged = true});
  }
  return {};
}

}  // namespace heddle::tflite
